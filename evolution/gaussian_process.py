"""A small Gaussian process that learns which features matter as its data grows."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

STEP = 0.15
"""The size of the one gradient step that each fit takes on the hyperparameters' logarithms."""
PRIOR = 1.0
"""How strongly those logarithms are pulled back to where they began."""
NOISE = 0.03
"""Where the noise begins, as a share of the targets' variance."""


class GaussianProcess:
    """A squared exponential kernel with a length for each feature, shared by all targets."""

    def __init__(self, typical: np.ndarray, length: float = 1.0, noise: float = NOISE) -> None:
        """The lengths begin at `length` times the distance between rows of `typical`."""
        self._unit = 1 / (2 * typical.var(axis=0).sum() or 1.0) / length**2
        self._noise = noise
        self._logs = np.zeros(typical.shape[1] + 2)  # Each feature's, all features', the noise's.

    def fit(self, x: np.ndarray, targets: np.ndarray) -> None:
        """Take one row of features and one of targets for each example."""
        self._scale = np.sqrt(self._unit * np.exp(self._logs[:-2] + self._logs[-2]))
        self._x = x * self._scale
        self._mean = targets.mean(axis=0)
        centred, identity = targets - self._mean, np.eye(len(x))
        kernel, noise = _kernel(self._x, self._x), self._noise * np.exp(self._logs[-1]) + 1e-4
        factor = cholesky(kernel + noise * identity, lower=True, check_finite=False)
        self._whiten = solve_triangular(factor, identity, lower=True, check_finite=False)
        self._alpha = cho_solve((factor, True), centred, check_finite=False)
        self.amplitude = np.sqrt((centred * self._alpha).mean(axis=0)) + 1e-6
        """Each target's spread far from the data, which `predict` has as 1."""
        self.evidence = -len(x) * np.log(self.amplitude).mean() - np.log(factor.diagonal()).sum()
        """The log marginal likelihood, less a constant."""
        self._learn(kernel, noise)

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets' means for each row, and the covariance between rows."""
        x = x * self._scale
        cross = _kernel(x, self._x)
        explained = cross @ self._whiten.T
        return self._mean + cross @ self._alpha, _kernel(x, x) - explained @ explained.T

    def _learn(self, kernel: np.ndarray, noise: float) -> None:
        """Climb the marginal likelihood a little, so that the cost is spread over many fits."""
        alpha = self._alpha / self.amplitude
        slack = alpha @ alpha.T / alpha.shape[1] - self._whiten.T @ self._whiten
        pull, x = slack * kernel, self._x
        lengths = (x * (pull @ x)).sum(axis=0) - pull.sum(axis=1) @ x**2
        gradient = np.append(lengths, [lengths.sum(), noise * slack.trace() / 2])
        self._logs += STEP * np.clip(gradient - PRIOR * self._logs, -1, 1)


def _kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.exp(2 * a @ b.T - (a * a).sum(axis=1)[:, None] - (b * b).sum(axis=1))
