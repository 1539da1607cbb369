"""What the pipeline asks of a system."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from torch import Tensor

from evolution.engine import Outcome
from evolution.space import G, Record, Space

from ..config import Config
from ..models.base import Box, ImageNetwork, Network
from ..running.run import Run
from ..training import Job


@dataclass
class Finalist:
    record: Record
    network: Network
    scores: Tensor | None = None
    """Its latest validation: one score for each example, more being better."""

    @property
    def validation(self) -> float:
        assert self.scores is not None
        return float(self.scores.mean().nan_to_num(-1e30))


class System(ABC, Generic[G]):
    """The constructor reads the data and refuses what cannot work. It trains nothing."""

    space_type: type[Space[G]]
    """Search settings are checked against it before anything is trained."""

    fingerprint: str
    """Changes whenever the data does."""

    classes: Sequence[str] = ()
    """Names of the network's outputs."""

    notes: Sequence[str] = ()
    """What the user must be told about the data."""

    test_examples: int = 0
    """About how many pass through a network in `test`. `minutes` keeps time back for them."""

    wants_front: bool = False
    """Whether all finalists are trained and reported, in place of successive halving."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @abstractmethod
    def space(self, run: Run) -> Space[G]:
        """Train whatever the search starts from, and return the space."""

    def finalists(self, outcome: Outcome) -> Sequence[Record[G]]:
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

    def baseline(self, run: Run) -> Network | None:
        """What a user would have trained without a search."""
        return None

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

    def explanation(self, winner: Finalist) -> dict[str, Any]:
        """JSON-ready facts for the report, beyond those that every system has."""
        return {}
