"""The Wi-Fi simulator's speed and its gap to Bianchi; stacked stations beside a loop."""

import statistics
import time
from collections.abc import Callable

import torch
from absl import app, flags

from benchmarks.reporting import report
from t2rl.agent import Agent
from t2rl.problems.wifi import bianchi
from t2rl.problems.wifi.channels import Channels
from t2rl.problems.wifi.hparams import ChannelHParams, MeasurementHParams
from t2rl.problems.wifi.measurement import measure_dcf
from t2rl.trainer.plan import resolve
from t2rl.trainer.request import make_request

_BUSY_ROUNDS = flags.DEFINE_integer("busy_rounds", 200_000, "Busy rounds in each simulation.")
_REPEATS = flags.DEFINE_integer("repeats", 5, "Timings, of which the median counts.")

_STATIONS = 10
_UPDATES_A_STEP = 32


def _cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _slots_a_second(stations: int) -> float:
    channels = Channels(ChannelHParams(num_stations=stations))
    channels.run_dcf(1)
    rates = []
    for _ in range(_REPEATS.value):
        before = channels.tally()
        seconds = _cpu_seconds(lambda: channels.run_dcf(_BUSY_ROUNDS.value))
        slots = channels.tally().since(before).microseconds[0] / channels.hparams.slot_us
        rates.append(slots / seconds)
    return statistics.median(rates)


def _gap_percent(channel: ChannelHParams) -> float:
    lengths = MeasurementHParams(eval_starts=1, eval_dcf_rounds=_BUSY_ROUNDS.value)
    measured = measure_dcf(channel, lengths, seed=0).metrics()["throughput_mbps"]
    return 100 * abs(measured / bianchi.predict(channel).throughput_mbps - 1)


def _agent(hparams_set: str, stations: int) -> Agent:
    """Returns an agent whose every turn is one step of a batch, and an update for each channel."""
    hparams = {
        "num_stations": stations,
        "num_envs": _UPDATES_A_STEP,
        "train_frequency": 1,
        "learning_starts": 0,
        "sharing": "none",
    }
    request = make_request(
        problem="wifi_rl_10", hparams_set=hparams_set, hparams=hparams, device="cpu"
    )
    plan = resolve(request)
    problem = plan.make_problem()
    policy = plan.agent_class.make_policy(problem, plan.model)
    return plan.agent_class(problem, policy, 100 * _UPDATES_A_STEP)


def _updates_a_second(agents: list[Agent]) -> float:
    before = agents[0].step
    seconds = _cpu_seconds(lambda: [agent.advance() for agent in agents])
    return _STATIONS * (agents[0].step - before) / seconds


def _compare_updates(hparams_set: str) -> None:
    """Times whole updates, from sampling to Adam, by one stacked DQN and by a DQN a station."""
    stacked = [_agent(hparams_set, _STATIONS)]
    separate = [_agent(hparams_set, 1) for _ in range(_STATIONS)]
    # Interleaved, so that both meet the same load. The first pair warms up.
    pairs = [
        (_updates_a_second(stacked), _updates_a_second(separate)) for _ in range(1 + _REPEATS.value)
    ]
    ours, loop = map(statistics.median, zip(*pairs[1:], strict=True))
    report(f"{hparams_set}: stacked", ours, unit="station updates a CPU-second")
    report(f"{hparams_set}: loop", loop, unit="station updates a CPU-second")
    report(f"{hparams_set}: stacked over loop at n={_STATIONS}", ours / loop, at_least=5, unit="x")


def main(_: list[str]) -> None:
    torch.set_num_threads(1)
    for stations in (5, 50):
        rate, target = _slots_a_second(stations) / 1e9, 1 if stations == 5 else None
        report(f"DCF at n={stations}", rate, at_least=target, unit="billion slots a CPU-second")
    for name, rts_cts in (("DCF", False), ("RTS/CTS", True)):
        channels = (ChannelHParams(num_stations=count, rts_cts=rts_cts) for count in range(1, 51))
        worst = max(map(_gap_percent, channels))
        report(f"{name}: worst gap to Bianchi, n=1 to 50", worst, at_most=1, unit="%")
    for hparams_set in ("federated_dqn", "federated_dqn_history"):
        _compare_updates(hparams_set)


if __name__ == "__main__":
    app.run(main)
