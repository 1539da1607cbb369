"""A child's first weights, solved from its trained parent."""

import msgspec
import safetensors.torch
import torch
from torch import Tensor

from ....models.graph import INPUT, Graph, GraphNetwork, Unit
from ....training.checkpoints import to_bytes
from .anatomy import ADDED
from .express import Reference, centred, channel_tensors, in_colours, regress, reread, sample_rows

HEADER = "/header"


def packed(network: GraphNetwork, source: str) -> bytes:
    """Its weights together with its graph, and the name of the source that it was cut from."""
    header = bytearray(msgspec.json.encode((source, network.architecture)))
    return to_bytes(network.state_dict() | {HEADER: torch.frombuffer(header, dtype=torch.uint8)})


def unpacked(content: bytes, source: str) -> GraphNetwork | None:
    """None if it was cut from another source."""
    tensors = safetensors.torch.load(content)
    origin, graph = msgspec.json.decode(tensors.pop(HEADER).numpy().data, type=tuple[str, Graph])
    if origin != source:
        return None
    network = GraphNetwork(graph)
    network.load_state_dict(tensors)
    return network.eval()


@torch.no_grad()
def transplant(parent: GraphNetwork, child: GraphNetwork, images: Tensor) -> None:
    """Overwrite the child's filters with the parent's, wherever both have them.

    Both must be cut from the same sorted source. Each convolution regresses what it read in the
    parent on what reaches it now, and the head regresses the parent's logits.
    """
    reference = Reference(parent, images)
    outputs = {INPUT: child.normalise(in_colours(reference.images, child))}
    for layer in child.architecture.layers:
        unit, inputs = child.units[layer.name], [outputs[name] for name in layer.inputs]
        assert isinstance(unit, Unit)
        if (old := _counterpart(parent, unit)) is not None:
            weights = channel_tensors(old)
            if layer.op == "conv":
                ours, theirs = sample_rows(inputs[0]), reference.rows[old.layer.inputs[0]]
                prior = torch.eye(ours.shape[1], theirs.shape[1], device=ours.device)
                weights = reread(weights, *regress(ours, theirs, prior))
            for name, tensor in channel_tensors(unit).items():
                count = min(len(tensor), len(weights[name]))
                tensor[:count] = centred(weights[name][:count], tensor.shape)
        outputs[layer.name] = unit(inputs)
        for name in child.last_reads[layer.name]:
            del outputs[name]

    features = outputs[child.architecture.layers[-1].name].flatten(1)
    logits = parent(in_colours(reference.images, parent))
    weight, bias = regress(features, logits, features.new_zeros(features.shape[1], logits.shape[1]))
    child.head.load_state_dict({"weight": weight.T, "bias": bias})


def _counterpart(parent: GraphNetwork, unit: Unit) -> Unit | None:
    """Added layers are numbered in order, so a namesake may lie elsewhere in the network."""
    layer = unit.layer
    if layer.name not in parent.units:
        return None
    old = parent.units[layer.name]
    assert isinstance(old, Unit)
    return None if layer.name.startswith(ADDED) and old.layer.inputs != layer.inputs else old
