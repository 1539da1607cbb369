"""Evolved recurrent nodes."""

from ...plugins import Declaration
from .settings import RecurrentNodeConfig

DECLARATION = Declaration(
    RecurrentNodeConfig,
    f"{__name__}.system:RecurrentNodes",
    {"recurrent_node": f"{__name__}.network:RecurrentNetwork"},
)
