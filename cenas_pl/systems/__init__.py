"""Each system joins a genome, a network and a kind of data."""

SYSTEMS = {
    "cenas": "cenas_pl.systems.cenas:Cenas",
}
