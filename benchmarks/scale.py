"""A whole `cenas train` on many drawn images, and on a tenth of them in as many classes."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from .timing import timed_python

SIDE = 64
ONE_PASS = ["--finetune.epochs=1", "--finetune.min_steps=0", "--distill.teacher=null"]
"""A large set has no teacher, so the small one gets none either."""


def draw(folder: Path, count: int, classes: int) -> Path:
    """Each class is a blur of sixteen colours, which every image of it disturbs."""
    random = np.random.default_rng(0)
    patterns = random.integers(160, size=(classes, 4, 4, 3), dtype=np.uint8)
    for number in range(count):
        colours = patterns[number % classes] + random.integers(96, size=(4, 4, 3), dtype=np.uint8)
        path = folder / str(number % classes) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(colours).resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(path)
    return folder


def train(count: int, classes: int, overrides: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        photos, out = draw(Path(scratch, "photos"), count, classes), Path(scratch, "run")
        options = [f"--out={out}", f"--cache_dir={scratch}/cache", "--wandb.mode=disabled"]
        took = timed_python(
            "train.py", photos, "--budget.macs=5e6", *options, *ONE_PASS, *overrides
        )
        accuracy = json.loads((out / "result.json").read_bytes())["model"]["test_accuracy"]
    return {"images": count, **took, "accuracy": accuracy}


def main() -> None:
    epilog = "Other options are config keys, as for `cenas train`."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, allow_abbrev=False)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--classes", type=int, default=1000)
    options, overrides = parser.parse_known_args()
    small, large = (train(options.images // n, options.classes, overrides) for n in (10, 1))
    ratios = {f"{name}_ratio": large[name] / small[name] for name in ("seconds", "cpu_seconds")}
    print(json.dumps({"small": small, "large": large, **ratios}))


if __name__ == "__main__":
    main()
