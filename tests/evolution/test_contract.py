"""What every algorithm owes every space that fits it. To cover a space, add it to SPACES."""

import random
import tempfile
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from cenas_pl.config.parser import make_config
from cenas_pl.pipeline.lifetime import start_run
from cenas_pl.pipeline.stages import open_system
from evolution import SearchError, SearchSettings, journal
from evolution.algorithms import ALGORITHMS
from evolution.engine import check, search
from evolution.space import Evaluation
from tests.evolution.toy_spaces import Fragile, Full, Plain, Trained, untimed


def made_up(space, candidates):
    """Scores that follow from the genome alone, and weights where the space trains."""
    evaluations = []
    for candidate in candidates:
        rng = random.Random(repr(candidate.genome))
        metrics = {"fitness": rng.random(), "macs": 1 + rng.random(), "params": 1 + rng.random()}
        evaluations.append(Evaluation(metrics, None if space.cacheable else rng.randbytes(4)))
    return evaluations


def of_system(name, **keys):
    """A system's real genomes and operators. Its own tests cover its evaluation."""
    config = make_config([name], keys)
    system = open_system(config)
    with tempfile.TemporaryDirectory() as folder, start_run(system, Path(folder), 0) as run:
        space = system.prepare(run).space
    space.evaluate = partial(made_up, space)
    return space


SMALL = {"source.epochs": 0, "source.data": "digits", "target.size": 8, "expansion.images": 40}
SPACES = {
    "plain": Plain,
    "full": Full,
    "trained": Trained,
    "fragile": Fragile,
    "solved": partial(of_system, "demo", **SMALL),
    "evolved": partial(of_system, "paper/cifar_stl", **SMALL, **{"target.data": "digits"}),
    "multitask": partial(of_system, "multitask", **{"target.size": 8}),
    **{
        name: partial(of_system, name)
        for name in ("amoebanet", "codeepneat", "backprop_neat", "recurrent_node")
    },
}
"""Functions that build a space. Each is called once."""
EVALUATIONS = 30


@cache
def built(name):
    return SPACES[name]()


class Interrupted(BaseException):
    pass


class Spy:
    """Evaluates one candidate at a time, as separate workers would, and can break off."""

    def __init__(self, space, fail_after=None):
        self.space, self.fail_after, self.calls = space, fail_after, []

    def __call__(self, candidates):
        if self.fail_after is not None and len(self.calls) + len(candidates) > self.fail_after:
            raise Interrupted
        random.random(), np.random.random()
        results = [self.space.evaluate([each])[0] for each in candidates]
        self.calls += zip(candidates, results, strict=True)
        return results


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("name", SPACES)
def test_contract(name, algorithm, tmp_path):
    space = built(name)
    settings = SearchSettings(algorithm, population=6, evaluations=EVALUATIONS)
    if not all(getattr(space, need, None) for need in ALGORITHMS[algorithm].needs):
        with pytest.raises(SearchError, match="needs a space with"):
            check(space, settings)
        return
    whole, broken, spy = tmp_path / "whole", tmp_path / "broken", Spy(space)
    outcome = search(space, settings, seed=1, folder=whole, evaluate=spy)
    records = list(journal.read(whole / "journal.jsonl", space.genome_type))

    # The journal is the history.
    assert outcome.evaluations == EVALUATIONS
    assert [record.id for record in records] == list(range(EVALUATIONS))
    assert [record.genome for record in records] == [each.genome for each, _ in spy.calls]
    assert len({each.seed for each, _ in spy.calls}) == EVALUATIONS
    assert {space.repair(seed) for seed in space.seeds()} <= {each.genome for each in records}
    if space.cacheable:
        assert max(Counter(record.genome for record in records).values()) == 1

    # Children get their parents' weights, and results keep their own.
    weights = [evaluation.weights for _, evaluation in spy.calls]
    for record, (candidate, _) in zip(records, spy.calls, strict=True):
        assert all(parent < record.id for parent in record.parents)
        assert candidate.inherited == tuple(filter(None, (weights[n] for n in record.parents)))
    for record in outcome.population + outcome.best + outcome.front:
        assert record == records[record.id]
        assert outcome.weights(record) == weights[record.id]

    # Results come best first.
    scores = [record.metrics["fitness"] for record in outcome.best]
    assert scores == sorted(scores, reverse=True)
    assert scores[0] == np.nanmax([record.metrics["fitness"] for record in records])
    assert len({record.genome for record in outcome.best}) == len(scores)
    last = np.nan_to_num([each.metrics["fitness"] for each in outcome.population], nan=-np.inf)
    assert len(last) and list(last) == sorted(last, reverse=True)

    # Broken off, with a torn line, and resumed on whole batches: the very same search.
    with pytest.raises(Interrupted):
        search(space, settings, seed=1, folder=broken, evaluate=Spy(space, EVALUATIONS - 8))
    path = broken / "journal.jsonl"
    path.write_bytes(path.read_bytes()[:-9])
    resumed = search(space, settings, seed=1, folder=broken)
    assert untimed(path) == untimed(whole / "journal.jsonl")
    assert (resumed.population, resumed.best) == (outcome.population, outcome.best)
    assert resumed.weights(resumed.best[0]) == outcome.weights(outcome.best[0])
