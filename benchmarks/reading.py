"""Speed and memory of reading images.

python -m benchmarks.reading photos [FOLDER]   beside torchvision's ImageFolder
python -m benchmarks.reading scale [--images N]   a streamed set, and one a tenth of its size
"""

import argparse
import json
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from datamodules.classification import ImageDataModule
from datamodules.splits import labelled


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Wall-clock seconds, and CPU seconds with those of worker processes."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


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
        read, _, _ = labelled(folder, size=size, data_dir=scratch, cache_dir=cache)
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


def scale(count: int, size: int, scratch: Path) -> dict[str, float]:
    def read_and_pass_over(folder: Path) -> None:
        data = ImageDataModule(folder, size=size, data_dir=scratch, cache_dir=scratch)
        data.setup()
        for _ in data.train_dataloader():
            pass

    def measure(images: int) -> tuple[float, float]:
        folder = draw(scratch / str(images), images, max(2, images // 100), (64, 48))
        return timed(lambda: read_and_pass_over(folder))

    imports = peak_gigabytes()
    (small_wall, small_cpu), (wall, cpu) = measure(count // 10), measure(count)
    return {
        "images": count,
        "seconds": wall,
        "cpu_seconds": cpu,
        "time_over_a_tenth": wall / small_wall,
        "cpu_over_a_tenth": cpu / small_cpu,
        "imports_gigabytes": imports,
        "peak_gigabytes": peak_gigabytes(),
    }


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=["photos", "scale"])
    parser.add_argument("folder", type=Path, nargs="?", help="a folder per class; default: drawn")
    parser.add_argument("--images", type=int, help="how many to draw")
    parser.add_argument("--size", type=int, default=192)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.job == "scale":
            result = scale(options.images or 100_000, options.size, scratch)
        else:
            folder = options.folder or draw(scratch / "in", options.images or 24, 2, (4032, 3024))
            result = photos(folder, options.size, scratch)
    print(json.dumps({key: round(value, 2) for key, value in result.items()}))


if __name__ == "__main__":
    main()
