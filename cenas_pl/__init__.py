"""Evolve the smallest network for a new job. Importing this package does not import torch."""

import os

from .api import add_class, compare, evaluate, export, load, predict, train
from .deploy.results import Evaluation, Export, Prediction
from .errors import UserError

# Else ONNX Runtime, once imported, keeps an id for this machine and reports to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Evaluation",
    "Export",
    "Prediction",
    "UserError",
    "add_class",
    "compare",
    "evaluate",
    "export",
    "load",
    "predict",
    "train",
]
