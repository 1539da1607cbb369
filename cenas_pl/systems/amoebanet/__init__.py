"""AmoebaNet: cells that evolve by aging."""

from ...plugins import Declaration
from .settings import AmoebaConfig

DECLARATION = Declaration(
    AmoebaConfig, f"{__name__}.system:Amoeba", {"amoebanet": f"{__name__}.network:AmoebaNet"}
)
