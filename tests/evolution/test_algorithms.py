"""Each algorithm does what its name says, and settings that cannot work are refused."""

import math
from collections import Counter
from statistics import mean

import moocore
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from evolution import Evaluation, SearchError, SearchSettings
from evolution.algorithms.surrogate import _added_areas
from evolution.engine import check
from evolution.forecasts import Forecaster
from evolution.gaussian_process import NOISE, GaussianProcess
from evolution.selection import SELECTORS
from tests.evolution.toy_spaces import Digits, Fragile, Full, Plain, history, run

BOTH = ["fitness", "min:params"]


def best(algorithm, seeds=3, **keywords):
    outcomes = (run(Full(20), algorithm, seed, **keywords) for seed in range(seeds))
    return mean(outcome.best[0].metrics["fitness"] for outcome in outcomes)


@pytest.mark.parametrize(
    "algorithm",
    ["paper", "nsga2", "aging", "greedy", "eaSimple", "eaMuPlusLambda", "eaMuCommaLambda"],
)
def test_evolution_beats_random_search(algorithm):
    assert best(algorithm, evaluations=400) > best("random", evaluations=400) + 30


@pytest.mark.parametrize("batch", [1, 4])
def test_the_surrogate_beats_aging(batch):
    guided = best("surrogate", evaluations=60, batch=batch, options={"memory": 40})
    assert guided > best("aging", evaluations=60) + 30


def test_the_gaussian_process_agrees_with_scikit_learn_and_finds_what_matters():
    x, new = np.split(np.random.default_rng(0).random((50, 6)), [40])
    y = np.sin(5 * x[:, :1])
    model = GaussianProcess(x)
    model.fit(x, y)
    kernel = RBF(math.sqrt(x.var(axis=0).sum()))
    peer = GaussianProcessRegressor(kernel, alpha=NOISE + 1e-4, optimizer=None)
    expected_mean, expected_covariance = peer.fit(x, y - y.mean()).predict(new, return_cov=True)
    forecast, covariance = model.predict(new)
    assert forecast[:, 0] == pytest.approx(expected_mean + y.mean())
    assert covariance == pytest.approx(expected_covariance)
    for _ in range(50):
        model.fit(x, y)
    errors = [np.abs(f - np.sin(5 * new[:, :1])).mean() for f in (forecast, model.predict(new)[0])]
    assert errors[1] < errors[0] / 3


@pytest.mark.parametrize(("algorithm", "evaluations"), [("nsga2", 400), ("surrogate", 80)])
def test_the_front_and_hypervolume_match_brute_force(algorithm, evaluations, tmp_path):
    keywords = {"evaluations": evaluations, "objectives": BOTH, "reference": [0, 31]}
    outcome = run(Fragile(), algorithm, population=20, folder=tmp_path, **keywords)
    points = {(each.metrics["fitness"], each.metrics["params"]) for each in history(tmp_path)}
    points = {point for point in points if math.isfinite(point[0])}
    front = {p for p in points if not any(q != p and q[0] >= p[0] and q[1] <= p[1] for q in points)}
    assert [tuple(each.metrics.values()) for each in outcome.front] == sorted(front, reverse=True)
    columns = (max((f for f, size in points if size <= limit), default=0) for limit in range(31))
    assert outcome.hypervolume == sum(columns)

    def volumes(name):
        return [run(Fragile(), name, seed, 20, **keywords).hypervolume for seed in range(3)]

    # Failures leave gaps that cannot be filled, and one search may spend itself on them.
    assert sum(volumes(algorithm)) > 1.05 * sum(volumes("random"))


def test_the_area_that_a_child_would_add_agrees_with_moocore():
    rng, corner = np.random.default_rng(0), np.array([0.1, 0.2])
    front, children = rng.random((8, 2)), 1.2 * rng.random((50, 2))
    area = moocore.Hypervolume(ref=corner, maximise=True)
    expected = [area(np.vstack([front, child])) - area(front) for child in children]
    assert _added_areas(*children.T, front, corner) == pytest.approx(expected)


