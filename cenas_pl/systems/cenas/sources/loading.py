"""Source networks by name: built in, from timm, from an earlier run, or the user's own."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import nn

from datamodules.images.input import Input

from ....errors import UserError
from ....models.graph import INPUT, Graph, GraphNetwork, Layer
from ....models.saved import load, save_model
from ....training.checkpoints import to_bytes
from ..settings import SCRATCH, TIMM
from .builtin import BUILT_IN, keras_initialised, scratch
from .tracing import Colour, trace

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class SourceModel:
    """A source network as it was loaded, before it has seen the target."""

    name: str
    network: GraphNetwork
    classes: Sequence[str]
    licences: Mapping[str, str | None] = field(default_factory=dict)
    """Its own by its name, and for an earlier run those of all that it learned from."""


def open_trained(name: str) -> SourceModel:
    if name.startswith(TIMM):
        module = timm_model(name)
        facts = module.pretrained_cfg
        assert isinstance(facts, dict)
        network = trace(module, name, facts["input_size"][-1], facts["mean"], facts["std"])
        return SourceModel(name, network, _timm_classes(network), {name: facts.get("license")})
    if not Path(name).expanduser().is_dir():
        choices = ", ".join([*BUILT_IN, SCRATCH])
        raise UserError(f"unknown source.model {name!r}; use {choices}, timm/NAME or a run folder")
    model = load(Path(name).expanduser())
    if not isinstance(model.network, GraphNetwork):
        raise UserError(f"{name} cannot be a source: only runs of the system cenas can")
    return SourceModel(name, _renamed(model.network), model.classes, model.licences)


def _renamed(network: GraphNetwork) -> GraphNetwork:
    """A plain copy whose layers' names are free of those that a search gives its own."""
    graph = network.architecture
    names = {INPUT: INPUT} | {x.name: f"{x.op}{at}" for at, x in enumerate(graph.layers)}
    layers = tuple(
        replace(layer, name=names[layer.name], inputs=tuple(names[n] for n in layer.inputs))
        for layer in graph.layers
    )
    copy = GraphNetwork(Graph(layers, graph.classes, graph.input, graph.mean, graph.std)).eval()
    copy.head = network.head
    for ours, theirs in zip(copy.units.values(), network.units.values(), strict=True):
        ours.load_state_dict(theirs.state_dict())
    return copy


def padded_as_tflite(model: SourceModel) -> SourceModel:
    """With TFLite's padding on strided layers, which spares a microcontroller a copy of the map."""

    def padded(layer: Layer) -> Layer:
        even = layer.window == (2 * int(layer.padding != "same" and layer.padding) + 1,) * 2
        changes = even and layer.stride > 1 and layer.dilation == 1 and layer.op != "avg"
        return replace(layer, padding="same") if changes else layer

    graph = model.network.architecture
    network = GraphNetwork(replace(graph, layers=tuple(map(padded, graph.layers)))).eval()
    network.load_state_dict(model.network.state_dict())
    return replace(model, network=network)


def timm_model(name: str, **options: int) -> nn.Module:
    import timm
    from huggingface_hub import constants

    short = name.removeprefix(TIMM)
    if not timm.is_model(short):
        raise UserError(f"timm has no model {short!r}; see timm.list_models(pretrained=True)")
    silent, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        return timm.create_model(short, pretrained=True, **options).eval()  # type: ignore[arg-type]
    except Exception as error:
        raise UserError(f"could not get the weights of {name}: {_diagnosis(error)}") from error
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = silent


def _diagnosis(error: BaseException) -> str:
    """huggingface_hub gives one message for most failures, and keeps the reason as its cause."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        return f"the hub refused access ({status}); check HF_TOKEN, the model's terms and any proxy"
    if status == 429 or (status or 0) >= 500:
        return f"the hub is busy or down ({status}); try again later"
    if status is None and isinstance(cause := error.__cause__, Exception):
        if "LocalEntryNotFound" in type(error).__name__ and not hasattr(cause, "response"):
            return f"they are not cached, and the hub was not reached ({_first_line(cause)})"
        return _diagnosis(cause)
    return _first_line(error)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _timm_classes(network: GraphNetwork) -> list[str]:
    from timm.data import ImageNetInfo

    count = network.architecture.classes
    if count != 1000:
        return [str(number) for number in range(count)]
    info = ImageNetInfo()
    return [info.index_to_description(number).split(",")[0] for number in range(count)]


def adopt(
    module: nn.Module,
    cache_dir: Path,
    mean: Colour = IMAGENET_MEAN,
    std: Colour = IMAGENET_STD,
    size: int = 224,
) -> Path:
    """Save the user's classifier as a folder that `source.model` can name."""
    network = trace(module, type(module).__name__, size, mean, std)
    folder = cache_dir / "modules" / fingerprint(network)
    save_model(folder, network, [str(number) for number in range(network.architecture.classes)], {})
    return folder


def fingerprint(network: GraphNetwork) -> str:
    """Changes whenever the architecture or a weight does."""
    content = repr(network.architecture).encode() + to_bytes(network.state_dict())
    return hashlib.sha256(content).hexdigest()[:16]


def untrained(name: str, classes: Sequence[str], input: Input, seed: int) -> SourceModel:
    graph = (scratch if name == SCRATCH else BUILT_IN[name])(len(classes), input)
    if min(graph.areas().values()) < 1:
        raise UserError(f"{input} is too small for {name}; raise target.size")
    torch.manual_seed(seed)
    network = GraphNetwork(graph)
    return SourceModel(name, keras_initialised(network) if name == "cifarnet" else network, classes)
