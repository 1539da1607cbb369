"""The JSON that labelling tools and data hubs export, as a table of paths and labels."""

import json
from collections.abc import Iterator
from typing import Any

from .. import DataError
from ..tables.cells import MAX_COLUMNS, MAX_ROWS, Table
from .catalogue import split_named

Record = dict[str, Any]


def json_table(text: str, one_per_line: bool) -> Table | None:
    """None where the JSON holds something else."""
    try:
        if one_per_line:
            content = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"it is not valid JSON ({error}). Export it again.") from error
    try:
        records = list(_records(content))
        header = list(dict.fromkeys(key for record in records for key in record))
    except (AttributeError, LookupError, TypeError):
        return None
    if len(records) > MAX_ROWS or len(header) > MAX_COLUMNS:
        raise DataError(f"it has over {MAX_ROWS:,} entries or {MAX_COLUMNS:,} keys. Use a part.")
    rows = [(n, [_cell(record.get(key)) for key in header]) for n, record in enumerate(records, 1)]
    return Table(header, rows, row_name="entry") if rows else None


def _records(content: Any) -> Iterator[Record]:
    if isinstance(content, list):
        for each in content:
            yield _label_studio(each) if "data" in each and "annotations" in each else dict(each)
    elif "files" in content:
        yield from map(_edge_impulse, content["files"])
    elif "annotations" in content:  # COCO without boxes, as iNaturalist has it.
        paths = {image["id"]: image["file_name"] for image in content["images"]}
        names = {category["id"]: category["name"] for category in content["categories"]}
        for each in content["annotations"]:
            yield {"path": paths[each["image_id"]], "label": names[each["category_id"]]}
    else:
        yield from ({"path": path, "label": label} for path, label in content.items())


def _label_studio(task: Record) -> Record:
    kept = [each for each in task["annotations"] if not each.get("was_cancelled")]
    results = [result["value"] for each in kept for result in each["result"]]
    choices = {choice for result in results for choice in result.get("choices", ())}
    path = task["data"].get("image") or next(iter(task["data"].values()), "")
    return {"path": path, "label": sorted(choices)}


def _edge_impulse(file: Record) -> Record:
    split = split_named(file.get("category", "")) or "train"
    return {"path": file["path"], "label": file["label"].get("label"), "split": split}


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value)
