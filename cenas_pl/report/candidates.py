"""The candidates that a search trained: what set each apart, and why the winner won."""

from collections.abc import Mapping, Sequence
from typing import Any

from .figures import finite, number

Candidate = Mapping[str, Any]
"""A row of the explanation's `candidates`."""
MAX_ROWS, OPEN_ROWS = 1000, 40

_SHAPE = ("source", "input", "layers")
_GENES = {
    "taught": "teacher's share",
    "frozen": "frozen share",
    "flip_vertical": "vertical flip",
    "mix": "mixup",
}


def differences(candidates: Sequence[Candidate]) -> dict[int, str]:
    """By id, how each differs from its parent. One with none is compared with the first."""
    by_id = {candidate["id"]: candidate for candidate in candidates}

    def described(candidate: Candidate) -> str:
        other = by_id.get(candidate["parent"], candidates[0])
        ours, theirs = _traits(candidate), _traits(other)
        if other is candidate:
            return _listed(ours)
        changed = [_phrase(key, ours[key]) for key in ours if ours[key] != theirs.get(key)]
        same_size = candidate["metrics"].get("macs") == other["metrics"].get("macs")
        explained = same_size or any(ours[key] != theirs[key] for key in _SHAPE)
        return ", ".join(changed + ["other widths"] * (not explained))

    return {candidate["id"]: described(candidate) for candidate in candidates}


def recipe(candidate: Candidate) -> str:
    return _listed(candidate["recipe"])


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


def _listed(traits: Mapping[str, Any]) -> str:
    """Those that are switched on."""
    return ", ".join(_phrase(key, value) for key, value in traits.items() if value)


def _phrase(key: str, value: Any) -> str:
    name = _GENES.get(key) or key.replace("_", " ")
    if key in _SHAPE:
        return f"{value} layers" if key == "layers" else str(value)
    if isinstance(value, bool) or not value:
        return name if value else f"no {name}"
    return f"{name} {number(value)}"
