"""The scheduler on CPU threads. Start at `scheduler`."""
