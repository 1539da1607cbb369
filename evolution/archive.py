"""The best that a search has seen: by rank, and as a Pareto front."""

from collections.abc import Sequence
from copy import deepcopy
from operator import ge

import moocore
import numpy as np

from .individual import Individual, ranked

BEST = 64


class Archive:
    """Holds a bounded number of individuals, apart from the front. Failed ones stay out."""

    def __init__(self) -> None:
        self.best: list[Individual] = []
        self.front: list[Individual] = []
        self._worst: tuple[float, ...] = ()

    def add(self, individual: Individual) -> None:
        if individual.failed:
            return
        values = individual.fitness.wvalues
        self._worst = tuple(map(min, values, self._worst or values))
        if len(self.best) < BEST or values > self.best[-1].fitness.wvalues:
            self.best = ranked([*self.best, deepcopy(individual)])[:BEST]
        if not any(all(map(ge, each.fitness.wvalues, values)) for each in self.front):
            kept = [each for each in self.front if not all(map(ge, values, each.fitness.wvalues))]
            self.front = [*kept, deepcopy(individual)]

    def hypervolume(self, reference: Sequence[float] | None) -> float:
        """The volume between the front and a point, by default the worst values seen."""
        signs = self.front[0].fitness.weights
        corner = np.array(self._worst) if reference is None else np.multiply(reference, signs)
        points = np.array([each.fitness.wvalues for each in self.front])
        return float(moocore.hypervolume(-points, ref=-corner))
