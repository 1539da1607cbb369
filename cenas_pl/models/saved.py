"""A saved model: model.json and model.safetensors. Loading one runs none of its author's code."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from datamodules.disk import each_path, expanded
from datamodules.images.input import Input
from datamodules.images.reader import read_image

from ..errors import UserError
from ..files import MAX_MODEL_BYTES, blaming, reading, write_atomically, write_json
from .base import ImageNetwork, Network
from .card import FORMAT, Card, read_card
from .familiarity import Familiarity
from .graph import Graph
from .kinds import kind_of, network_type_of

MAX_MODULES = 20_000
MAX_VALUES = 2**28
"""Of all the outputs of a network's layers for one image, and of its unsaved buffers."""


class Model(nn.Module):
    """A trained `network`, which knows the names of its outputs and what its inputs need."""

    def __init__(self, network: Network, card: Card, folder: Path) -> None:
        super().__init__()
        self.network, self.folder = network, folder
        self.classes, self.preprocessing = card.classes, card.preprocessing
        self.licences, self.budget = card.licences, card.budget
        saved = card.familiarity
        self.familiarity = Familiarity.restored(saved, self.classifier()) if saved else None

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.network(*inputs, **options)

    def classifier(self) -> ImageNetwork:
        """The network, for the jobs that only an image classifier can do."""
        if not isinstance(self.network, ImageNetwork):
            raise UserError(
                f"{self.folder} holds a {type(self.network).__name__}, and this works only for "
                "classifiers of one set of images; use it from Python with cenas_pl.load"
            )
        return self.network

    def read(self, paths: str | PathLike[str] | Iterable[str | PathLike[str]]) -> Tensor:
        """Image files as a batch: floats in 0..1, [count, colours, height, width]."""
        input = self.classifier().input
        pixels = np.stack([read_image(path, input) for path in each_path(paths)])
        return torch.from_numpy(pixels).permute(0, 3, 1, 2).to(self.network.device) / 255


def preprocessing_for(input: Input) -> dict[str, Any]:
    """What model.json tells a reader of the images that a model takes."""
    return {"resize": input.rule, "size": input.side, **asdict(input)}


def save_model(
    folder: Path,
    network: Network,
    classes: Sequence[str],
    preprocessing: dict[str, Any],
    licences: Mapping[str, str | None] | None = None,
    budget: Mapping[str, float] | None = None,
    familiarity: Familiarity | None = None,
) -> None:
    plain = torch.contiguous_format
    weights = safetensors.torch.save(
        {k: v.to("cpu", memory_format=plain, copy=True) for k, v in network.state_dict().items()}
    )
    if isinstance(network, ImageNetwork):
        preprocessing = preprocessing | preprocessing_for(network.input)
    checksum = hashlib.sha256(weights).hexdigest()
    write_atomically(folder / "model.safetensors", weights)
    kind, architecture = kind_of(type(network)), network.architecture
    facts = {**(licences or {})}, {**(budget or {})}, familiarity.saved() if familiarity else None
    card = Card(FORMAT, kind, [*classes], preprocessing, checksum, architecture, *facts)
    write_json(folder / "model.json", card)


def load(run: str | PathLike[str]) -> Model:
    folder = expanded(run)
    card = read_card(folder)
    network_type = network_type_of(card.network)
    with reading(folder / "model.safetensors", MAX_MODEL_BYTES) as content:
        if hashlib.sha256(content).hexdigest() != card.weights_sha256:
            raise ValueError("its checksum is not the one in model.json")
        weights = safetensors.torch.load(content)
    with blaming(folder / "model.json"), torch.random.fork_rng(devices=[]):
        architecture: Any = msgspec.convert(card.architecture, network_type.architecture_type)
        _check(_skeleton(network_type, architecture), weights)
        network = network_type(architecture).eval()
        network.load_state_dict(weights)
        if isinstance(network, ImageNetwork):
            with torch.no_grad():
                if network(network.example()).shape != (1, len(card.classes)):
                    raise ValueError("it needs one class name for each output")
        return Model(network, card, folder).eval()


def _skeleton(network_type: type[Network], architecture: Any) -> Network:
    """The network with shapes but no memory."""
    count = itertools.count(1)

    def on_module(*_: object) -> None:
        if next(count) > MAX_MODULES:
            raise ValueError(f"more than {MAX_MODULES:,} modules")

    with register_module_module_registration_hook(on_module), torch.device("meta"):
        return network_type(architecture).eval()


def _check(skeleton: Network, weights: dict[str, Tensor]) -> None:
    """Refuse an architecture that needs other weights than the file has, or too much memory."""
    expected = {name: tensor.shape for name, tensor in skeleton.state_dict().items()}
    if expected != {name: tensor.shape for name, tensor in weights.items()}:
        raise ValueError("its architecture does not fit model.safetensors")
    values = sum(buffer.numel() for buffer in skeleton.buffers())
    if isinstance(skeleton, ImageNetwork):
        values += _activations(skeleton)
    if values > MAX_VALUES:
        raise ValueError(f"one input would need more than {MAX_VALUES * 4 // 2**20} MB")


def _activations(skeleton: ImageNetwork) -> int:
    # A pass on the meta device costs seconds of imports, which a graph's arithmetic saves.
    if isinstance(graph := skeleton.architecture, Graph):
        widths = graph.widths()
        return sum(abs(widths[name]) * area for name, area in graph.areas().items())
    sizes: list[int] = []
    for module in skeleton.modules():
        if isinstance(module, nn.Conv2d):
            module.register_forward_hook(lambda _, __, output: sizes.append(output.numel()))
    skeleton(skeleton.example().to("meta"))
    return sum(sizes)
