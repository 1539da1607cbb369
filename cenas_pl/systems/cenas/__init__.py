"""CENAS: a network for a new job, cut and grown from a trained one."""
