"""Each package here is one system: a genome, a network and a kind of data, joined."""
