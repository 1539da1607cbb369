"""Users' names as text that stays text, in a terminal or a spreadsheet."""

import re

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029]")
# Spreadsheets in much of Europe also start a cell after a semicolon.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def one_line(text: object) -> str:
    """With line breaks and terminal codes spelled out."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def cell(text: object) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    line = one_line(text)
    return line if _NUMBER.fullmatch(line) else _FORMULA.sub(r"\1'", line)
