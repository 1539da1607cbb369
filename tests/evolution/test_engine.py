"""Limits, resume, randomness, weights and failures."""

import errno
import gc
import math
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from evolution import Evaluation, SearchError
from evolution.archive import BEST
from evolution.individual import Individual
from tests.evolution.toy_spaces import Digits, Full, Plain, Trained, history, run


def test_settings_import_without_deap_or_numpy():
    code = "import sys, evolution; assert not {'deap', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("algorithm", ["paper", "aging", "random", "eaMuPlusLambda"])
def test_the_first_limit_ends_the_search(algorithm):
    reports = []
    run(Trained(), algorithm, generations=3, offspring=4, evaluations=99, report=reports.append)
    assert (reports[-1].generation, reports[-1].evaluations, reports[-1].total) == (3, 18, 18)
    assert run(Trained(), algorithm, generations=3, evaluations=11).evaluations == 11
    assert run(Trained(), algorithm, generations=0).evaluations == 6


def test_reports_give_the_best_and_the_generations_mean(tmp_path):
    reports = []
    run(Plain(), "random", generations=2, folder=tmp_path, report=reports.append)
    scores = [record.metrics["fitness"] for record in history(tmp_path)]
    assert [each.best["fitness"] for each in reports] == [max(scores[:n]) for n in (6, 12, 18)]
    assert reports[-1].mean["fitness"] == pytest.approx(np.mean(scores[12:]))
    run(Plain(), "random", generations=3, folder=tmp_path, report=reports.append)
    assert [each.replayed for each in reports[3:]] == [True, True, True, False]


def test_all_seeds_are_scored_even_beyond_the_population():
    class Seeded(Full):
        def seeds(self):
            return [Digits((0,) * n + (1,) * (10 - n)) for n in range(9)]

    for algorithm in ("paper", "aging", "surrogate", "greedy", "eaMuPlusLambda"):
        assert run(Seeded(), algorithm, population=3, generations=0).evaluations == 9


def test_a_past_deadline_scores_the_first_seed_and_a_resume_carries_on(tmp_path):
    late = run(Trained(), folder=tmp_path, deadline=time.monotonic() - 1)
    assert [record.genome for record in late.population] == Trained().seeds()[:1]
    resumed = run(Trained(), generations=4, folder=tmp_path, deadline=time.monotonic() + 1e4)
    assert resumed.best == run(Trained(), generations=4).best
    assert run(Trained(), folder=tmp_path, deadline=time.monotonic() - 1).best == resumed.best


def test_a_deadline_cuts_a_batch_short(monkeypatch):
    space, clock = Plain(), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def slow(candidates):
        clock[0] += len(candidates)
        return space.evaluate(candidates)

    assert run(space, "random", population=50, evaluate=slow, deadline=20).evaluations == 20


@pytest.mark.parametrize("change", [{"seed": 1}, {"algorithm": "aging"}, {"generations": 1}])
def test_another_searchs_journal_is_refused_and_left_alone(change, tmp_path):
    run(Full(), generations=3, folder=tmp_path)
    before = history(tmp_path)
    with pytest.raises(SearchError, match="does not match"):
        run(Full(), **{"generations": 3, "folder": tmp_path} | change)
    assert history(tmp_path) == before


def test_a_damaged_line_is_named(tmp_path):
    run(Full(), generations=1, folder=tmp_path)
    path = tmp_path / "journal.jsonl"
    path.write_bytes(path.read_bytes().replace(b'{"id":3,', b"\0\0\0"))
    with pytest.raises(SearchError, match="Line 4 "):
        run(Full(), generations=1, folder=tmp_path)


def test_a_disk_that_keeps_filling_up_changes_nothing(tmp_path, monkeypatch):
    rng, real_open = random.Random(0), Path.open

    class Cramped:
        def __init__(self, file):
            self.file = file

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def __getattr__(self, name):
            return getattr(self.file, name)

        def write(self, data):
            if rng.random() < 0.08:
                self.file.write(data[: rng.randrange(len(data))])
                raise OSError(errno.ENOSPC, "No space left on device")
            self.file.write(data)

    def cramped(path, mode="r", *rest, **keywords):
        file = real_open(path, mode, *rest, **keywords)
        return Cramped(file) if mode in ("wb", "r+b") else file

    expected = run(Trained(), "eaSimple", evaluations=150)
    monkeypatch.setattr(Path, "open", cramped)
    failures, outcome = 0, None
    while outcome is None:
        try:
            outcome = run(Trained(), "eaSimple", evaluations=150, folder=tmp_path)
        except OSError:
            failures += 1
    assert failures > 10
    assert (outcome.population, outcome.best) == (expected.population, expected.best)


