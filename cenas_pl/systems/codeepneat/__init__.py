"""CoDeepNEAT: coevolved blueprints and modules."""

from ...plugins import Declaration
from .settings import CoDeepNeatConfig

DECLARATION = Declaration(
    CoDeepNeatConfig,
    f"{__name__}.system:CoDeepNeat",
    {"codeepneat": f"{__name__}.network:CoDeepNet"},
)
