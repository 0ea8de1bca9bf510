"""Cases in, rows out: lanes, device processes, time limits and blame."""
