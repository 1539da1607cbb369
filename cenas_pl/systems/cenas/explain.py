"""For the report: how an evolved network differs from its source."""

from collections.abc import Sequence
from typing import Any

from ...models.graph import Graph
from .sources.loading import SourceModel
from .surgery.express import Source

PARENT_CLASSES = 3


def explain(
    model: SourceModel, source: Source, evolved: Graph, classes: Sequence[str]
) -> dict[str, Any]:
    shares, parents = source.mapping.topk(min(PARENT_CLASSES, len(model.classes)))
    return {
        "source": {
            "name": model.name,
            "licence": model.licences.get(model.name),
            "size": source.network.input.side,
        },
        "layers": _before_and_after(source.anatomy.graph, evolved),
        "built_from": {
            name: [[model.classes[parent], share] for parent, share in zip(*row, strict=True)]
            for name, *row in zip(classes, parents.tolist(), shares.tolist(), strict=True)
        },
    }


def _before_and_after(source: Graph, evolved: Graph) -> list[dict[str, Any]]:
    before, after = source.widths(), evolved.widths()
    sides = {name: round(area**0.5) for name, area in (source.areas() | evolved.areas()).items()}
    names = [layer.name for layer in source.layers]
    for previous, layer in zip(evolved.layers, evolved.layers[1:], strict=False):
        if layer.name not in before:
            names.insert(names.index(previous.name) + 1, layer.name)
    weighted = {layer.name for layer in (*source.layers, *evolved.layers) if layer.weighted}
    return [
        {"name": n, "before": before.get(n, 0), "after": after.get(n, 0), "side": sides[n]}
        for n in names
        if n in weighted
    ]
