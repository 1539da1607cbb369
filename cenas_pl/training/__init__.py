"""The one training loop and the one scoring loop, which every system shares."""

from .job import Job, cross_entropy
from .learner import fit
from .scoring import accuracies, infer

__all__ = ["Job", "accuracies", "cross_entropy", "fit", "infer"]
