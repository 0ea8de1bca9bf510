"""One file for each back end. A back end imports its framework only inside a device process."""
