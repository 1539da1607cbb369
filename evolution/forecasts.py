"""Forecasts of one objective, each on the scale that explains its values best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .gaussian_process import GaussianProcess

SMOOTH = {"length": 5.0, "noise": 1e-4}
"""Where a model of a cost begins. Costs are counted, and are nearly sums or products of parts."""
LENGTHS = 2.0, 8.0
"""Where the models of any objective begin: one rugged, and one in which effects nearly add up."""


class Scale(NamedTuple):
    """Values, of which more is better, as a model learns them."""

    targets: np.ndarray
    slopes: np.ndarray
    """Of the targets against the values."""
    restore: Callable[[np.ndarray], np.ndarray]
    """From targets back to values."""


def linear(values: np.ndarray) -> Scale:
    unit = values.std() or 1.0
    return Scale(values / unit, np.full(len(values), 1 / unit), lambda targets: targets * unit)


def logarithmic(values: np.ndarray) -> Scale:
    """For costs, whose values are negative."""
    return Scale(-np.log(-values), -1 / values, lambda targets: -np.exp(-targets.clip(-200)))


def near_best(values: np.ndarray) -> Scale:
    """Linear near the best and logarithmic far below it, so that a few bad scores drown nothing."""
    best = values.max()
    unit = best - np.median(values) or values.std() or 1.0

    def restore(targets: np.ndarray) -> np.ndarray:
        return best + unit * np.where(targets > 0, targets, -np.expm1(-targets.clip(-200, 0)))

    return Scale(-np.log1p((best - values) / unit), 1 / (unit + best - values), restore)


def unchanged(values: np.ndarray) -> Scale:
    return Scale(values, np.ones(len(values)), lambda targets: targets)


class Forecaster:
    """Keeps Gaussian processes of several scales and lengths, and answers with the likeliest."""

    def __init__(self, typical: np.ndarray, alone: bool, minimised: bool) -> None:
        """An objective that is `alone` comes as ranks, which need no other scale."""
        rescale: Callable[[np.ndarray], Scale] = unchanged if alone else near_best
        self._models = [(rescale, GaussianProcess(typical, length)) for length in LENGTHS]
        if minimised and not alone:
            self._models += [(s, GaussianProcess(typical, **SMOOTH)) for s in (linear, logarithmic)]

    def fit(self, x: np.ndarray, values: np.ndarray) -> None:
        fits = []
        for rescale, model in self._models:
            if rescale is not logarithmic or (values < 0).all():
                scale = rescale(values)
                model.fit(x, scale.targets[:, None])
                fits.append((round(model.evidence + np.log(scale.slopes).sum(), 6), model, scale))
        _, self._model, scale = max(fits, key=lambda fit: fit[0])
        self._restore = scale.restore

    def predict(self, x: np.ndarray) -> "Forecast":
        mean, covariance = self._model.predict(x)
        return Forecast(mean[:, 0], covariance, float(self._model.amplitude[0]), self._restore)


class Forecast(NamedTuple):
    """For some genomes, on the model's scale."""

    mean: np.ndarray
    covariance: np.ndarray
    amplitude: float
    restore: Callable[[np.ndarray], np.ndarray]

    def values(self, deviations: float | np.ndarray = 0.0) -> np.ndarray:
        """The objective's values at so many standard deviations above the mean."""
        spread = self.amplitude * np.sqrt(self.covariance.diagonal().clip(0))
        return self.restore(self.mean + deviations * spread)

    def given(self, row: int) -> "Forecast":
        """As it would be if that genome came out as forecast."""
        shared = self.covariance[row]
        explained = np.outer(shared, shared) / (shared[row] + 1e-2)
        return self._replace(covariance=self.covariance - explained)
