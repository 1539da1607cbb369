"""CENAS: a network for a new job, cut and grown from a trained one."""

from ...plugins import Declaration
from .settings import CenasConfig

DECLARATION = Declaration(CenasConfig, f"{__name__}.system:Cenas")
