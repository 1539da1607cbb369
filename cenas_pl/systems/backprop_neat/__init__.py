"""Backprop NEAT: evolved topologies, trained by gradient descent."""
