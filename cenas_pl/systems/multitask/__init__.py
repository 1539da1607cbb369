"""Multitask search: shared modules and a route for each task."""
