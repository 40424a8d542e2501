"""The run folder: its format, and `Run`, which opens one."""
