"""Known failures: rules that keep a bug which is already understood from failing a run."""
