"""A run folder belongs to one config, one set of data and one process at a time."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from cenas_pl import UserError
from cenas_pl.config import Config
from cenas_pl.config.schema import Target
from cenas_pl.pipeline import stages
from cenas_pl.running import state as resume_state
from cenas_pl.running.folder import claimed, folder_of


def state(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


@pytest.fixture
def config(tmp_path):
    return Config(out=str(tmp_path / "run"))


def test_two_runs_cannot_share_a_folder(config):
    with claimed(config, "data"):  # noqa: SIM117
        with pytest.raises(UserError, match="another run is using"), claimed(config, "data"):
            pass
    with claimed(config, "data") as folder:
        assert (folder / "config.yaml").exists()


@pytest.mark.parametrize("left", [[], [".lock"], [".identity"], [".config.yaml.partial"]])
def test_a_half_made_folder_is_taken_over(config, left):
    folder_of(config).mkdir()
    for name in left:
        (folder_of(config) / name).write_text("torn")
    with claimed(config, "data") as folder:
        assert {path.name for path in folder.iterdir()} == {".lock", ".identity", "config.yaml"}


def test_a_folder_of_other_files_is_left_alone(config):
    folder_of(config).mkdir()
    (folder_of(config) / "thesis.tex").touch()
    with pytest.raises(UserError, match="other files"), claimed(config, "data"):
        pass
    assert [path.name for path in folder_of(config).iterdir()] == ["thesis.tex"]


def test_where_a_run_is_logged_or_spread_is_not_part_of_it():
    config = Config()
    before = folder_of(config)
    config.wandb.mode, config.ray.address, config.cache_dir = "offline", "local", "elsewhere"
    assert folder_of(config) == before != folder_of(Config(seed=1))


def test_the_default_folder_goes_by_the_data_and_not_by_its_spelling():
    def folder(path, fingerprint):
        return folder_of(Config(target=Target(data=path)), fingerprint)

    assert folder("photos", "a") == folder("./photos/", "a") != folder("photos", "one more image")


def test_trials_with_one_config_get_their_own_folders(config, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    for trial in ("a", "b"):
        monkeypatch.setenv("WANDB_RUN_ID", trial)
        assert folder_of(config) == Path(config.out, trial)
        assert folder_of(Config()) == Path("runs/run-sweep", trial)


def test_a_finished_run_is_left_untouched(cenas, photos, tiny_config, run):
    before, command = state(run), ["train", photos, "--config", tiny_config, "--out", run]
    ended = cenas(*command)
    assert ended.status == 0 and "finished" in ended.err
    ended = cenas(*command, "--seed=1")
    assert ended.status == 2 and "another config" in ended.err
    assert state(run) == before


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory, photos, tiny_config):
    """The command and folder of a run that was stopped after its search."""
    import cenas_pl

    def interrupt(*_):
        raise KeyboardInterrupt

    root = tmp_path_factory.mktemp("unfinished")
    mine = shutil.copytree(photos, root / "photos")
    keys = {"source.epochs": 0, "target.size": 8, "finetune.epochs": 1, "cache_dir": root}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages, "finetune", interrupt)
        cenas_pl.train(mine, config=tiny_config, out=root / "run", **keys)
    options = [f"--{key}={value}" for key, value in keys.items()]
    return ["train", mine, "--config", tiny_config, *options], root / "run"


@pytest.fixture
def resume(unfinished, cenas, tmp_path):
    """Resumes a copy in `tmp_path`, which must be refused. Returns the line that says why."""
    shutil.copytree(unfinished[1], tmp_path, dirs_exist_ok=True)

    def resume():
        ended = cenas(*unfinished[0], "--out", tmp_path)
        assert ended.status == 2 and "Traceback" not in ended.err
        assert ended.err.splitlines()[-1].startswith("cenas: ")
        return ended.err.splitlines()[-1]

    return resume


def test_changed_data_is_noticed(unfinished, resume, write_digits):
    folder = unfinished[0][1] / "one"
    image = (folder / "000.png").read_bytes()
    try:
        write_digits(folder, 7, stop=1)
        assert "other data" in resume()
    finally:
        (folder / "000.png").write_bytes(image)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["checkpoints/baseline-*", "journal.jsonl", resume_state.FILE])
def test_a_pickle_in_the_folder_is_one_line_and_is_not_run(resume, tmp_path, name):
    [path] = tmp_path.glob(name)
    path.write_bytes(pickle.dumps(Trap(tmp_path / "sprung")) + b"\n")
    assert path.name in resume()
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"network/extra": torch.zeros(1)},
        {"progress/at": torch.tensor([-5, 0])},
        {"0/exp_avg": torch.zeros(1)},
        {"9999/step": torch.zeros(())},
    ],
)
def test_another_networks_checkpoint_is_one_line(resume, tmp_path, change):
    [path] = tmp_path.glob("checkpoints/baseline-*")
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()) | change))
    assert "delete it" in resume()


def test_another_searchs_journal_is_one_line(resume, tmp_path):
    journal = tmp_path / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"seed":', '"seed":1'))
    assert "does not match" in resume()


def test_links_and_pipes_in_the_folder_are_not_followed(resume, tmp_path, tmp_path_factory):
    journal, precious = tmp_path / "journal.jsonl", tmp_path_factory.mktemp("home") / "precious"
    precious.write_text("no newline")
    journal.unlink()
    journal.symlink_to(precious)
    assert "link" in resume() and precious.read_text() == "no newline"
    journal.unlink()
    os.mkfifo(journal)
    assert "special file" in resume()
