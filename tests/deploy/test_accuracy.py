import numpy as np
import pytest
from scipy.stats import binomtest

from cenas_pl.deploy.accuracy import accuracy_interval, shortcomings


def test_equal_bursts_count_once_each():
    right, groups = np.repeat(np.arange(20) < 15, 5), np.repeat(np.arange(20), 5)
    reference = binomtest(15, 20).proportion_ci(method="wilson")
    assert accuracy_interval(right, groups) == pytest.approx(tuple(reference))


def test_the_interval_covers_the_truth_when_unequal_bursts_fail_together():
    rng, covered = np.random.default_rng(0), {True: 0, False: 0}
    for _ in range(300):
        groups = np.repeat(np.arange(30), rng.choice([1, 2, 20], 30))
        right = (rng.random(30) < 0.7)[groups]
        for grouped in covered:
            low, high = accuracy_interval(right, groups if grouped else None)
            covered[grouped] += low <= 0.7 <= high
    assert covered[True] >= 280 and covered[False] < 200


@pytest.mark.parametrize(
    ("counts", "found", "said"),
    [
        ((70, 20, 10), (70, 1, 0), ["answering 'a' scores 70.0%", "'c (0 of 10 found)', 'b (1"]),
        ((30, 30, 30), (30, 30, 14), ["Mostly missed: 'c (14 of 30 found)'."]),
        ((30, 30, 30), (28, 27, 15), []),
        ((190, 10, 0), (180, 9, 0), []),
        ((4, 4, 0), (3, 2, 0), ["as far as this test can tell"]),
    ],
)
def test_a_poor_model_is_called_poor(counts, found, said):
    labels = np.repeat(np.arange(3), counts)
    right = np.concatenate([np.arange(n) < k for n, k in zip(counts, found, strict=True)])
    sentences = shortcomings(labels, np.where(right, labels, (labels + 1) % 2), "abc")
    assert all(words in sentence for words, sentence in zip(said, sentences, strict=True))
