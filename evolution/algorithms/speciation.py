"""Dividing a population into species, and offspring among them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from random import Random
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Distance = Callable[[T, T], float]

MEDOID_PASSES = 20
THRESHOLD_STEP = 1.2


def by_threshold(
    members: Sequence[T],
    distance: Distance[T],
    threshold: float,
    representatives: Mapping[int, T] | None = None,
) -> dict[int, list[T]]:
    """Each member joins the nearest species within `threshold`, or founds one.

    Species keep the numbers that their `representatives` have, and those that nobody joins are
    left out. New ones are numbered above these.
    """
    known = dict(representatives or {})
    species: dict[int, list[T]] = {}
    for member in members:
        gaps = ((distance(member, other), number) for number, other in known.items())
        gap, number = min(gaps, default=(np.inf, 0))
        if gap > threshold:
            number = max(known, default=-1) + 1
            known[number] = member
        species.setdefault(number, []).append(member)
    return dict(sorted(species.items()))


def adapted(threshold: float, species: int, wanted: int) -> float:
    """The next threshold, which moves the number of species towards `wanted`."""
    return threshold * THRESHOLD_STEP ** ((species > wanted) - (species < wanted))


def by_medoids(
    members: Sequence[T], distance: Distance[T], count: int, rng: Random
) -> list[list[T]]:
    """At most `count` species, each around the member that is nearest to the rest of it."""
    gaps = np.zeros((len(members), len(members)))
    for i, j in combinations(range(len(members)), 2):
        gaps[i, j] = gaps[j, i] = distance(members[i], members[j])
    medoids = [rng.randrange(len(members))]
    while len(medoids) < count and (nearest := gaps[medoids].min(0)).any():
        medoids += rng.choices(range(len(members)), (nearest**2).tolist())
    for _ in range(MEDOID_PASSES):
        labels = gaps[medoids].argmin(0)
        groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        before, medoids = medoids, [int(g[gaps[np.ix_(g, g)].sum(1).argmin()]) for g in groups]
        if medoids == before:
            break
    return [[members[index] for index in group.tolist()] for group in groups]


def mean_ranks(fitnesses: Sequence[Sequence[float]]) -> list[float]:
    """Each species' mean rank in the whole population, from 1 for the worst. Ties share a rank."""
    order = np.sort(np.concatenate(fitnesses))
    return [
        float((order.searchsorted(own) + order.searchsorted(own, "right") + 1).mean() / 2)
        for own in fitnesses
    ]


def quotas(shares: Sequence[float], total: int) -> list[int]:
    """`total` offspring in proportion to `shares`, which are above 0."""
    exact = np.array(shares, dtype=float)
    exact *= total / exact.sum()
    counts = exact.astype(int)
    counts[np.argsort(-(exact % 1), kind="stable")[: total - counts.sum()]] += 1
    return counts.tolist()
