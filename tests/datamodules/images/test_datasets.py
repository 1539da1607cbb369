"""Datasets and DataModules come back as the pixels and classes that they hold."""

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, SubsetRandomSampler, TensorDataset
from torchvision import transforms

from datamodules import DataError
from datamodules.images.datasets import save_dataset
from datamodules.images.sources import open_data

PIXELS = np.random.default_rng(0).integers(0, 256, (7, 6, 5, 3), np.uint8)
LABELS = [1, 0, 1, 1, 0, 0, 1]
NORMALISED = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.25])]
)


class Pictures(Dataset):
    classes = ("zebra", "ant")

    def __init__(self, transform=Image.fromarray):
        self.transform = transform

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):
        return self.transform(PIXELS[index]), LABELS[index]


def saved(data, folder):
    return open_data(save_dataset(data, folder), folder, folder)


@pytest.mark.parametrize(
    "transform",
    [
        Image.fromarray,
        np.array,
        lambda x: x / 255,
        lambda x: x.astype(np.float32),
        lambda x: torch.tensor(x).permute(2, 0, 1),
        transforms.ToTensor(),
        NORMALISED,
    ],
)
def test_every_form_of_an_image_gives_the_same_file(transform, tmp_path):
    catalogue = saved(Subset(Pictures(transform), range(7)), tmp_path)
    assert catalogue.classes == ["zebra", "ant"] and catalogue.train.labels.tolist() == LABELS
    assert np.array_equal(catalogue.train.images, PIXELS)
    save_dataset(Pictures(), tmp_path)
    assert len(list((tmp_path / "datasets").iterdir())) == 1


@pytest.mark.parametrize(
    "data, words",
    [
        (Pictures(lambda x: NORMALISED(x) + 0), "normalised"),
        (TensorDataset(torch.rand(4, 64), torch.zeros(4, 3)), "shape"),
        (TensorDataset(torch.rand(4, 8, 8), torch.zeros(4, 3)), "label"),
        (TensorDataset(torch.rand(4, 8, 8)), "label"),
        (Subset(Pictures(), []), "empty"),
        (3, "int"),
    ],
)
def test_what_is_no_labelled_image_is_refused(data, words, tmp_path):
    with pytest.raises(DataError, match=words):
        save_dataset(data, tmp_path)
    assert not list((tmp_path / "datasets").iterdir())


def test_images_of_several_sizes_become_files(tmp_path):
    catalogue = saved(Pictures(lambda x: x[: 5 + x[0, 0, 0] % 2]), tmp_path)
    names = [catalogue.classes[label] for label in catalogue.train.labels]
    assert names == [Pictures.classes[label] for label in LABELS]
    for path, pixels in zip(catalogue.train.images, PIXELS, strict=True):
        assert np.array_equal(Image.open(path), pixels[: 5 + pixels[0, 0, 0] % 2])


def test_a_datamodules_loaders_are_the_splits_whatever_they_shuffle_or_drop(tmp_path):
    class Module(LightningDataModule):
        def setup(self, stage):
            self.data = Pictures(NORMALISED)

        def train_dataloader(self):
            return DataLoader(Subset(self.data, range(3)), 2, shuffle=True, drop_last=True)

        def val_dataloader(self):
            return DataLoader(self.data, 8, sampler=SubsetRandomSampler([4, 3]))

        def test_dataloader(self):
            return [DataLoader(Subset(self.data, [index])) for index in (5, 6)]

    catalogue = saved(Module(), tmp_path)
    splits = catalogue.train, catalogue.val, catalogue.test
    assert list(map(len, splits)) == [3, 2, 2] and catalogue.classes == ["zebra", "ant"]
    assert np.array_equal(np.concatenate([split.images for split in splits]), PIXELS)
    assert np.concatenate([split.labels for split in splits]).tolist() == LABELS
