"""Backprop NEAT: evolved topologies, trained by gradient descent."""

from ...plugins import Declaration
from .settings import BackpropNeatConfig

DECLARATION = Declaration(
    BackpropNeatConfig,
    f"{__name__}.system:BackpropNeat",
    {"backprop_neat": f"{__name__}.network:NeatNetwork"},
)
