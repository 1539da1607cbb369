"""CENAS once its sources are ready: which finalists leave the search, and how they train on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from evolution import journal
from evolution.engine import Outcome
from evolution.genomes.expansion import Genome
from evolution.settings import SearchSettings
from evolution.space import Record

from ...errors import UserError
from ...models.base import Network
from ...models.graph import GraphNetwork
from ...running.run import Run
from ...training import Job
from ..base import Finalist, Prepared
from ..images import ImageTask
from .explain import candidates, explain, lineage
from .lessons import Lessons
from .settings import CenasConfig
from .solved import SolvedSpace
from .sources.pool import SourcePool
from .space import ExpansionSpace
from .teaching import Teaching

SEARCH_TIME_SHARE = 0.5
LONGEST_FINAL = 3.0
"""With `minutes`, the winner trains for up to this many times its usual steps."""
MOST_EVALUATIONS = 1000
HALVED_SECONDS = 15
"""A part of a shorter trial would say too little to drop a candidate on."""


@dataclass(eq=False)
class PreparedCenas(Prepared[Genome]):
    config: CenasConfig
    space: ExpansionSpace
    task: ImageTask
    pool: SourcePool
    run: Run
    fine_tuned: Network | None
    """The baseline, which may also be the teacher."""
    lessons: Lessons
    """Without the validation images."""
    teaching: Teaching | None
    findings: Sequence[str] = field(default_factory=list)
    genomes: dict[Network, Genome] = field(default_factory=dict, init=False)
    """Of the finalists."""
    chosen: Record[Genome] | None = field(default=None, init=False)
    """The search's winner."""

    def __post_init__(self) -> None:
        config = self.config
        if isinstance(self.space, SolvedSpace):
            several = config.finetune.keep > 1 or "finetune.finalists" in config.explicit
            self.ranked = config.wants_front or not several or config.finetune.finalists == 1
            if self.ranked:  # No rounds among finalists follow.
                self.search_time_share = SEARCH_TIME_SHARE

    def search_settings(self) -> SearchSettings:
        search = self.config.search
        if self.config.stretches("search.evaluations", "search.generations"):
            options = {name: value for name, value in search.options.items() if name != "patience"}
            search = replace(
                search, evaluations=MOST_EVALUATIONS, generations=None, options=options
            )
        seconds = self.space.trials.seconds if isinstance(self.space, SolvedSpace) else None
        if (
            seconds is not None
            and seconds < HALVED_SECONDS
            and self.config.stretches("search.rungs")
        ):
            search = replace(search, rungs=[])
        return search

    def baseline(self, run: Run) -> Network | None:
        return self.fine_tuned

    def finalists(self, outcome: Outcome, run: Run) -> Sequence[Record[Genome]]:
        alone = self.ranked and not self.config.wants_front
        records = self.space.finalists(outcome, 1 if alone else self.config.finetune.finalists)
        records = [each for each in records if self.space.constraint.allows(each.metrics)]
        if not records:
            raise UserError("no candidate met budget.latency_ms; raise it or search for longer")
        self.chosen = records[0]
        return records

    def network(self, genome: Genome, weights: bytes | None) -> Network:
        network = self.space.network(genome, weights).cpu()
        self.genomes[network] = genome
        return network

    def job(self, network: Network, final: bool) -> Job:
        assert isinstance(network, GraphNetwork)
        config, genome, lessons = self.config, self.genomes[network], self.lessons
        recipe = config.finetune.under(genome.recipe)
        if final and self.teaching and recipe.taught and recipe.epochs:
            lessons = self.teaching.final(self.run, lessons, network)
        elif final:
            lessons = Lessons(self.task.data.train, lessons.classes)
        else:
            lessons = replace(lessons, labelled=self.task.fitting)
        if final and recipe.taught and recipe.epochs and self._gained_nothing():
            # Long training on the same few views wears away what the source knew.
            network.load_state_dict(self.space.network(genome).state_dict())
        elif final and config.stretches("finetune.epochs", "finetune.min_steps"):
            steps = round(LONGEST_FINAL * recipe.min_steps)
            recipe = replace(recipe, epochs=LONGEST_FINAL * recipe.epochs, min_steps=steps)
        return lessons.job(network.cpu(), recipe, config.seed, config.trainer)

    def _gained_nothing(self) -> bool:
        """Whether the winner is a seed that beat its own children, which had trained for longer."""
        record = self.chosen
        if not (self.ranked and self.config.genes and record) or record.parents:
            return False
        return any(record.id in each.parents for each in self._journal)

    def validate(self, network: Network) -> Tensor:
        return self.task.validate(network)

    def licences(self, finalist: Finalist) -> dict[str, str | None]:
        licences = dict(self.pool.models[finalist.record.genome.source].licences)
        return licences | self._teachers(finalist.record)

    def explanation(self, winner: Finalist) -> dict[str, Any]:
        name = winner.record.genome.source
        model, source = self.pool.models[name], self.space.sources[name]
        facts = explain(model, source, winner.network.architecture, self.task.classes)
        if isinstance(self.space, SolvedSpace):
            facts |= candidates(self._journal, winner.record, self.space)
            facts["teachers"] = list(self._teachers(winner.record))
        return facts

    def _teachers(self, record: Record[Genome]) -> dict[str, str | None]:
        """With their licences. None if neither it nor an ancestor was taught."""
        if not self.teaching:
            return {}
        recipes = [each.genome.recipe for each in lineage(self._journal, record)]
        taught = any(not recipe or recipe.taught for recipe in recipes)
        return self.teaching.teacher.licences if taught else {}

    @cached_property
    def _journal(self) -> list[Record[Genome]]:
        """Of the finished search."""
        return list(journal.read(self.run.folder / "journal.jsonl", Genome))
