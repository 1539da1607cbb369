"""Successive halving, and a champion that only a real gain replaces."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from evolution import Evaluation, SearchError, SearchSettings, journal
from evolution.algorithms import ALGORITHMS
from tests.evolution.toy_spaces import Digits, Full, history, run


class Learning(Full):
    """Weights are the amount of training so far, and fitness grows with it."""

    cacheable, pausable = False, True

    def __init__(self, fail_after=None):
        super().__init__()
        self.spent, self.fail_after = 0.0, fail_after

    def evaluate(self, candidates):
        results = []
        for each in candidates:
            start, stop = each.span
            self.spent += stop - start
            if self.fail_after and self.spent > self.fail_after:
                raise KeyboardInterrupt
            skill = max(map(float, each.inherited), default=0.0) + stop - start
            fitness = self.metrics(each.genome)["fitness"] + each.seed % 97 / 100 + skill
            results.append(Evaluation({"fitness": fitness, "params": skill}, repr(skill).encode()))
        return results


def test_the_better_half_carries_on_from_its_own_weights(tmp_path):
    space = Learning()
    outcome = run(space, "random", 0, 8, generations=0, rungs=[0.25, 0.5], folder=tmp_path)
    by_merit = sorted(history(tmp_path), key=lambda r: r.metrics["params"] - r.metrics["fitness"])

    expected = [1.0] * 2 + [0.5] * 2 + [0.25] * 4
    assert [record.trained for record in by_merit] == expected
    assert [record.metrics["params"] for record in by_merit] == expected
    assert space.spent == sum(expected)
    assert outcome.best[0] == by_merit[0]


@pytest.mark.parametrize("algorithm", sorted(ALGORITHMS.keys() - {"coevolution"}))
def test_a_halved_search_resumes_to_the_same_history(algorithm, tmp_path):
    settings = {"evaluations": 30, "rungs": [0.25, 0.5], "options": {"axes": ["params"]}}
    whole, broken, space = tmp_path / "whole", tmp_path / "broken", Learning()
    run(space, algorithm, folder=whole, **settings)
    with pytest.raises(KeyboardInterrupt):
        run(Learning(0.8 * space.spent), algorithm, folder=broken, **settings)
    path = broken / "journal.jsonl"
    path.write_bytes(path.read_bytes()[:-9])
    run(Learning(), algorithm, folder=broken, **settings)

    assert history(broken) == history(whole)
    assert space.spent == pytest.approx(sum(record.trained for record in history(whole)))
    assert all(seconds > 0 for seconds, _ in journal.timeline(path))


def test_rungs_that_cannot_work_are_refused():
    with pytest.raises(SearchError, match="can pause"):
        run(Full(), rungs=[0.5])
    with pytest.raises(SearchError, match="must rise"):
        SearchSettings(rungs=[0.5, 0.25])


class Duel(Full):
    """Two seeds with given scores on four folds. The second has half the parameters."""

    def __init__(self, *folds):
        super().__init__()
        self.folds = folds

    def evaluate(self, candidates):
        numbers = [each.genome.genes[0] for each in candidates]
        return [
            Evaluation({"fitness": sum(self.folds[n]) / 4, "params": 2 - n}, None, self.folds[n])
            for n in numbers
        ]


@pytest.mark.parametrize(
    ("second", "objectives", "winner"),
    [
        ((1.1, 5.1, 9.1, 3.1), ["fitness"], 1),
        ((4.0, 3.0, 12.0, 1.0), ["fitness"], 0),
        ((3.0, 3.0, 10.0, 1.0), ["fitness", "min:params"], 1),
        ((0.9, 4.9, 8.9, 2.9), ["fitness", "min:params"], 0),
    ],
    ids=["small steady gain", "larger noisy gain", "cheaper equal", "cheaper but worse"],
)
def test_a_champion_yields_only_to_a_real_gain_or_a_cheaper_equal(second, objectives, winner):
    space = Duel((1.0, 5.0, 9.0, 3.0), second)
    outcome = run(space, "challenge", generations=0, objectives=objectives)
    assert outcome.population[0].genome == Digits((winner,) * 10)


@pytest.mark.parametrize(("last", "winner"), [((8, 4, 14, 3), 1), ((3.1, 7.1, 11.1, 5.1), 2)])
def test_a_later_seed_must_lead_an_earlier_one_by_more_than_chance(last, winner):
    space = Duel((1.0, 5.0, 9.0, 3.0), (3.0, 7.0, 11.0, 5.0), last)
    space.seeds = lambda: [Digits((number,) * 10) for number in range(3)]
    assert run(space, "challenge", generations=0).population[0].genome == Digits((winner,) * 10)


def test_a_lead_below_the_noise_floor_does_not_count():
    space = Duel((1.0, 5.0, 9.0, 3.0), (1.1, 5.1, 9.1, 3.1))

    def floored(candidates):
        scored = space.evaluate(candidates)
        return [replace(each, metrics=each.metrics | {"noise_floor": 0.2}) for each in scored]

    outcome = run(space, "challenge", generations=0, evaluate=floored)
    assert outcome.population[0].genome == Digits((0,) * 10)


def test_the_manuals_example_of_the_engine_alone_finds_the_optimum(capsys):
    page = (Path(__file__).parents[2] / "docs/algorithms.md").read_text()
    example = re.search(r"## The engine alone.*?```python\n(.*?)```", page, re.DOTALL)[1]
    exec(example, {})
    assert capsys.readouterr().out == f"{(1,) * 20}\n"
