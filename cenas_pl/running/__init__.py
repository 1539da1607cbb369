"""A run under way: its folder, resume state, clock and loggers."""
