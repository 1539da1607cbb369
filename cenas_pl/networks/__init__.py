"""Genomes become modules here."""

NETWORKS = {
    "graph": "cenas_pl.networks.graph:GraphNetwork",
}
"""The only classes that a saved model can name. An image network's architecture has `classes`."""
