"""Evolve the smallest network for a new job. Importing this package does not import torch."""

from .api import add_class, evaluate, export, load, predict, train
from .errors import UserError
from .results import Evaluation, Export, Prediction

__all__ = [
    "Evaluation",
    "Export",
    "Prediction",
    "UserError",
    "add_class",
    "evaluate",
    "export",
    "load",
    "predict",
    "train",
]
