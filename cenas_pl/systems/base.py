"""What the pipeline asks of a system. Importing this module does not import torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from evolution.settings import SearchSettings
from evolution.space import G, Record, Space

from ..config import Config

if TYPE_CHECKING:
    from torch import Tensor

    from evolution.engine import Outcome

    from ..models.base import Box, ImageNetwork, Network
    from ..running.run import Run
    from ..training import Job


@dataclass
class Finalist:
    record: Record
    network: Network
    scores: Tensor | None = None
    """Its latest validation: one score for each example, more being better."""
    validated: Network | None = None
    """The network as it was validated, if it was. It has not trained on the validation data."""

    @property
    def validation(self) -> float:
        assert self.scores is not None
        return float(self.scores.mean().nan_to_num(-1e30))


class System(ABC, Generic[G]):
    """The data of a run. The constructor reads it and refuses mistakes, but trains nothing."""

    config_type: ClassVar[type[Config]] = Config
    """A subclass with the system's own sections, if it has any."""

    space_type: type[Space[G]]
    """Search settings are checked against it before anything is trained."""

    baseline_description: ClassVar[str] = ""
    """For the report."""

    fingerprint: str
    """Changes whenever the data does."""

    classes: Sequence[str] = ()
    """Names of the network's outputs."""

    notes: Sequence[str] = ()
    """What the user must be told about the data."""

    test_examples: int = 0
    """About how many pass through a network in `test`. `minutes` keeps time back for them."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @abstractmethod
    def prepare(self, run: Run) -> Prepared[G]:
        """Train or measure whatever the search starts from, and return all that came of it."""

    @abstractmethod
    def test(self, network: Network) -> dict[str, Any]:
        """Figures for result.json. Nothing else reads test data, and this runs last."""

    def parts(self, network: Network) -> Mapping[str, tuple[Any, ImageNetwork]]:
        """By name, any classifiers within it that are delivered too, each with its `ImageTask`."""
        return {}

    def preprocessing(self) -> dict[str, Any]:
        """What a user of the saved model must do to its inputs. It is kept in model.json."""
        return {}

    def drawings(self, network: Network) -> Mapping[str, Sequence[Box]]:
        """For the report. A system can put in names from its data."""
        return network.drawings()


class Prepared(ABC, Generic[G]):
    """A system that is ready to search: its space, and how its finalists are built and judged."""

    config: Config
    """The run's config, with whatever the preparation had to change. config.yaml records it."""

    space: Space[G]

    findings: Sequence[str] = ()
    """What the user must be told about the preparation."""

    ranked: bool = False
    """Whether the search has trained and ranked the finalists, so that only the first trains on."""

    search_time_share: float = 0.3
    """Of what `minutes` leaves when the search starts."""

    def search_settings(self) -> SearchSettings:
        return self.config.search

    def baseline(self, run: Run) -> Network | None:
        """What a user would have trained without a search."""
        return None

    def finalists(self, outcome: Outcome, run: Run) -> Sequence[Record[G]]:
        return outcome.best[: self.config.finetune.finalists]

    @abstractmethod
    def network(self, genome: G, weights: bytes | None) -> Network:
        """A finalist before fine-tuning. `weights` is what its evaluation returned."""

    @abstractmethod
    def job(self, network: Network, final: bool) -> Job:
        """Fine-tuning by `config.finetune`. Only a `final` job may see the validation data."""

    @abstractmethod
    def validate(self, network: Network) -> Tensor:
        """A score for each validation example, more being better."""

    def rank(self, finalists: Sequence[Finalist]) -> list[Finalist]:
        """The one to deliver first."""
        return sorted(finalists, key=lambda finalist: -finalist.validation)

    def licences(self, finalist: Finalist) -> dict[str, str | None]:
        """By name, the trained networks that it comes from or learned from, and their licences."""
        return {}

    def explanation(self, winner: Finalist) -> dict[str, Any]:
        """JSON-ready facts for the report, beyond those that every system has."""
        return {}


class SimpleSystem(System[G], Prepared[G]):
    """A system with nothing to train before its search. The constructor sets its `space`."""

    def prepare(self, run: Run) -> Prepared[G]:
        return self
