"""Under a budget for a microcontroller, the model that is tested is the int8 file."""

from pathlib import Path
from typing import Any

from ..deploy.export_data import ExportData
from ..deploy.export_int8 import draft_int8
from ..deploy.exporting import FILES
from ..deploy.micro.flatbuffer import to_tflite
from ..deploy.micro.footprint import footprint
from ..deploy.micro.litert import tflite_logits
from ..deploy.micro.quantising import quantise
from ..deploy.micro.storing import save_quantised
from ..deploy.outputs import outputs
from ..errors import UserError
from ..files import write_atomically
from ..models.graph import GraphNetwork
from ..models.saved import load
from ..systems.images import ImageTask
from ..training.devices import one_device

QUANTISING_EXAMPLES = 30_000
"""Quantising takes about as long as testing on this many."""


def deliver_int8(
    folder: Path, network: GraphNetwork, task: ImageTask, in_float: dict[str, Any]
) -> dict[str, Any]:
    """Quantise the model that is saved in `folder`, write model.tflite, and return its figures."""
    config, train, test = task.config, task.data.train, task.data.test.resized(network.input)
    quantised = quantise(network, train, one_device(config.trainer), config.seed)
    save_quantised(folder, quantised)
    file, data, refusals = to_tflite(quantised), ExportData(test, train, []), []
    try:
        path, wanted = folder / FILES["tflite"], outputs(network, test)
        draft = draft_int8(load(folder), "tflite", path, data, wanted)
    except UserError as refusal:
        refusals.append(f"There is no model.tflite: {refusal}.")
        figures = task.figures(network, tflite_logits(file, test))
    else:
        figures = task.figures(network, draft.logits)
        for path, content in draft.files.items():
            write_atomically(path, content)
    figures["warnings"] += refusals
    for key in ("test_accuracy", "test_class_mean_accuracy"):
        figures[f"float_{key}"] = in_float[key]
    return figures | {"ram": footprint(network.architecture).ram, "flash": len(file)}
