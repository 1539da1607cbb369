"""Each system joins a genome, a network and a kind of data."""

SYSTEMS = {
    "cenas": "cenas_pl.systems.cenas.system:Cenas",
    "amoebanet": "cenas_pl.systems.amoebanet.system:Amoeba",
    "codeepneat": "cenas_pl.systems.codeepneat.system:CoDeepNeat",
    "backprop_neat": "cenas_pl.systems.backprop_neat.system:BackpropNeat",
    "recurrent_node": "cenas_pl.systems.recurrent_node.system:RecurrentNodes",
    "multitask": "cenas_pl.systems.multitask.system:Multitask",
}
