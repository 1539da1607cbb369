from itertools import count

import numpy as np
import pytest
from PIL import Image

from datamodules.classification import ImageDataModule


@pytest.fixture
def save(tmp_path):
    """Writes a different 8 px image, losslessly, at each path below `tmp_path`."""
    seeds = count()

    def save(*names):
        for name in names:
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng(next(seeds)).integers(256, size=(8, 8, 3), dtype="u1")
            Image.fromarray(pixels).save(path, "PNG")

    return save


@pytest.fixture
def folders(tmp_path):
    return {"data_dir": tmp_path / ".data", "cache_dir": tmp_path / ".cache"}


@pytest.fixture
def load(folders):
    def load(data, **options):
        module = ImageDataModule(str(data), **{"size": 8, **folders, **options})
        module.setup()
        return module

    return load
