"""MAP-Elites (Mouret and Clune, 2015): the best genome of each kind, on a grid of metrics."""

import math

import numpy as np

from ..individual import Individual, ranked
from ..space import SearchError
from ..toolbox import Toolbox
from .options import Count

COSTS = ("macs", "params")


def map_elites(
    population: list[Individual],
    toolbox: Toolbox,
    mu: int,
    lambda_: int,
    cxpb: float,
    mutpb: float,
    axes: list[str] | None = None,
    bins: Count | None = None,
) -> None:
    """The population is the elites. Their grid spans the values seen, and stretches with them.

    `axes` are metrics: by default the costs, or else the first two other than `fitness`. `bins`
    is the number of cells along each: by default enough for a grid of about `mu`.
    """
    measured = toolbox.score(population)[0].metrics
    others = [name for name in measured if name != "fitness"]
    axes = axes or [name for name in COSTS if name in measured] or others[:2]
    if not axes or set(axes) - measured.keys():
        raise SearchError(
            f"map_elites needs search.options.axes to name metrics to map by, and this space "
            f"measures only: {', '.join(measured)}."
        )
    bins = bins or math.ceil(mu ** (1 / len(axes)))
    low, high = np.full(len(axes), np.inf), np.full(len(axes), -np.inf)

    def elites(individuals: list[Individual]) -> list[Individual]:
        pool = ranked(individuals)
        points = np.array([[each.metrics.get(name, np.nan) for name in axes] for each in pool])
        placed = np.isfinite(points).all(axis=1) & [not each.failed for each in pool]
        if not placed.any():
            return pool[:mu]
        points = points[placed]
        np.minimum(low, points.min(axis=0), out=low)
        np.maximum(high, points.max(axis=0), out=high)
        shares = (points - low) / np.where(high > low, high - low, 1)
        cells = np.minimum(shares * bins, bins - 1).astype(int)
        _, firsts = np.unique(cells, axis=0, return_index=True)
        return [pool[index] for index in np.flatnonzero(placed)[np.sort(firsts)]]

    population[:] = elites(population)
    for _ in toolbox.generations():
        children = [
            toolbox.child(lambda: toolbox.rng.choice(population), cxpb, mutpb)
            for _ in range(lambda_)
        ]
        population[:] = elites(population + toolbox.score(children))