def test_the_search_and_its_caller_do_not_share_randomness():
    def draw(*_):
        drawn.append((random.random(), np.random.normal()))

    def evaluate(candidates):
        draw()
        return Full().evaluate(candidates)

    drawn = []
    keywords = {"selector": "selNSGA3", "objectives": ["fitness", "min:params"], "generations": 3}
    quiet = run(Full(), "eaMuPlusLambda", **keywords)
    random.seed(5), np.random.seed(5)
    noisy = run(Full(), "eaMuPlusLambda", evaluate=evaluate, report=draw, **keywords)
    draw()
    python, numpy = random.Random(5), np.random.RandomState(5)
    assert drawn == [(python.random(), numpy.normal()) for _ in range(9)]
    assert noisy.population == quiet.population


@pytest.mark.parametrize("algorithm", ["paper", "aging", "random", "greedy", "eaSimple"])
def test_a_search_ends_when_nothing_new_is_left(algorithm):
    assert 4 <= run(Plain(length=2), algorithm, evaluations=1000).evaluations <= 16


def test_a_search_in_which_all_fail_says_so():
    for algorithm in ("paper", "surrogate", "map_elites", "nsga2", "eaSimple"):
        with pytest.raises(SearchError, match="None of the search's 12 evaluations"):
            run(
                Full(),
                algorithm,
                evaluations=12,
                objectives=["fitness", "min:params"],
                evaluate=lambda batch: (
                    [Evaluation({"fitness": math.nan, "params": 1})] * len(batch)
                ),
            )


def test_an_unknown_objective_lists_the_metrics():
    with pytest.raises(SearchError, match=r"'flops'.*fitness, params"):
        run(Full(), objectives=["fitness", "min:flops"])


@pytest.mark.parametrize("algorithm", ["paper", "greedy", "eaMuPlusLambda"])
def test_stopping_below_the_cutoff_never_changes_the_result(algorithm):
    space, stopped = Full(), []

    def hasty(candidates):
        results = space.evaluate(candidates)
        for candidate, result in zip(candidates, results, strict=True):
            if candidate.cutoff is not None and result.metrics["fitness"] < candidate.cutoff:
                result.metrics["fitness"] = candidate.cutoff - 1e-6
                stopped.append(candidate)
        return results

    outcome = run(space, algorithm, generations=15, evaluate=hasty)
    assert stopped
    assert outcome.population == run(space, algorithm, generations=15).population


@pytest.mark.parametrize(
    "keywords",
    [
        {"algorithm": "aging"},
        {"algorithm": "eaMuPlusLambda", "selector": "selTournament"},
        {"algorithm": "paper", "objectives": ["fitness", "min:params"]},
    ],
)
def test_there_is_no_cutoff_where_a_worse_genome_can_matter(keywords):
    def evaluate(candidates):
        assert all(each.cutoff is None for each in candidates)
        return Full().evaluate(candidates)

    run(Full(), generations=3, evaluate=evaluate, **keywords)


def test_weights_and_individuals_do_not_pile_up(tmp_path):
    alive = []

    def report(progress):
        if progress.evaluations == 500:
            alive.append(sum(type(each) is Individual for each in gc.get_objects()))

    gc.collect()
    run(Trained(), "aging", evaluations=500, folder=tmp_path, report=report)
    assert alive[0] < BEST + 20
    assert len(list((tmp_path / "weights").iterdir())) < BEST + 20


def test_a_child_of_crossover_and_mutation_inherits_from_both_parents(tmp_path):
    run(Trained(), "eaSimple", crossover_rate=1, mutation_rate=1, generations=1, folder=tmp_path)
    children = history(tmp_path)[6:]
    assert {each.operator for each in children} <= {"splice+redraw", "splice+swap"}
    assert max(len(each.parents) for each in children) == 2
