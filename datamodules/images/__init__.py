"""Labelled images: finding, reading, splitting and batching them."""
