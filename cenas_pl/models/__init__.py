"""Networks: the graph form, its costs and the saved format."""
