"""Genomes become modules here."""

NETWORKS = {
    "graph": "cenas_pl.networks.graph:GraphNetwork",
    "grown": "cenas_pl.networks.grown:GrownNetwork",
    "amoebanet": "cenas_pl.networks.amoebanet:AmoebaNet",
    "codeepneat": "cenas_pl.networks.codeepneat:CoDeepNet",
    "backprop_neat": "cenas_pl.networks.backprop_neat:NeatNetwork",
    "recurrent_node": "cenas_pl.networks.recurrent_node:RecurrentNetwork",
    "multitask": "cenas_pl.networks.multitask:MultitaskNetwork",
    "routed": "cenas_pl.networks.multitask:RoutedNetwork",
}
"""The only classes that a saved model can name. An image network's architecture has `classes`."""
