"""The statistics and curves of a comparison, against SciPy and against chance."""

import numpy as np
import pytest
from scipy import stats

from cenas_pl.report.comparison import curve
from cenas_pl.report.comparison_facts import ArmFacts, Group, RunFacts
from cenas_pl.report.differences import Measure, differences

FITNESS = Measure("best_fitness", "Best fitness", 1)


def compared(*scores, measure=FITNESS):
    def arm(name, values):
        rows = ({"seed": seed, "best_fitness": value} for seed, value in enumerate(values))
        return ArmFacts(name, [RunFacts(row, np.ones(1), np.ones(1)) for row in rows])

    return differences(Group("", [], list(map(arm, "abcdefgh", scores))), measure)


def test_an_interval_is_that_of_the_paired_t_test_shared_among_the_pairs():
    a, b, c = [9.0, 5.1, 7.2, 3.0], [8.1, 4.0, 6.2, 2.1], [9.5, 2.0, 5.0, 1.0]
    first, second, _ = compared(a, b, c)
    for found, other in ((first, b), (second, c)):
        low, high = stats.ttest_rel(a, other).confidence_interval(1 - 0.05 / 3)
        assert (found.lead.mean, found.lead.margin) == pytest.approx(
            ((high + low) / 2, (high - low) / 2)
        )
    assert (first.verdict, second.verdict) == ("a is better", "Nothing separates them")
    assert compared(a, b, measure=Measure("best_fitness", "", -1))[0].verdict == "b is better"


def test_only_the_seeds_that_both_arms_have_are_paired():
    (found,) = compared([1.0, 2.0, 50.0], [2.0, 3.5, None])
    assert (found.ahead.name, found.lead.count, found.lead.mean) == ("b", 2, 1.25)


@pytest.mark.parametrize(("seeds", "finding"), [(1, "few"), (5, "few"), (6, "better")])
def test_equal_gaps_count_only_as_signs(seeds, finding):
    scores = 0.1 * np.arange(seeds)
    assert compared(scores + 0.3, scores)[0].finding == finding
    assert compared(scores, scores)[0].finding == ("same" if seeds > 1 else "few")


@pytest.mark.parametrize("seeds", [2, 3, 8])
def test_alike_arms_seldom_have_a_winner(seeds):
    """Best-of-n scores are skewed, and on a table they tie."""
    draws = np.random.default_rng(0).normal(size=(300, 4, seeds, 20)).max(axis=3).round(1)
    named = [any(each.finding == "better" for each in compared(*arms)) for arms in draws]
    assert np.mean(named) < 0.07


def test_a_curve_starts_when_all_runs_have_a_score_and_keeps_those_that_ended():
    one = RunFacts({}, np.array([np.nan, 1, 5]), np.array([1.0, 2, 6]))
    other = RunFacts({}, np.array([2.0, 3]), np.array([1.5, 4]))
    found = curve([one, other], lambda run: run.seconds)
    assert (found.x.tolist(), found.mean.tolist()) == ([2, 4, 6], [1.5, 2, 4])
    assert (found.low.tolist(), found.high.tolist()) == ([1, 1, 3], [2, 3, 5])
