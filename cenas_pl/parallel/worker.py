"""What runs on a Ray worker, and the parcels in which its work arrives."""

import io
import os
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

import ray
import torch
from ray import ObjectRef, cloudpickle

from datamodules.images.images import Images
from evolution.space import Candidate, Evaluation, Space

from ..training.devices import TrainerOptions, one_device
from ..training.learner import fit_remote
from ..training.task import Update

Parcel = tuple[bytes, list[ObjectRef]]
"""A pickle, and the sets of images that it refers to."""


def pack(value: object, stored: WeakKeyDictionary[Images, ObjectRef]) -> ObjectRef:
    """Put `value` in Ray's store, with each set of images apart, so that a node gets it once."""
    images: list[ObjectRef] = []

    class Packer(cloudpickle.CloudPickler):
        def persistent_id(self, part: object) -> int | None:
            if not isinstance(part, Images):
                return None
            if part not in stored:
                stored[part] = ray.put(part)
            if stored[part] not in images:
                images.append(stored[part])
            return images.index(stored[part])

    Packer(content := io.BytesIO()).dump(value)
    return ray.put((content.getvalue(), images))


def unpack(parcel: Parcel) -> Any:
    images = ray.get(parcel[1])

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, index: int) -> Images:
            return images[index]

    return Unpacker(io.BytesIO(parcel[0])).load()


@ray.remote
class Worker:
    """One thread, and at most one GPU. Results then do not depend on how many workers there are."""

    space: Space | None = None

    def start(self) -> None:
        torch.set_num_threads(1)
        if not ray.get_gpu_ids():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def evaluate(self, candidates: Sequence[Candidate], space: Parcel | None) -> list[Evaluation]:
        """`space` comes with the first call alone."""
        if space:
            self.space = unpack(space)
        assert self.space
        return self.space.evaluate(candidates)

    def fit(self, task: Parcel, trainer: TrainerOptions) -> Iterator[Update]:
        """Yields checkpoints as it goes, so that little is lost with this worker."""
        self.space = None
        job, progress = unpack(task)
        updates: SimpleQueue[Update | None] = SimpleQueue()
        with ThreadPoolExecutor(1) as thread:
            fitting = thread.submit(fit_remote, job, progress, one_device(trainer), updates.put)
            fitting.add_done_callback(lambda _: updates.put(None))
            while (item := updates.get()) is not None:
                yield item
        fitting.result()
