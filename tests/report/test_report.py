import base64
import io
import math
import re
from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix, recall_score

from cenas_pl.config import Config
from cenas_pl.config.schema import Target
from cenas_pl.models.base import Box
from cenas_pl.models.graph import Graph, GraphNetwork, Layer
from cenas_pl.pipeline.reporting import write_report
from cenas_pl.report import classes, figures, layout, pictures, plots
from cenas_pl.report.facts import Facts, ImageFacts, Mistake
from cenas_pl.report.page import render
from cenas_pl.systems.base import Finalist
from cenas_pl.systems.images import ImageSystem
from datamodules.images.input import Input
from evolution.journal import Line, encode
from evolution.space import Record

SEARCH = {"algorithm": "aging", "evaluations": 3, "seconds": 2.0, "best_fitness": 0.7}
BOUNDARY = {
    "axes": [["x", [0, 4]], ["y", [0, 2]]],
    "grid": [[0.0, 0.0], [1.0, 0.0]],
    "points": [[1, 1.5, 1]],
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(re.sub(r"<style>.*?</style>", "", html, count=1, flags=re.DOTALL))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += f" {data}"

    def values(self, *names):
        return [value for name, value in self.attributes if name in names]


def decoded(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))), int)


def model(accuracy, macs, **more):
    interval = [accuracy - 0.02, accuracy + 0.02]
    tested = {"test_accuracy": accuracy, "test_accuracy_interval": interval}
    return tested | {"macs": macs, "params": macs // 10} | more


def result(delivered, baseline=None, **more):
    return {"model": delivered, "baseline": baseline, "search": SEARCH, "seconds": 9.0} | more


def made_up(name="rose"):
    """Facts that fill every section, with `name` wherever a user's text can go."""
    return Facts(
        name,
        "cenas",
        name,
        result(
            model(0.9, 2_000_000, tasks={name: model(0.8, 10)}, warnings=[name]),
            model(0.85, 8_000_000),
            front=[model(0.9, 2_000_000, path="."), model(0.8, 1_000_000, path="front/1")],
        ),
        budget={"macs": 3e6},
        classes=[name, "tulip", "iris"],
        notes=[name],
        evaluations=[{"fitness": 0.5, "macs": 1e6}, {"fitness": 0.7, "macs": 2e6}],
        winner={"fitness": 0.7, "macs": 2e6},
        drawings={name: [Box("a", name), Box("b", "relu", ("a",))], "Other": [Box("a", "x")]},
        explanation={
            "source": {"name": name, "licence": name, "size": 224},
            "layers": [
                {"name": name, "before": 64, "after": 16, "side": 8},
                {"name": "gone", "before": 32, "after": 0, "side": 8},
                {"name": "new", "before": 0, "after": 8, "side": 4},
            ],
            "built_from": {name: [[name, 0.6]]},
            "candidates": [candidate(0, None, "seed", 0.7, source=name)],
            "lineage": [0],
            "teachers": [name],
            "boundary": BOUNDARY | {"axes": [[name, [0, 4]], ["y", [0, 2]]]},
        },
        images=ImageFacts(
            np.array([0, 0, 1]),
            np.array([0, 1, 1]),
            np.array([11, 12, 13]),
            [Mistake(np.zeros((8, 8, 3), np.uint8), name, 0, 1, 0.9)],
            [(name, name)],
            [Mistake(np.zeros((8, 8, 1), np.uint8), name, 1, 0, 0.8)],
        ),
    )


def candidate(id, parent, operator, fitness, macs=2e6, trained=1.0, source="net", **recipe):
    return {
        "id": id,
        "parent": parent,
        "operator": operator,
        "source": source,
        "input": "96 px",
        "layers": 9,
        "recipe": {"learning_rate": 0.002, "flip": True, "mix": 0.0} | recipe,
        "trained": trained,
        "metrics": {"fitness": fitness, "accuracy": 0.8, "macs": macs},
    }


@pytest.mark.parametrize(
    ("budget", "rival", "reason"),
    [
        ({"macs": 3e6}, 0.65, "The best of the others, #4, reached 0.650."),
        ({"macs": 3e6}, 0.71, "#4 reached more, 0.710, but a lead must stand out from the noise"),
        ({}, 0.71, "#4 reached more, 0.710, but needs 3M MACs against 2M."),
    ],
)
def test_the_page_says_why_the_winner_won(budget, rival, reason):
    rows = [
        candidate(0, None, "seed", 0.6),
        candidate(1, None, "seed", 0.9, trained=0.4, mix=0.5),
        candidate(2, 0, "change_recipe", 0.7, flip=False),
        candidate(3, 0, "defend", math.nan),
        candidate(4, 2, "grow_layer", rival, macs=3e6, flip=False),
    ]
    facts = replace(
        made_up(),
        budget=budget,
        result=result(model(0.9, 10), search=SEARCH | {"algorithm": "challenge"}),
        explanation={"candidates": rows, "lineage": [0, 2]},
    )
    text = Page(render(facts)).text
    for expected in (
        "Why candidate 2 won",
        "#0 seed fitness 0.600 #2 change recipe: no flip fitness 0.700",
        "0 seed net, 96 px, 9 layers, learning rate 0.002, flip 100% 0.600 80.0% 2M",
        "1 seed mixup 0.5 40% 0.900",
        "3 #0, trained on 100% failed",
        "4 #2, grow layer other widths",
        reason,
    ):
        assert expected in text


def test_the_page_states_the_facts():
    text = Page(render(made_up())).text
    for expected in (
        "Test accuracy 90.0% 95% interval 88.0\N{EN DASH}92.0% baseline 85.0% +5.0 points",
        "MACs 2M baseline 8M 4\N{MULTIPLICATION SIGN} smaller",
        "rose 80.0%",
        "2 layers with 96 channels became 2 with 24",
        "rose 50.0% 1/2 11 tulip 100.0% 1/1 12 iris unmeasured 13",
        "said tulip labelled rose",
        "1 skipped file",
    ):
        assert expected in text


@pytest.mark.parametrize("name", ["<b>R&D</b>", '5" x="1', "it's {{ 1 }}", "</title><i>", "猫"])
def test_names_stay_text(name):
    page, plain = Page(render(made_up(name))), Page(render(made_up()))
    assert page.tags == plain.tags
    assert [key for key, _ in page.attributes] == [key for key, _ in plain.attributes]
    assert page.text == plain.text.replace("rose", name)


def test_the_page_loads_nothing():
    html = render(made_up())
    links = Page(html).values("src", "href")
    assert len(links) > 1 and all(link.startswith("data:") for link in links)
    assert not re.search(r"<script|url\(|@import", html)


def test_the_page_is_bounded():
    rng = np.random.default_rng(0)
    names = [f"class {n}" for n in range(1000)]
    facts = replace(
        made_up(),
        classes=names,
        evaluations=[{"fitness": a, "macs": 1e6 * b} for a, b in rng.random((10_000, 2)).tolist()],
        explanation={"built_from": {name: [[name, 1.0]] for name in names}},
        drawings={"Wide": [Box(name, name) for name in names]},
        images=ImageFacts(
            *rng.integers(0, 1000, (2, 20_000)), np.ones(1000, int), (), [("a", "b")] * 10_000
        ),
    )
    html = render(facts)
    assert len(html) < 400_000
    assert "and 9,800 more" in html and "The first 400 of 1,000 nodes" in html


@pytest.mark.parametrize(
    "evaluations",
    [
        [],
        [{}],
        [{"fitness": math.nan, "macs": 1}],
        [{"fitness": 0.0, "macs": 0}] * 2,
        [{"fitness": 1, "macs": 0}, {"fitness": -math.inf}, {"fitness": 2, "macs": math.nan}],
        [{"fitness": 1, "macs": n} for n in range(20)] + [{"fitness": -1e30, "macs": 5}],
    ],
)
def test_missing_figures_are_never_drawn(evaluations):
    broken = result(model(math.nan, 10), model(0.5, 10))
    html = render(replace(made_up(), result=broken, evaluations=evaluations, winner={}))
    page = Page(html)
    assert "Test accuracy not measured" in page.text
    drawn = " ".join([page.text, *page.values("d", "x", "y", "style")])
    assert not re.search(r"\b(nan|inf)\b", drawn)


def test_less_perplexity_is_the_better_front():
    entries = [{"test_perplexity": p, "params": n} for p, n in ((90, 10), (95, 20), (80, 30))]
    facts = Facts("n", "recurrent_node", "text", result(entries[2], front=entries[:2]))
    [plot] = plots.tradeoffs(facts)
    assert plot.paths["front"] == f"M{plot.x(10):g} {plot.y(90):g}L{plot.x(30):g} {plot.y(80):g}"
    assert "Test perplexity 80.00" in Page(render(facts)).text


@pytest.mark.parametrize(
    ("baseline", "verdict"), [(0.87, "better"), (0.875, "level"), (0.925, "level"), (0.93, "worse")]
)
def test_only_a_clear_difference_is_coloured(baseline, verdict):
    """Two intervals of 2 points either way leave a difference 2.8 points of doubt."""
    assert figures.headline(result(model(0.9, 10), model(baseline, 5)))[0].verdict == verdict


@pytest.mark.parametrize(("baseline", "verdict"), [(0.8, "worse"), (0.97, "level"), (2, "better")])
def test_latencies_within_timing_noise_are_level(baseline, verdict):
    models = (model(0.9, 10, latency_ms=latency) for latency in (1.0, baseline))
    assert figures.headline(result(*models))[-1].verdict == verdict


def test_macs_that_only_repeat_the_parameters_are_left_out():
    models = (model(0.9, size) | {"params": size} for size in (76, 3))
    facts = Facts("n", "backprop_neat", "spirals", result(*models), baseline="logistic regression")
    text = Page(render(facts)).text
    assert "MACs" not in text and "Baseline logistic regression" in text


def test_gates_and_removed_layers_do_not_break_up_a_stage():
    rows = [(8, 16), (8, 1), (8, 16), (0, 28), (8, 8), (8, 1), (8, 8), (8, 1)]
    layers = [{"before": 8, "after": after, "side": side} for after, side in rows]
    assert plots.widths(layers)["stages"] == [(16, 4), (8, 3), (1, 1)]


def test_rounding():
    assert [figures.number(n) for n in (999_600, 284_999, 0.12345)] == ["1M", "285k", "0.123"]
    assert [figures.percent(n) for n in (0.9999, 1)] == ["99.9%", "100.0%"]


def test_progress_follows_the_best_so_far():
    facts = replace(made_up(), evaluations=[{"fitness": f} for f in (1, math.nan, 3, 2)])
    plot = plots.progress(facts)
    corners = [f"{plot.x(x):g} {plot.y(y):g}" for x, y in ((1, 1), (3, 1), (3, 3), (4, 3))]
    assert plot.paths["best"] == "M" + "L".join(corners)
    assert plot.paths["cloud sparse"].count("M") == 3


@pytest.mark.parametrize("count", [4, 50])
def test_class_figures_match_scikit_learn(count):
    labels, predicted = np.random.default_rng(count).integers(0, count, (2, 2000))
    predicted[labels == count - 1] = count - 2
    images = ImageFacts(labels, predicted, np.ones(count, int))
    recall = recall_score(labels, predicted, average=None)
    scores = classes.class_scores(images)
    assert [s.right / s.tested for s in scores] == [recall[s.label] for s in scores]
    assert [s.right / s.tested for s in scores] == sorted(recall)

    shown = classes.confusion(images)
    counts = np.array(shown.counts)
    assert {count - 1, count - 2} <= set(shown.labels)
    assert (counts[:, :-1] == confusion_matrix(labels, predicted, labels=shown.labels)).all()
    assert (counts.sum(1) == np.bincount(labels)[shown.labels]).all()


@pytest.mark.parametrize("kind", [float, int])
def test_a_point_lies_on_its_own_region(kind):
    grid = np.kron(BOUNDARY["grid"], np.ones((16, 16))).astype(kind).tolist()
    drawn = pictures.boundary(BOUNDARY | {"grid": grid})
    assert drawn["plot"].paths == {"1": "M25 75h0"}
    pixels = decoded(drawn["image"])[..., :3]
    assert abs(pixels[8, 8] - pictures.COLOURS[1]).max() < 20
    assert abs(pixels[24, 8] - pictures.COLOURS[0]).max() < 20


def readers(node):
    for other in node.below:
        yield from readers(other) if other.label is None else [other]


@pytest.mark.parametrize("seed", range(12))
def test_a_drawing_has_every_edge_and_no_overlap(seed):
    rng, boxes = Random(seed), []
    for n in range(rng.randint(1, 70)):
        near = boxes[-rng.choice([1, 1, 2, 3] if seed % 2 else [9]) :]
        inputs = [box.name for box in rng.choices(near, k=rng.randint(seed % 2, 2))] if n else []
        boxes.append(Box(f"box {n}", f"box {n}", tuple(inputs)))
    edges = set()
    for drawing in layout.columns(boxes):
        for node in drawing.boxes:
            assert node.width / 2 <= node.x <= drawing.width - node.width / 2
            assert all(node.y < other.y < drawing.height for other in readers(node))
            edges |= {(node.label, other.label) for other in readers(node)}
        for a, b in combinations(drawing.boxes, 2):
            assert abs(a.y - b.y) > layout.HEIGHT or abs(a.x - b.x) > (a.width + b.width) / 2
    cuts = {join: name for name, join in edges if join.isdigit()}
    joined = {(cuts.get(start, start), end) for start, end in edges if end not in cuts}
    assert joined == {(name, box.name) for box in boxes for name in box.inputs}


def test_outputs_share_the_last_row():
    boxes = [Box("x", "x"), Box("a", "a", ("x",)), Box("h", "h", ("x",)), Box("b", "b", ("h",))]
    [drawing] = layout.columns(boxes)
    heights = {node.label: node.y for node in drawing.boxes}
    assert heights["a"] == heights["b"] > heights["h"]


def test_a_deep_network_is_folded_into_columns():
    boxes = [Box("0", "image")]
    for n in range(1, 121):
        boxes.append(Box(str(n), "conv", (str(n - 1), *([str(n - 4)] if n % 4 == 0 else []))))
    heights = [drawing.height for drawing in layout.columns(boxes)]
    assert len(heights) == 5 and max(heights) < 1000


class Colours(ImageSystem):
    space = network = None


def test_a_real_classifier_is_tested_once_and_its_mistakes_are_shown(tmp_path):
    files = {
        "train/red": [(255, 0, 0), (200, 0, 0)],
        "train/green": [(0, 255, 0), (0, 200, 0), (0, 150, 0)],
        "test/red": [(250, 0, 0), (60, 120, 0), (0, 240, 0)],
    }
    for folder, colours in files.items():
        (tmp_path / "photos" / folder).mkdir(parents=True)
        for n, colour in enumerate(colours):
            Image.new("RGB", (8, 8), colour).save(tmp_path / "photos" / folder / f"{n}.png")
    (tmp_path / "photos/train/red/empty.png").touch()
    target = Target(str(tmp_path / "photos"), size=8)
    system = Colours(Config(target=target, cache_dir=str(tmp_path / "cache")))
    network = GraphNetwork(
        Graph((Layer("pool", "mean", ("input",), 3),), classes=2, input=Input(8, 8))
    )
    weights = {"weight": torch.tensor([[0.0, 1, 0], [1, 0, 0]]), "bias": torch.zeros(2)}
    network.head.load_state_dict(weights)
    line = Line(0, [], (), "seed", 0, 0, metrics={"fitness": 0.5})
    (tmp_path / "journal.jsonl").write_bytes(encode(line) + b"\n")

    tested = result(system.test(network) | network.cost())
    network.head.register_forward_hook(lambda *_: pytest.fail("the test set ran again"))
    winner = Finalist(Record(0, (), (), "seed", {"fitness": 0.5}), network)
    write_report(system, system, tmp_path, winner, tested)

    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "red 33.3% 1/3 2 green unmeasured 3" in page.text
    assert "empty.png" in page.text and "The search" in page.text
    assert page.values("alt") == ["2.png", "1.png"]
    assert abs(decoded(page.values("src")[0]) - (0, 240, 0)).max() < 8
