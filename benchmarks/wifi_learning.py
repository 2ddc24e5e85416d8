"""Trains `wifi_rl_<n>` on several seeds, and scores it beside DCF and RTS/CTS."""

import tempfile
import time

from absl import app, flags

import t2rl
from benchmarks.reporting import report

_STATIONS = flags.DEFINE_multi_integer("stations", [5, 10, 20, 50], "The station counts to run.")
_SEEDS = flags.DEFINE_integer("seeds", None, "Runs seeds 1 to this. By default 5 at n=5, else 3.")
_HPARAMS = flags.DEFINE_string("hparams", "", "A set or overrides, as for t2rl-trainer.")

# Throughput and Jain fairness. At 10 and 20 stations, the throughput is that of RTS/CTS.
_TARGETS = {5: (5.35, 0.98), 10: (5.22, 0.95), 20: (5.19, 0.95)}


def _run(stations: int, seed: int) -> bool:
    """Prints one run's figures, and says whether it met the targets."""
    wall, cpu = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        summary = t2rl.train(
            "wifi_rl_5",
            ",".join(filter(None, [_HPARAMS.value, f"num_stations={stations}"])),
            random_seed=seed,
            output_dir=folder,
            device="cpu",
        )
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    name, scores = f"n={stations} seed {seed}", summary["eval"]
    throughput, jain = scores["throughput_mbps"], scores["jain"] or float("nan")
    least_throughput, least_jain = _TARGETS.get(stations, (None, None))
    report(f"{name} throughput", throughput, at_least=least_throughput, unit="Mbit/s")
    report(f"{name} Jain", jain, at_least=least_jain)
    collision_rate = scores["collision_rate"]
    report(f"{name} collision rate", float("nan") if collision_rate is None else collision_rate)
    for baseline in ("dcf", "rts_cts"):
        report(
            f"{name} {baseline}", summary["baselines"][baseline]["throughput_mbps"], unit="Mbit/s"
        )
    report(f"{name} CPU time, with the report", cpu, unit="s")
    report(f"{name} wall time", wall, at_most=60 if stations == 5 else None, unit="s")
    return throughput >= (least_throughput or 0) and jain >= (least_jain or 0)


def main(_: list[str]) -> None:
    for stations in _STATIONS.value:
        seeds = _SEEDS.value or (5 if stations == 5 else 3)
        met = sum(_run(stations, seed) for seed in range(1, seeds + 1))
        if stations in _TARGETS:
            needed = 0.8 * seeds if stations == 5 else seeds
            report(
                f"n={stations} seeds of {seeds} with both throughput and Jain", met, at_least=needed
            )


if __name__ == "__main__":
    app.run(main)
