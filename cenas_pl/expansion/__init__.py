"""Conceptual expansion: source networks, and genomes expressed over their weights."""
