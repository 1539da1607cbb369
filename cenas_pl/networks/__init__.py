"""Genomes become modules here."""

NETWORKS = {
    "graph": "cenas_pl.networks.graph:GraphNetwork",
    "amoebanet": "cenas_pl.networks.amoebanet:AmoebaNet",
    "codeepneat": "cenas_pl.networks.codeepneat:CoDeepNet",
    "multitask": "cenas_pl.networks.multitask:MultitaskNetwork",
    "routed": "cenas_pl.networks.multitask:RoutedNetwork",
}
"""The only classes that a saved model can name. An image network's architecture has `classes`."""
