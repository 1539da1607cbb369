"""Genomes become modules here."""

NETWORKS = {
    "graph": "cenas_pl.models.graph:GraphNetwork",
    "grown": "cenas_pl.models.grown:GrownNetwork",
    "amoebanet": "cenas_pl.systems.amoebanet.network:AmoebaNet",
    "codeepneat": "cenas_pl.systems.codeepneat.network:CoDeepNet",
    "backprop_neat": "cenas_pl.systems.backprop_neat.network:NeatNetwork",
    "recurrent_node": "cenas_pl.systems.recurrent_node.network:RecurrentNetwork",
    "multitask": "cenas_pl.systems.multitask.network:MultitaskNetwork",
    "routed": "cenas_pl.systems.multitask.network:RoutedNetwork",
}
"""The only classes that a saved model can name. An image network's architecture has `classes`."""
