"""Evolutionary search over any space of genomes. `evolution.engine.search` runs one."""

from .settings import SearchSettings
from .space import Candidate, Evaluation, Record, SearchError, Space

__all__ = ["Candidate", "Evaluation", "Record", "SearchError", "SearchSettings", "Space"]
