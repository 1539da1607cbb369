"""Labelled images as a Lightning DataModule."""

from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from .images.splits import ImageSplits


class ImageDataModule(ImageSplits, LightningDataModule):
    def __init__(self, data: str | Path, *, batch_size: int = 128, **options: Any) -> None:
        LightningDataModule.__init__(self)
        ImageSplits.__init__(self, data, **options)
        self.batch_size = batch_size

    def train_dataloader(self) -> DataLoader:
        return self.train.loader(
            self.batch_size,
            shuffle=True,
            # Batch norm cannot train on a last batch of one image.
            drop_last=len(self.train) % self.batch_size == 1,
            generator=torch.Generator().manual_seed(self.seed),
        )

    def test_dataloader(self) -> DataLoader:
        return self.test.loader(self.batch_size)
