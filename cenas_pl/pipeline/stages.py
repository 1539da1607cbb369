"""A run from start to end: data, source, search, fine-tuning, run folder."""

import random
import time
from dataclasses import replace
from pathlib import Path

import torch

from evolution.engine import Outcome, Progress, check, search

from ..config import Config
from ..console import progress_bar, say
from ..files import derive_seed
from ..plugins import system_type
from ..running.folder import claimed, finished, record_config
from ..running.run import Run
from ..systems.base import Finalist, Prepared, System
from .deliver import deliver, delivery_examples
from .finetune import finetune
from .lifetime import check_trainer, interruptible, start_run
from .search_only import first_population_notes


@interruptible()
def run_pipeline(config: Config, began: float) -> Path:
    """Do the run, or what is left of it, and return its folder."""
    system = open_system(config)
    with claimed(config, system.fingerprint) as folder:
        if finished(folder):
            say(f"{folder} holds this run, finished")
            return folder
        with start_run(system, folder, began) as run:
            run.test_examples += delivery_examples(system)
            for note in first_population_notes(config.search):
                say(note)
            prepared = system.prepare(run)
            record_config(folder, prepared.config)
            baseline = prepared.baseline(run)
            outcome = evolve(prepared, run)
            finalists = []
            for record in prepared.finalists(outcome, run):
                torch.manual_seed(derive_seed(config.seed, record.id))
                network = prepared.network(record.genome, outcome.weights(record))
                finalists.append(Finalist(record, network))
            run.time_inference(finalists[0].network)
            finalists = finetune(prepared, run, finalists)
            if finalists[0].scores is not None:
                run.tracker.summarise({"model": {"validation": finalists[0].validation}})
            deliver(system, prepared, run, outcome, finalists, baseline)
    return folder


def open_system(config: Config) -> System:
    """Read the data, and refuse what cannot work before anything is trained."""
    kind = system_type(config.system)
    check(kind.space_type, config.search)
    check_trainer(config)
    random.seed(config.seed)
    torch.manual_seed(config.seed)
    system = kind(config)
    for note in system.notes:
        say(note)
    return system


def evolve(prepared: Prepared, run: Run) -> Outcome:
    began = run.state.start("search", now := time.monotonic())
    deadline = None
    if (left := run.seconds(1)) is not None:
        # A search that has ended is only replayed, since the later stages stand on its result.
        share = run.config.search_share or prepared.search_time_share
        deadline = began + share * (left + now - began) * ("searched" not in run.state)
    with progress_bar("search", None, "evaluations") as bar:

        def report(progress: Progress) -> None:
            bar.total = progress.total
            bar.set_postfix(best=progress.best.get("fitness"), refresh=False)
            bar.update(progress.evaluations - bar.n)
            run.tracker.log_progress(progress)

        outcome = search(
            prepared.space,
            prepared.search_settings(),
            seed=run.config.seed,
            folder=run.folder,
            evaluate=run.evaluator(prepared.space),
            deadline=deadline,
            report=report,
        )
    run.state.add("searched")
    return replace(outcome, seconds=run.state.stop("search"))
