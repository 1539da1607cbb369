"""Cutting and growing a source, and what the result costs."""
