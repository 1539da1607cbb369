"""Evolve the smallest network for a new job."""
