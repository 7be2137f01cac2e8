"""Intervals and tests. All intervals are two-sided at 95% unless an argument says otherwise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def normal_quantile(share: float) -> float:
    return NormalDist().inv_cdf(share)


def normal_tail(z: float) -> float:
    """The probability above z."""
    return math.erfc(z / math.sqrt(2)) / 2


def binomial_cdf(successes: float, trials: float, share: float) -> float:
    from scipy.special import betaincc

    if not 0 <= successes < trials:
        return float(successes >= 0)
    return float(betaincc(successes + 1, trials - successes, share))


def wilson(share: float, trials: float) -> tuple[float, float]:
    centre, scale = share + Z * Z / (2 * trials), 1 + Z * Z / trials
    reach = Z * math.sqrt(max(share * (1 - share), 0) / trials + Z * Z / (4 * trials * trials))
    return min(max((centre - reach) / scale, 0.0), share), max(min((centre + reach) / scale, 1.0), share)


def clopper_pearson(successes: int, trials: int) -> tuple[float, float]:
    from scipy.special import betaincinv

    low = float(betaincinv(successes, trials - successes + 1, 0.025)) if successes else 0.0
    return low, float(betaincinv(successes + 1, trials - successes, 0.975)) if successes < trials else 1.0


@dataclass(frozen=True)
class McNemar:
    """Tests of whether two models err equally often, from the rows on which only one of them does."""

    chi_square: float
    p_uncorrected: float
    p_corrected: float
    p_exact: float
    p_mid: float


def mcnemar(first_only: int, second_only: int) -> McNemar:
    total = first_only + second_only
    fewer = min(first_only, second_only)
    gap = abs(first_only - second_only)
    if not total:
        return McNemar(0.0, 1.0, 1.0, 1.0, 1.0)
    at_most = binomial_cdf(fewer, total, 0.5)
    below = binomial_cdf(fewer - 1, total, 0.5)
    uncorrected, corrected = (2 * normal_tail(max(gap - step, 0) / math.sqrt(total)) for step in (0, 1))
    return McNemar(gap * gap / total, uncorrected, corrected, min(2 * at_most, 1.0), min(at_most + below, 1.0))


def tango(gains: int, losses: int, rows: int) -> tuple[float, float]:
    """Tango's score interval for (gains - losses) / rows, the difference of two paired shares."""

    def score(difference: float) -> float:
        linear = -gains - losses + (2 * rows - gains + losses) * difference
        root = math.sqrt(max(linear * linear + 8 * rows * losses * difference * (1 - difference), 0))
        variance = rows * (2 * (root - linear) / (4 * rows) + difference * (1 - difference))
        return abs(gains - losses - rows * difference) / math.sqrt(max(variance, 1e-300))

    def edge(outside: float) -> float:
        inside = (gains - losses) / rows
        for _ in range(55):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if score(middle) < Z else (inside, middle)
        return inside

    return edge(-1.0), edge(1.0)


def sequence_multiplier(rows: float, planned_rows: float, level: float) -> float:
    """Standard errors to a one-sided bound that holds at `level` however often it is looked at."""
    doubled = math.log(2 * level)
    spread = rows * (-2 * doubled + math.log(1 - 2 * doubled)) / planned_rows
    return math.sqrt(2 * (spread + 1) / spread * math.log(1 + math.sqrt(spread + 1) / (2 * level)))


def holm(p_values: Sequence[float], level: float = 0.05) -> list[bool]:
    """Which hypotheses are rejected, with at most `level` chance of any wrong rejection."""
    rejected = [False] * len(p_values)
    for done, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > level / (len(p_values) - done):
            break
        rejected[index] = True
    return rejected
