import random
from pathlib import Path

import numpy as np
import pytest
import yaml

from cenas_pl.config.parser import bundled_names, make_config, parse_config
from cenas_pl.errors import UserError
from cenas_pl.running.folder import identity

CLEAN = """\
name: café
seed: 3
budget:
  macs: 5000000.0
finetune:
  learning_rate: 0.0001
  flip: false
"""


@pytest.fixture
def parse(tmp_path):
    def parse(content, *options):
        path = tmp_path / "mine.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return parse_config(["--config", str(path), *options])

    return parse


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("5000000.0", "5M"),
        CLEAN.replace("5000000.0", "0.005G"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("  ", "\t"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("  ", "\xa0\xa0"),
        CLEAN.replace("5000000.0", "5e6").replace("0.0001", "1e-4"),
        CLEAN.replace("5000000.0", "5_000_000").replace("3", "3.0").replace("false", "No"),
        CLEAN.replace("3", '"3"'),
        CLEAN.replace("budget:\n  macs", "budget.macs"),
        f"---\n# mine\n{CLEAN}wandb:\n...\n",
    ],
)
def test_yaml_as_people_save_it(parse, content):
    config = parse(content)
    assert (config.name, config.seed, config.budget.macs) == ("café", 3, 5e6)
    assert (config.finetune.learning_rate, config.finetune.flip) == (1e-4, False)


def test_the_schema_decides_what_is_text(parse):
    config = parse(
        "name: 2024\nout: 'None'\nsource: {classes: [no, 01, 1.10]}", "--target.test=007"
    )
    assert (config.name, config.out, config.target.test) == ("2024", "None", "007")
    assert config.source.classes == ["no", "01", "1.10"]


BOMB = "trainer:\n  a0: &a0 [x, x]\n" + "".join(
    f"  a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("words", "content"),
    [
        ("line 2: seed is given twice", "seed: 1\nseed: 2"),
        ("budget.macs is given twice", "budget.macs: 1\nbudget: {macs: 2}"),
        ("did you mean finetune.epochs", "finetune: {epoch: 1}"),
        ("did you mean budget.macs", "macs: 1"),
        ("__include__", "config: demo"),
        ("budget is a section", "budget: 5e6"),
        ("seed must be a whole number, not '1.5'", "seed: 1.5"),
        ("must be a number", "minutes: 1,5"),
        ("minutes must be at least", "minutes: nan"),
        ("adamw or muon or rmsprop", "source: {optimizer: sgd}"),
        ("search.population must be at least 1", "search: {population: 0}"),
        ("is empty", "# nothing yet\n"),
        ("space after the colon", "seed:1"),
        ("both tabs and spaces", "budget:\n\tmacs: 1\n  params: 2"),
        ("line 1: not valid YAML", 'out: "C:\\Users"'),
        ("tags", "seed: !!python/object/apply:os.getpid []"),
        ("UTF-8", "name: café".encode("cp1252")),
        ("save it as UTF-8", CLEAN.encode("utf-16")),
        (r"mean finetune.epochs\?", "epochs: 1"),
        ("mean finetune.learning_rate", "learning-rate: 1"),
        (r"mean out\?", "output: here"),
        ("must be a number", "minutes: 5m"),
        ("no config file", "__include__: mine.yaml"),
        pytest.param("values", BOMB, id="aliases"),
        pytest.param("levels", "trainer: &a {x: *a}", id="cycle"),
        pytest.param("YAML", "[" * 1000, id="deep"),
        pytest.param("larger", "#" * 300_000, id="large"),
    ],
)
def test_bad_files_name_the_cause(parse, words, content):
    with pytest.raises(UserError, match=words):
        parse(content)


def test_includes(parse, tmp_path):
    (tmp_path / "base.yaml").write_text(
        "__include__: demo\nseed: 5\ntrainer: {devices: 2}\nsearch: {mutations: {a: 1}}"
    )
    mine = "__include__: [base.yaml]\ntrainer: {strategy: ddp}\nsearch: {mutations: {b: 2}}"
    config = parse(mine, "--trainer.gradient_clip_val=1e-3", "--search.mutations.my.op", "3")
    assert (config.name, config.seed) == ("demo", 5)
    assert config.trainer == {"devices": 2, "strategy": "ddp", "gradient_clip_val": 1e-3}
    assert config.search.mutations == {"b": 2, "my.op": 3}
    (tmp_path / "base.yaml").write_text("__include__: mine.yaml")
    with pytest.raises(UserError, match="circle"):
        parse(mine)


def test_options_win_in_any_order():
    first = parse_config(["[my] photos", "--seed", "4", "--budget.macs=5e6"])
    assert first == parse_config(["--budget.macs", "5e6", "--seed=4", "[my] photos"])
    assert (first.name, first.target.data, first.seed) == ("photos", "[my] photos", 4)
    assert parse_config(["--name", "mine", "--config", "demo"]).name == "mine"
    assert first == make_config(
        ["photos"],
        {"target": {"data": Path("[my] photos")}, "seed": np.int64(4), "budget.macs": 5_000_000},
    )


def test_a_file_with_no_source_builds_on_photos(parse):
    assert parse("seed: 4", "mine") == parse_config(["mine", "--seed=4"])
    assert parse("system: amoebanet", "mine").name == "run"


def test_what_a_sweep_agent_passes(parse):
    config = parse(
        "minutes: 5\nout: here",
        *("--minutes=None", "--out=None", "--search.generations=3.0", "--source.model=['a', 'b']"),
        *("--finetune={'epochs': 2, 'flip': False}", '--trainer={"devices": [0], "x": "1"}'),
    )
    assert (config.minutes, config.out, config.source.model) == (None, None, ["a", "b"])
    assert repr(config.search.generations) == "3" and config.trainer == {"devices": [0], "x": "1"}
    assert (config.finetune.epochs, config.finetune.flip) == (2, False)


@pytest.mark.parametrize(
    "arguments",
    [["--seed"], ["--seed", "--name=x"], ["a", "b"], ["a.yaml"], ["--see=1"], ["--name=\udcff"]],
)
def test_bad_arguments(arguments):
    with pytest.raises(UserError):
        parse_config(arguments)


@pytest.mark.parametrize("name", bundled_names())
def test_a_resolved_config_repeats(parse, name):
    config = parse_config(["--config", name])
    assert identity(parse(yaml.safe_dump(config.used()))) == identity(config)


def test_damaged_configs_give_a_config_or_one_line(parse):
    rng, refused = random.Random(0), 0
    whole = (CLEAN + "trainer: {devices: [0]}\nsource: &s {model: [a, b]}\n").encode()
    for _ in range(300):
        content, at = bytearray(whole), rng.randrange(len(whole))
        content[at : at + rng.randrange(4)] = rng.choices(b"\0\t\n :-[]{}&*!?'\"\\%9e.\xff", k=2)
        try:
            parse(content)
        except UserError as error:
            refused += 1
            assert "\n" not in str(error)
    assert 150 < refused < 300
