"""AmoebaNet: cells that evolve by aging."""
