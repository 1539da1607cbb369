"""The config of the system `table`."""

from dataclasses import dataclass, field

from ...config import Config, NoEffect


@dataclass
class TableSettings:
    """A CSV of architectures with known scores."""

    column: str | None = None
    """The column of scores. Write one in which less is better as min:loss."""
    genes: list[str] = field(default_factory=list)
    """A column for each gene, or one that holds them all. By default the one headed arch."""


@dataclass
class TableConfig(Config):
    table: TableSettings = field(default_factory=TableSettings)

    def unused(self) -> dict[str, NoEffect]:
        keys = ["target.size", "target.per_class", "target.unlabelled", "finetune", "trainer"]
        keys += ["search_share"]
        return dict.fromkeys(keys, NoEffect("system", "table trains nothing"))
