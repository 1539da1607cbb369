"""YAML as people save and type it. Only the schema says which words are numbers."""

import re
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from ..errors import UserError

MAX_BYTES = 256 * 2**10
MAX_VALUES = 50_000
MAX_DEPTH = 20


class Bare(str):
    """A scalar that was written without quotes, and may stand for a number, a truth or null."""


def read_file(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the {MAX_BYTES // 2**10} kB that a config may be")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    indents = "".join(re.findall(r"^[ \t]+(?=[^\s#])", text, re.MULTILINE))
    if " " in indents and "\t" in indents:
        raise UserError(f"{path} is indented with both tabs and spaces; use spaces only")
    return read_text(text.expandtabs(2).replace("\xa0", " "), str(path))


def read_text(text: str, origin: str) -> Any:
    """Dicts, lists and strings. Aliases are expanded, within limits."""
    seen = count()

    def refusal(node: yaml.Node, problem: str) -> UserError:
        return UserError(f"{origin}, line {node.start_mark.line + 1}: {problem}")

    def build(node: yaml.Node, depth: int) -> Any:
        if next(seen) > MAX_VALUES or depth > MAX_DEPTH:
            raise refusal(node, f"more than {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if not node.tag.endswith((":str", ":seq", ":map")):
            raise refusal(node, f"tags such as {node.tag} are not read; write a plain value")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Bare(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise refusal(key, "a key must be a plain name")
            if key.value in mapping:
                raise refusal(key, f"{key.value} is given twice; keep one")
            mapping[key.value] = build(value, depth + 1)
        merged = mapping.pop("<<", {})
        if not isinstance(merged, dict):
            raise refusal(node, "<< takes one alias of a section")
        return merged | mapping

    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise UserError(f"{origin}, line {line}: not valid YAML ({problem})") from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise UserError(f"{origin} is not valid YAML ({str(error).splitlines()[0]})") from None
    return Bare() if root is None else build(root, 0)
