"""Means over seeds with their intervals, and paired differences between arms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from .comparison_facts import ArmFacts, Group
from .figures import costs, finite, is_accuracy, title

RISK = 0.05
"""The chance of naming any winner, by one measure on one task, among arms that are all alike."""
ALL_PAIRS = 5
"""With more arms than this, only the leader's pairs are listed."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float
    """Half the width of its interval: infinite from one value, and 0 if all are the same."""
    count: int


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    sign: int
    """1 if more is better, and -1 if less is."""

    def text(self, value: float, margin: float = 0.0) -> str:
        """With the digits that the margin leaves meaningful."""
        scale, unit = (100, "%") if is_accuracy(self.key) else (1, "")
        value, margin = scale * value, scale * margin
        if not 0 < margin < math.inf:
            return (f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:z.5g}") + unit
        digits = min(9, max(0, 1 - math.floor(math.log10(margin))))
        return f"{value:z,.{digits}f} ± {margin:,.{digits}f}{unit}"


@dataclass(frozen=True)
class Difference:
    ahead: ArmFacts
    behind: ArmFacts
    lead: Estimate
    """Of the first over the second, on the seeds that both have."""
    wins: int
    losses: int
    finding: Literal["better", "level", "same", "few"]

    @property
    def verdict(self) -> str:
        return {
            "better": f"{self.ahead.name} is better",
            "level": "Nothing separates them",
            "same": "Nothing separates them: equal on every seed",
            "few": "Nothing separates them: too few seeds to tell",
        }[self.finding]


def margins(values: np.ndarray, risk: float = RISK) -> np.ndarray:
    """Half the width of Student's interval for the mean over the first axis."""
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], np.inf)
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, ddof=1), 0)
    return stdtrit(count - 1, 1 - risk / 2) * spread / math.sqrt(count)


def estimate(values: Sequence[float], risk: float = RISK) -> Estimate:
    return Estimate(float(np.mean(values)), float(margins(np.array(values), risk)), len(values))


def judging(group: Group) -> list[Measure]:
    """What the arms are ranked by: their models' first test figure, and what they searched for."""
    first = group.arms[0].runs[0].figures
    tests = [key for key in first if key.startswith("test_") and finite(first[key])][:1]
    found = [Measure(key, title(key), 1 if is_accuracy(key) else -1) for key in tests]
    if group.same_fitness:
        searched = [key for key in ("hypervolume", "best_fitness") if key in first]
        found += [Measure(key, title(key), 1) for key in searched]
    return [each for each in found if all(arm.by_seed(each.key) for arm in group.arms)]


def measures(group: Group) -> list[Measure]:
    """Those that judge, and then the costs."""
    spent = [*costs(group.arms[0].runs[0].figures), "evaluations", "seconds"]
    return judging(group) + [Measure(key, title(key), -1) for key in spent]


def final(arm: ArmFacts, measure: Measure) -> str:
    if not (values := list(arm.by_seed(measure.key).values())):
        return "not measured"
    found = estimate(values)
    return measure.text(found.mean, found.margin)


def differences(group: Group, measure: Measure) -> list[Difference]:
    """Paired by seed. The risk is shared among all pairs, listed or not (Bonferroni)."""

    def mean(arm: ArmFacts) -> float:
        return measure.sign * float(np.mean(list(arm.by_seed(measure.key).values())))

    arms = sorted(group.arms, key=mean, reverse=True)
    pairs = list(combinations(arms, 2))
    listed = pairs if len(arms) <= ALL_PAIRS else pairs[: len(arms) - 1]
    found = (_difference(*pair, measure, RISK / len(pairs)) for pair in listed)
    return [each for each in found if each]


def _difference(one: ArmFacts, other: ArmFacts, measure: Measure, risk: float) -> Difference | None:
    ours, theirs = one.by_seed(measure.key), other.by_seed(measure.key)
    pairs = np.array([(ours[seed], theirs[seed]) for seed in ours if seed in theirs])
    if not len(pairs):
        return None
    gaps = measure.sign * (pairs[:, 0] - pairs[:, 1])
    if gaps.mean() < 0:  # The seeds that both have can reverse the order of their means.
        one, other, gaps = other, one, -gaps
    lead = estimate(gaps.tolist(), risk)
    finding: Literal["better", "level", "same", "few"]
    if len(gaps) > 1 and not gaps.any():
        finding = "same"
    elif np.ptp(gaps) <= 1e-9 * np.abs(pairs).max():
        # Scores that come in steps can give equal gaps by chance, so only their signs count.
        lead = Estimate(lead.mean, math.inf, lead.count)
        finding = "better" if 2 * 0.5 ** len(gaps) <= risk else "few"
    else:
        finding = "better" if lead.mean > lead.margin else "level"
    return Difference(one, other, lead, int((gaps > 0).sum()), int((gaps < 0).sum()), finding)
