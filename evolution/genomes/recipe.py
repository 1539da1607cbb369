"""How a network is trained, as genes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any


@dataclass(frozen=True)
class RecipeGenes:
    """Each gene stands for the `finetune` key of its name."""

    learning_rate: float
    taught: float
    frozen: float
    shift: float
    flip: bool
    flip_vertical: bool
    turn: float
    zoom: float
    colour: float
    mix: float


LEVELS: Mapping[str, Sequence[float]] = {
    "learning_rate": (5e-4, 1e-3, 2e-3, 4e-3, 8e-3, 1.6e-2),
    "taught": (0.0, 0.3, 0.6, 0.9),
    "frozen": (0.0, 0.1, 0.3),
    "shift": (0.05, 0.15, 0.3),
    "flip": (False, True),
    "flip_vertical": (False, True),
    "turn": (0.0, 20.0, 180.0),
    "zoom": (0.0, 0.2, 0.65, 1.0),
    "colour": (0.0, 0.25, 0.5),
    "mix": (0.0, 0.5, 1.0),
}
"""Far apart, since a short trial on few images cannot tell close values apart."""


def stepped_gene(genes: RecipeGenes, name: str, rng: Random) -> RecipeGenes:
    """With this gene at the next level up or down."""
    value = getattr(genes, name)
    below = [level for level in LEVELS[name] if level < value]
    above = [level for level in LEVELS[name] if level > value]
    change: Any = {name: rng.choice(below[-1:] + above[:1])}
    return replace(genes, **change)


def sampled_genes(genes: RecipeGenes, names: Sequence[str], rng: Random) -> RecipeGenes:
    """With each of these genes at a random level."""
    changes: Any = {name: rng.choice(LEVELS[name]) for name in names}
    return replace(genes, **changes)
