"""The README's commands work, and the manual's links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
BRIEFLY = (
    "--finetune.epochs 0.05 --finetune.min_steps 0 --finetune.finalists 1 "
    "--search.population 2 --search.evaluations 3 --expansion.images 40 --distill.views 10 "
    "--target.size 32 --target.per_class 4 --expansion.sizes [32]"
)


def test_the_commands(cenas, photos, offline_timm, tmp_path, monkeypatch):
    """In order, in a folder with the files that they name, and with far less training."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos, "photos")
    shutil.copytree(photos / "one", "more-photos")
    shutil.copytree(ROOT / "configs", "configs")
    Path("data").mkdir()
    for seed, name in enumerate(["cifar10", "stl10"]):
        x = np.random.default_rng(seed).integers(256, size=(60, 32, 32, 3), dtype=np.uint8)
        y = np.arange(30) % 3
        np.savez(f"data/{name}", x_train=x[:30], y_train=y, x_test=x[30:], y_test=y)

    lines = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL))
    commands = re.findall(r"cenas (.*)", lines.replace("python train.py", "cenas train"))
    assert len(commands) == 4
    for command in commands:
        if command.startswith("train"):
            command += f" {BRIEFLY}" + " --source.epochs 0.02" * ("photos" not in command)
        ended = cenas(*shlex.split(command))
        assert ended.status == 0, ended.err
        if command.startswith("predict"):
            assert len(ended.out.splitlines()) == 1 + 30
        else:
            assert Path(ended.out.strip(), "model.onnx").exists()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
