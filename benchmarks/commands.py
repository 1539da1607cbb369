"""Each command and Python function at a small size and at ten times the usual.

Also `predict` beside ONNX Runtime's import, and beside the usual PyTorch loop on 12-megapixel
JPEGs. Commands are timed as whole processes, and functions in a process that is already warm.
The model is a small one, so that the time is the package's own more than the network's.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import cenas_pl
from cenas_pl.api import Format

from .reading import draw
from .timing import timed

SIZE = 32
SHAPE = (160, 120)
CONFIG = f"""
source: {{model: convnet_tiny, data: digits, epochs: 0.1}}
target: {{size: {SIZE}}}
search: {{evaluations: 4, population: 4}}
distill: {{teacher: null}}
finetune: {{epochs: 1, batch_size: 32, finalists: 1, baseline: false}}
wandb: {{mode: disabled}}
"""


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def cenas(*arguments: object) -> None:
    python("-c", "from cenas_pl.cli import main; main()", *arguments)


def seconds(work: Callable[[], object], repeats: int = 1) -> dict[str, float]:
    wall, cpu = np.median([timed(work) for _ in range(repeats)], axis=0)
    return {"wall": round(wall, 3), "cpu": round(cpu, 3)}


def every_job(scratch: Path, images: int, commands: bool) -> tuple[Path, dict[str, Any]]:
    """On `images` photos in ten classes, and a tenth as many for the added class.

    Training and evaluation start with an empty cache, and exports with the one that training left.
    """
    photos = draw(scratch / "photos", images, 10, SHAPE)
    few = draw(scratch / "few", max(1, images // 10), 1, SHAPE)
    config, run, cache = scratch / "config.yaml", scratch / "run", scratch / "cache"
    config.write_text(CONFIG)
    new = (scratch / str(number) for number in count()).__next__

    functions: dict[str, Callable[[], object]] = {
        "train": lambda: cenas_pl.train(photos, config=config, out=run, cache_dir=cache),
        "load": lambda: cenas_pl.load(run),
        "predict": lambda: cenas_pl.predict(run, photos),
        "evaluate": lambda: cenas_pl.evaluate(run, photos, cache_dir=new()),
        "add_class": lambda: cenas_pl.add_class(run, "new", few, out=new()),
    }
    lines: list[list[Any]] = [
        ["train", photos, "--config", config, "--out", new(), "--cache_dir", new()],
        ["predict", run, photos],
        ["evaluate", run, photos, "--cache_dir", new()],
        ["add-class", run, "new", few, "--out", new()],
    ]
    for format in get_args(Format):
        functions[f"export {format}"] = partial(cenas_pl.export, run, format, cache_dir=cache)
        lines.append([f"export --format {format}", run, "--cache_dir", cache])
    for job, *rest in lines if commands else []:
        functions[f"cenas {job}"] = partial(cenas, *job.split(), *rest)

    figures = {}
    for name, function in functions.items():
        figures[name] = seconds(function)
        print(f"{images:,} images, {name}: {figures[name]['wall']} s", flush=True)
    return run, figures


def start_up(run: Path, photo: Path) -> dict[str, Any]:
    figures = {
        "import onnxruntime": seconds(lambda: python("-c", "import onnxruntime"), 5),
        "cenas predict": seconds(lambda: cenas("predict", run, photo), 5),
        "cenas --help": seconds(lambda: cenas("--help"), 3),
        "cenas train --help": seconds(lambda: cenas("train", "--help"), 3),
    }
    ours, runtime = figures["cenas predict"], figures["import onnxruntime"]
    return figures | {"predict_beyond_import": {k: round(ours[k] - runtime[k], 3) for k in ours}}


def large_photos(run: Path, folder: Path) -> dict[str, Any]:
    """Imports are left out, which favours the PyTorch loop."""
    steps = [transforms.Resize(SIZE), transforms.CenterCrop(SIZE), transforms.ToTensor()]
    cores = len(os.sched_getaffinity(0))
    photos = datasets.ImageFolder(folder, transforms.Compose(steps))

    @torch.inference_mode()
    def loop() -> None:
        model = cenas_pl.load(run)
        for images, _ in DataLoader(photos, batch_size=4, num_workers=cores):
            model(images).softmax(1).max(1)

    ours, peer = seconds(lambda: cenas_pl.predict(run, folder), 3), seconds(loop, 3)
    speedup = {key: round(peer[key] / ours[key], 2) for key in ours}
    return {"photos": len(photos), "predict": ours, "pytorch_loop": peer, "speedup": speedup}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--large", type=Path, help="12-megapixel JPEGs in subfolders; else drawn")
    parser.add_argument("--large-count", type=int, default=16)
    parser.add_argument("--no-commands", action="store_true", help="time only the functions")
    options = parser.parse_args()
    scratch = Path(tempfile.mkdtemp())
    try:
        run, _ = every_job(scratch / "warm-up", 30, commands=False)
        result = {}
        for images in options.images:
            _, result[str(images)] = every_job(
                scratch / str(images), images, not options.no_commands
            )
        result["start_up"] = start_up(run, next((scratch / "warm-up").glob("few/*/*.jpg")))
        large = options.large or draw(scratch / "large", options.large_count, 1, (4000, 3000))
        result["large_photos"] = large_photos(run, large)
    finally:
        shutil.rmtree(scratch)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
