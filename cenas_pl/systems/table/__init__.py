"""A table of architectures with known scores, on which an algorithm is tried in seconds."""

from ...plugins import Declaration
from .settings import TableConfig

DECLARATION = Declaration(TableConfig, f"{__name__}.system:ScoreTable")
