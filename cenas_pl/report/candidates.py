"""The candidates that a search trained: what set each apart, and why the winner won."""

from collections.abc import Mapping, Sequence
from typing import Any

from .figures import finite, number

Candidate = Mapping[str, Any]
"""A row of the explanation's `candidates`."""
MAX_ROWS, OPEN_ROWS = 1000, 40

_SHAPE = ("source", "input", "layers")


def differences(candidates: Sequence[Candidate]) -> dict[int, str]:
    """By id, how each differs from its parent. One with none is compared with the first."""
    by_id = {candidate["id"]: candidate for candidate in candidates}

    def described(candidate: Candidate) -> str:
        other = by_id.get(candidate["parent"], candidates[0])
        ours, theirs = _traits(candidate), {} if other is candidate else _traits(other)
        return ", ".join(_phrase(key, ours[key]) for key in ours if ours[key] != theirs.get(key))

    return {candidate["id"]: described(candidate) for candidate in candidates}


def recipe(candidate: Candidate) -> str:
    return ", ".join(_phrase(*gene) for gene in candidate["recipe"].items())


def origin(candidate: Candidate) -> str:
    """The operator that made it, in words."""
    operator = candidate["operator"]
    return "trained on" if operator == "defend" else operator.replace("_", " ")


def strongest_rival(candidates: Sequence[Candidate], lineage: Sequence[int]) -> Candidate | None:
    """The fittest that was trained in full, apart from the winner and its ancestors."""
    rivals = [
        each
        for each in candidates
        if each["id"] not in lineage
        and each["trained"] >= 1
        and finite(each["metrics"].get("fitness"))
    ]
    return max(rivals, key=lambda each: each["metrics"]["fitness"], default=None)


def _traits(candidate: Candidate) -> dict[str, Any]:
    return {key: candidate[key] for key in _SHAPE} | dict(candidate["recipe"])


def _phrase(key: str, value: Any) -> str:
    name = key.replace("_", " ")
    if key in _SHAPE:
        return f"{value} layers" if key == "layers" else str(value)
    if isinstance(value, bool) or not value:
        return name if value else f"no {name}"
    return f"{name} {number(value)}"
