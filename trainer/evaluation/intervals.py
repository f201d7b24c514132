"""Intervals and tests. The unit is always the question: another seed is not another question."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from fractions import Fraction
from statistics import NormalDist, fmean, stdev

Z = NormalDist().inv_cdf(0.975)
RESAMPLES = 10_000


def accuracy_interval(accuracy: float, n: int) -> tuple[float, float]:
    """Wilson's 95 % interval over `n` questions.

    A question's mean over seeds varies no more than one verdict does, so with several seeds it errs on the wide side.
    """
    centre = accuracy + Z**2 / (2 * n)
    reach = Z * math.sqrt(accuracy * (1 - accuracy) / n + Z**2 / (4 * n**2))
    low, high = (centre - reach) / (1 + Z**2 / n), (centre + reach) / (1 + Z**2 / n)
    return (low if accuracy > 0 else 0.0), (high if accuracy < 1 else 1.0)


def difference_interval(differences: Sequence[Fraction]) -> tuple[float, float]:
    """Agresti and Min's 95 % interval for the mean of paired differences between -1 and 1.

    Half a question is added to each of the four outcomes, so two runs that agree everywhere still get some width.
    """
    n = len(differences) + 2
    mean = float(sum(differences)) / n
    variance = (float(sum(difference**2 for difference in differences)) + 1) / n - mean**2
    reach = Z * math.sqrt(variance / n)
    return max(-1.0, mean - reach), min(1.0, mean + reach)


def mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean and its normal 95 % interval, which one value leaves open."""
    reach = Z * stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.inf
    return fmean(values), fmean(values) - reach, fmean(values) + reach


def resampled_interval(values: Sequence[Fraction], families: Sequence[Hashable]) -> tuple[float, float]:
    """The 95 % percentile interval for the mean of the values, when whole families of questions are drawn anew."""
    import numpy as np  # here, so that `score` starts without it

    index = np.unique(np.array(families), return_inverse=True)[1]
    sums, sizes = np.bincount(index, np.array(values, dtype=float)), np.bincount(index)
    drawn = np.random.RandomState(0).randint(len(sums), size=(RESAMPLES, len(sums)))  # its stream never changes
    low, high = np.quantile(sums[drawn].sum(1) / sizes[drawn].sum(1), [0.025, 0.975])
    return float(low), float(high)


def shown_difference(difference: float, low: float, high: float) -> str:
    """In points, with its interval."""
    return f"{100 * difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def paired_p_value(differences: Sequence[Fraction]) -> float:
    """The exact two-sided sign-flip test. With one verdict per question, this is McNemar's exact test."""
    import numpy as np  # here, so that `score` starts without scipy
    from scipy import signal, stats

    scale = math.lcm(*(difference.denominator for difference in differences))
    steps = [int(difference * scale) for difference in differences if difference]
    chances = np.ones(1)  # chances[k]: that the gains add up to k, when every sign is a coin toss
    for size, count in Counter(map(abs, steps)).items():
        group = np.zeros(size * count + 1)
        group[::size] = stats.binom.pmf(np.arange(count + 1), count, 0.5)
        chances = signal.convolve(chances, group)
    smaller = min(sum(step for step in steps if step > 0), -sum(step for step in steps if step < 0))
    return float(np.clip(2 * chances[: smaller + 1].sum(), 0, 1))
