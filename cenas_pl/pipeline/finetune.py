"""Finalists are fine-tuned by successive halving, and the winner on all training data."""

import copy
import math
from dataclasses import replace

from ..errors import UserError
from ..running.run import Run
from ..systems.base import Finalist, Prepared


def finetune(prepared: Prepared, run: Run, finalists: list[Finalist]) -> list[Finalist]:
    """Train the finalists, and return those worth keeping. The first is the one to deliver."""
    settings = run.config.finetune
    rounds = [] if prepared.ranked else _rounds(len(finalists), settings.keep, settings.trial)
    retrain = not rounds or settings.holdout > 0
    work = sum(entrants * share for entrants, share, _ in rounds) + retrain

    for number, (entrants, share, survivors) in enumerate(rounds, 1):
        jobs = {
            f"round-{number}-finalist-{f.record.id}": replace(
                prepared.job(f.network, False), share=share
            )
            for f in finalists
        }
        run.fit(jobs, time_share=entrants * share / work)
        work -= entrants * share
        for finalist in finalists:
            finalist.scores = prepared.validate(finalist.network)
            figures = {"validation": finalist.validation, **finalist.network.cost()}
            run.log_once(f"round-{number}", finalist.record.id, figures)
        finalists = prepared.rank(finalists)[:survivors]

    for finalist in finalists if rounds or prepared.ranked else ():
        finalist.validated = copy.deepcopy(finalist.network)
    if prepared.ranked:
        finalists[0].scores = prepared.validate(finalists[0].network)
    if retrain:
        run.fit({"winner": prepared.job(finalists[0].network, final=True)}, time_share=1.0)
    if not _finite(finalists[0]):
        raise UserError("fine-tuning diverged; lower finetune.learning_rate")
    return list(filter(_finite, finalists))


def _finite(finalist: Finalist) -> bool:
    return all(tensor.isfinite().all() for tensor in finalist.network.state_dict().values())


def _rounds(entrants: int, keep: int, share: float) -> list[tuple[int, float, int]]:
    """For each round: how many enter, their share of the epochs, and how many go on."""
    rounds = []
    while share and entrants > keep:
        survivors = max(keep, math.ceil(entrants / 2))
        rounds.append((entrants, share, survivors))
        entrants, share = survivors, min(1.0, 2 * share)
    if entrants > 1:
        rounds.append((entrants, 1.0, keep))
    return rounds