@pytest.mark.parametrize("combine", [np.sum, np.prod])
def test_a_cost_is_forecast_closely_whether_its_parts_add_or_multiply(combine):
    x = np.random.default_rng(0).integers(2, size=(60, 8)).astype(float)
    costs = combine(1 + x * np.arange(8), axis=1)
    model = Forecaster(x, alone=False, minimised=True)
    model.fit(x[:30], -costs[:30])
    assert model.predict(x[30:]).values() == pytest.approx(-costs[30:], rel=0.15)


def test_the_paper_starts_from_mutants_of_the_seeds_and_keeps_the_best(tmp_path):
    outcome = run(Full(), "paper", generations=5, folder=tmp_path)
    records = history(tmp_path)
    assert all(each.parents in [(0,), (1,)] for each in records[2:6])
    assert outcome.population == outcome.best[:6]


def test_aging_breeds_only_from_the_latest(tmp_path):
    run(Plain(30), "aging", evaluations=60, folder=tmp_path)
    assert all(0 < each.id - each.parents[0] <= 6 for each in history(tmp_path)[6:])


def test_a_random_walk_is_one_chain_and_greedy_leaves_from_the_best(tmp_path):
    run(Plain(30), "random_walk", generations=20, offspring=1, folder=tmp_path / "walk")
    assert [each.parents for each in history(tmp_path / "walk")[1:]] == [(n,) for n in range(20)]
    run(Plain(30), "greedy", generations=5, offspring=10, folder=tmp_path / "greedy")
    records = history(tmp_path / "greedy")
    for each in records[1:]:
        earlier = records[: 1 + (each.id - 1) // 10 * 10]
        assert records[each.parents[0]].metrics["fitness"] == max(
            record.metrics["fitness"] for record in earlier
        )


def test_map_elites_keeps_the_best_of_each_cell(tmp_path):
    outcome = run(Plain(), "map_elites", generations=20, options={"bins": 99}, folder=tmp_path)
    records = sorted(history(tmp_path), key=lambda each: each.metrics["fitness"])
    expected = {each.metrics["params"]: each.metrics["fitness"] for each in records}
    found = [(each.metrics["params"], each.metrics["fitness"]) for each in outcome.population]
    assert sorted(found) == sorted(expected.items())
    with pytest.raises(SearchError, match="measures only: fitness"):
        run(Plain(), "map_elites", evaluate=lambda x: [Evaluation({"fitness": 1})] * len(x))


@pytest.mark.parametrize("selector", SELECTORS)
def test_every_deap_selector_runs(selector):
    options = {"epsilon": 1} if selector == "selEpsilonLexicase" else {}
    keywords = {"selector": selector, "selector_options": options, "objectives": BOTH}
    outcome = run(Fragile(), "deap.algorithms.eaMuPlusLambda", population=8, **keywords)
    assert outcome.evaluations > 40


def climb(population, toolbox, ngen, steps=1):
    """Written as DEAP's tutorial would, on copies of the population."""
    for _ in range(ngen):
        for each, values in zip(population, map(toolbox.evaluate, population), strict=True):
            each.fitness.values = values
        population = [toolbox.clone(each) for each in toolbox.select(population, 4)]
        for each in population * steps:
            toolbox.mutate(each)
            del each.fitness.values
    return population


def fill(genome, rng):
    return Digits((3,) * len(genome.genes))


def spoil(genome, rng):
    return Digits(tuple(rng.randrange(2) for _ in genome.genes))


def test_users_own_algorithms_and_operators_run(tmp_path):
    mutations = {"redraw": 1, "swap": 0, f"{__name__}.fill": 1}
    keywords = {"mutations": mutations, "options": {"steps": "2"}, "folder": tmp_path}
    outcome = run(Full(), f"{__name__}.climb", **keywords)
    assert outcome.best[0].genome == Digits((2, *[3] * 9))
    operators = {each.operator for each in history(tmp_path)[6:]}
    assert f"{__name__}.fill+redraw" in operators
    assert not any("swap" in each for each in operators)


def test_rates_follow_the_settings_or_else_success(tmp_path):
    space, shares = Plain(60), {}
    space.mutations = {**space.mutations, "spoil": spoil}
    for adaptive in (False, True):
        folder, rates = tmp_path / str(adaptive), {"redraw": 1, "spoil": 3}
        run(space, "greedy", evaluations=400, mutations=rates, adaptive=adaptive, folder=folder)
        shares[adaptive] = Counter(each.operator for each in history(folder))["spoil"] / 400
    assert shares[False] == pytest.approx(0.75, abs=0.06)
    assert 0.1 < shares[True] < 0.6


def test_only_aging_adapts_unasked_and_only_rates_left_open():
    def adapts(algorithm, **keywords):
        fixed = run(Full(), algorithm, evaluations=60, adaptive=False, **keywords)
        return run(Full(), algorithm, evaluations=60, **keywords).best != fixed.best

    assert adapts("aging")
    assert not adapts("aging", mutations={"redraw": 1, "swap": 1})
    assert not adapts("paper")


@pytest.mark.parametrize("algorithm", ["paper", "nsga2", "random", "eaSimple", "eaMuCommaLambda"])
def test_the_algorithm_alone_can_be_swapped(algorithm):
    others = {"options": {"warmup": 5}, "selector_options": {"tournsize": 3}}
    outcome = run(Full(), algorithm, evaluations=20, crossover_rate=1, mutation_rate=0.6, **others)
    assert outcome.evaluations == 20


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"algorithm": "agin"}, "one of: paper"),
        ({"algorithm": "nowhere.climb"}, "cannot import"),
        ({"algorithm": "math.pi"}, "not a function"),
        ({"algorithm": "deap.algorithms.eaGenerateUpdate"}, "cannot be called"),
        ({"algorithm": "eaSimple", "selector": "selBest"}, "selects nothing"),
        ({"algorithm": "deap.algorithms.eaSimple", "selector": "selNSGA2"}, "selects nothing"),
        ({"algorithm": "eaMuCommaLambda", "offspring": 20}, "selects nothing"),
        ({"algorithm": "eaMuCommaLambda", "offspring": 5}, "offspring above"),
        ({"algorithm": "eaSimple", "crossover_rate": 0, "mutation_rate": 0}, "nothing varies"),
        ({"algorithm": "paper", "population": 1, "crossover_rate": 1}, "at least 2"),
        ({"algorithm": "surrogate", "options": {"warmup": 0}}, "warmup cannot be 0"),
        ({"options": {"warmpu": 3}}, "warmpu"),
        ({"options": {"mu": 3}}, "search.population"),
        ({"selector": "selEpsilonLexicase"}, "epsilon"),
        ({"selector": "selRoulette", "objectives": ["min:loss"]}, "maximised"),
        ({"selector_options": {"tournsize": 0}}, "fails"),
        ({"population": 0}, "at least 1"),
        ({"mutation_rate": math.nan}, "from 0 to 1"),
        ({"mutations": {"redraw": 0}}, "one above 0"),
        ({"mutations": {"nowhere.flip": 1}}, "cannot import"),
        ({"objectives": ["macs", "min:macs"]}, "each once"),
        ({"reference": [0, 0]}, "one value for each"),
    ],
)
def test_bad_settings_are_refused_without_a_space(keywords, reason):
    with pytest.raises(SearchError, match=reason):
        check(None, SearchSettings(**keywords))


def test_a_space_is_checked_as_soon_as_it_is_known():
    typo = SearchSettings(mutations={"redarw": 1})
    check(None, typo)
    with pytest.raises(SearchError, match="one of: redraw"):
        check(Plain, typo)
    with pytest.raises(SearchError, match="no crossover"):
        check(Plain(), SearchSettings(crossover_rate=0.5))
