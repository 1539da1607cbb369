"""Each system joins a genome, a network and a kind of data."""

SYSTEMS = {
    "cenas": "cenas_pl.systems.cenas:Cenas",
    "amoebanet": "cenas_pl.systems.amoebanet:Amoeba",
    "codeepneat": "cenas_pl.systems.codeepneat:CoDeepNeat",
    "backprop_neat": "cenas_pl.systems.backprop_neat:BackpropNeat",
    "recurrent_node": "cenas_pl.systems.recurrent_node:RecurrentNodes",
    "multitask": "cenas_pl.systems.multitask:Multitask",
}
