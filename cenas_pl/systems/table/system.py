"""The system `table`."""

from typing import Any

import numpy as np

from datamodules.tables.architectures import Genes, read_architectures
from evolution.space import Record

from ...errors import UserError
from ...files import digest
from ..problem import Problem
from .settings import TableConfig
from .space import Rows

COSTS = ("params", "macs", "flops")
"""Columns that are metrics wherever a table has them."""


class ScoreTable(Problem[Genes]):
    """The search sees `table.column` as `fitness`, the costs, and the columns that it names."""

    config_type = TableConfig
    space: Rows

    def __init__(self, config: TableConfig) -> None:
        super().__init__(config)
        if not isinstance(config.target.data, str) or config.target.test:
            raise UserError("the system table reads one CSV; leave out target.test and any list")
        if not config.table.column:
            raise UserError("name the table's column of scores, as in --table.column accuracy")
        self.column = config.table.column.removeprefix("min:").removeprefix("max:")
        limits, axes = config.budget.limits, config.search.options.get("axes") or ()
        named = [name for name in (*config.search.metrics, *limits) if name != "fitness"]
        self.table = read_architectures(
            config.target.data, config.table.genes, [self.column, *named], [*COSTS, *map(str, axes)]
        )
        values = self.table.values
        allowed = np.ones(len(self.table.genes), bool)
        for name, limit in limits.items():
            allowed &= values[name] <= limit
        if not allowed.any():
            raise UserError(f"no row of {config.target.data} is within the budget; raise it")
        self.rows = np.flatnonzero(allowed)
        sign = -1 if config.table.column.startswith("min:") else 1
        metrics = {"fitness": sign * values[self.column][allowed]}
        metrics |= {
            name: each[allowed]
            for name, each in values.items()
            if name != "fitness" and (name != self.column or name in named)
        }
        self.space = Rows([self.table.genes[row] for row in self.rows], metrics)
        self.notes = self.table.notes
        self.fingerprint = digest(self.table.names, [each.tolist() for each in values.values()])

    def figures(self, record: Record[Genes]) -> dict[str, Any]:
        """`rank` is 1 for the best row within the budget, and `row` has all of its numbers."""
        row = self.rows[self.space.row_of[record.genome]]
        numbers = self.table.numbers_in(row)
        costs = {name: numbers[name] for name in COSTS if name in numbers}
        return {
            "architecture": self.table.names[row],
            "score": numbers[self.column],
            "rank": 1 + int((self.space.metrics["fitness"] > record.metrics["fitness"]).sum()),
            **{name: int(cost) if cost.is_integer() else cost for name, cost in costs.items()},
            "row": {name: value for name, value in numbers.items() if name not in costs},
        }
