"""Throughput, collision rate, fairness and delay."""

from typing import NamedTuple

import numpy as np

from t2rl.problems.wifi.hparams import ChannelHParams
from t2rl.problems.wifi.kernels import DELAY_BINS_PER_OCTAVE


class Tally(NamedTuple):
    """What some channels did in finished rounds.

    Attributes:
        microseconds: [channels], the time that passed.
        attempts, collisions, successes: [channels, stations].
        delay_us: [channels], the sum of the delivered frames' delays under Poisson traffic.
        delay_counts: [channels, bins], their histogram, in logarithmic bins of nanoseconds.
    """

    microseconds: np.ndarray
    attempts: np.ndarray
    collisions: np.ndarray
    successes: np.ndarray
    delay_us: np.ndarray
    delay_counts: np.ndarray

    def since(self, earlier: "Tally") -> "Tally":
        return Tally(*(now - then for now, then in zip(self, earlier, strict=True)))

    def of_channel(self, row: int) -> "Tally":
        return Tally(*(counts[row : row + 1] for counts in self))

    def station_mbps(self, payload_bits: int) -> np.ndarray:
        """Returns [channels, stations] throughputs."""
        # Where no time has passed, nothing was delivered either.
        return self.successes * payload_bits / np.maximum(self.microseconds[:, None], 1e-9)


def jain(successes: np.ndarray) -> float | None:
    """Returns Jain's index, from 1/n for a monopoly to 1; None if nothing was delivered."""
    shares = np.asarray(successes, dtype=float)
    return _ratio(shares.sum() ** 2, len(shares) * (shares**2).sum())


def mean_jain(successes: np.ndarray) -> float | None:
    """Returns the mean index of [channels, stations] counts, over the channels that have one."""
    defined = [index for index in map(jain, successes) if index is not None]
    return _ratio(sum(defined), len(defined))


def summarise(tally: Tally, channel: ChannelHParams) -> dict[str, float | None]:
    """Returns the figures, with None for those that are undefined.

    Throughput and fairness are means over the channels. Pooled counts would hide a channel
    that fell silent, and make monopolies of different stations look fair.
    """
    attempts, successes = tally.attempts.sum(), tally.successes.sum()
    metrics = {
        "throughput_mbps": float(tally.station_mbps(channel.payload_bits).sum(1).mean()),
        "collision_rate": _ratio(tally.collisions.sum(), attempts),
        "jain": mean_jain(tally.successes),
    }
    if channel.frame_error_rate:
        metrics["failure_rate"] = _ratio(attempts - successes, attempts)
    if channel.offered_load_mbps:
        metrics["mean_delay_ms"] = _ratio(tally.delay_us.sum() / 1000, successes)
        metrics["p95_delay_ms"] = _delay_quantile_ms(tally.delay_counts.sum(0), 0.95)
    return metrics


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _delay_quantile_ms(counts: np.ndarray, quantile: float) -> float | None:
    if not counts.any():
        return None
    found = np.searchsorted(counts.cumsum(), quantile * counts.sum())
    return float(2 ** ((found + 0.5) / DELAY_BINS_PER_OCTAVE) / 1e6)
