"""For the report: how an evolved network differs from its source."""

from collections.abc import Sequence
from typing import Any

from evolution.genomes.expansion import Genome
from evolution.space import Record

from ...models.graph import Graph
from .sources.loading import SourceModel
from .space import ExpansionSpace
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
            if source.trained
        },
    }


def candidates(
    records: Sequence[Record[Genome]], winner: Record[Genome], space: ExpansionSpace
) -> dict[str, Any]:
    """Every candidate that was trained, and the winner's line of descent."""

    def row(record: Record[Genome]) -> dict[str, Any]:
        genome = record.genome
        graph = space.constraint.costs[genome.source].graph(genome)
        return {
            "id": record.id,
            "parent": next(iter(record.parents), None),
            "operator": record.operator,
            "source": genome.source,
            "input": f"{graph.input}{' grey' * (graph.input.colours == 1)}",
            "layers": sum(layer.weighted for layer in graph.layers),
            "recipe": vars(genome.recipe) if genome.recipe else {},
            "trained": record.trained,
            "metrics": record.metrics,
        }

    descent = [record.id for record in lineage(records, winner)]
    return {"candidates": [row(record) for record in records], "lineage": descent}


def lineage(records: Sequence[Record[Genome]], last: Record[Genome]) -> list[Record[Genome]]:
    """Its line of first parents, from the seed on. `records` is the whole journal."""
    line = [last]
    while line[0].parents:
        line.insert(0, records[line[0].parents[0]])
    return line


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
