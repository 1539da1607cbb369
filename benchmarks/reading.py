"""Reading large JPEGs, beside torchvision's ImageFolder."""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from datamodules.images.input import Input
from datamodules.images.splits import labelled

from .timing import timed


def draw(folder: Path, count: int, classes: int, shape: tuple[int, int]) -> Path:
    """JPEGs with enough grain to be as large as a phone's: 3.5 MB at 12 megapixels."""
    random = np.random.default_rng(0)
    grain = random.integers(14, size=(shape[1], shape[0], 1), dtype=np.uint8)
    for number in range(count):
        colours = Image.fromarray(random.integers(240, size=(6, 8, 3), dtype=np.uint8))
        scene = np.asarray(colours.resize(shape, Image.Resampling.BILINEAR))
        path = folder / str(number % classes) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene + grain).save(path, quality=92)
    return folder


def photos(folder: Path, size: int, scratch: Path, repeats: int = 3) -> dict[str, float]:
    steps = [transforms.Resize(size), transforms.CenterCrop(size), transforms.PILToTensor()]
    peer = datasets.ImageFolder(folder, transforms.Compose(steps))
    cores = len(os.sched_getaffinity(0))
    images: dict[str, torch.Tensor] = {}

    def ours() -> None:
        cache = Path(tempfile.mkdtemp(dir=scratch))
        read, _, _ = labelled(folder, input=Input(size, size), data_dir=scratch, cache_dir=cache)
        images["ours"], _ = read.take(torch.arange(len(read)))

    def theirs() -> None:
        images["theirs"] = torch.cat([x for x, _ in DataLoader(peer, num_workers=cores)])

    runs = np.array([[timed(ours), timed(theirs)] for _ in range(repeats)])
    (wall, cpu), (peer_wall, peer_cpu) = np.median(runs, axis=0)
    assert images["ours"].shape == images["theirs"].shape, "Give a folder without splits."
    return {
        "photos": len(peer),
        "mean_megabytes": statistics.mean(Path(p).stat().st_size for p, _ in peer.samples) / 1e6,
        "cores": cores,
        "ms_per_photo": 1000 * wall / len(peer),
        "image_folder_ms_per_photo": 1000 * peer_wall / len(peer),
        "speedup": peer_wall / wall,
        "cpu_speedup": peer_cpu / cpu,
        "mean_pixel_difference": (images["ours"].float() - images["theirs"]).abs().mean().item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="a folder per class; default: drawn")
    parser.add_argument("--images", type=int, default=24, help="how many to draw")
    parser.add_argument("--size", type=int, default=192)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folder = options.folder or draw(scratch / "in", options.images, 2, (4032, 3024))
        result = photos(folder, options.size, scratch)
    print(json.dumps({key: round(value, 2) for key, value in result.items()}))


if __name__ == "__main__":
    main()
