"""A run under way: its folder, clock and logger, and the stages after the search."""
