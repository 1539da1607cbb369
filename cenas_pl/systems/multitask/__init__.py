"""Multitask search: shared modules and a route for each task."""

from ...plugins import Declaration
from .settings import MultitaskConfig

DECLARATION = Declaration(
    MultitaskConfig,
    f"{__name__}.system:Multitask",
    {
        "multitask": f"{__name__}.network:MultitaskNetwork",
        "routed": f"{__name__}.network:RoutedNetwork",
    },
)
