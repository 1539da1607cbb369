"""Evolution in which a Gaussian process picks the children that are worth evaluating."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from ..individual import Individual, ranked
from ..toolbox import Toolbox


def surrogate(
    population: list[Individual],
    toolbox: Toolbox,
    mu: int,
    lambda_: int,
    cxpb: float,
    mutpb: float,
    batch: int,
    proposals: Annotated[int, Meta(ge=1)] = 40,
) -> None:
    features = toolbox.space.features
    assert features
    seen = list(toolbox.score(population))
    for size in toolbox.batches(lambda_, batch):
        seen = ranked(seen)[:200]
        x = np.array([features(each.genome) for each in seen])
        pool = [toolbox.mutant(toolbox.rng.choice(seen[:5])) for _ in range(proposals)]
        z = np.array([features(each.genome) for each in pool])
        distance = np.abs(np.vstack([x, z])[:, None] - x).sum(-1)
        kernel = np.exp(-distance / (distance.mean() + 1e-9))
        alpha = np.linalg.solve(
            kernel[: len(x)] + 0.05 * np.eye(len(x)), np.linspace(1, -1, len(x))
        )
        order = np.argsort(-(kernel[len(x) :] @ alpha).round(6), kind="stable")
        new = [pool[i] for i in order if not toolbox.is_scored(pool[i])] or pool
        seen += toolbox.score(new[:size])
        population[:] = ranked(seen)[:mu]
