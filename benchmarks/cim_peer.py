"""Times MARO for cim_speed. It needs pymaro, and so Python 3.9, and not t2rl.

python cim_peer.py TOPOLOGY TICKS EPISODES
"""

import json
import os
import pathlib
import random
import statistics
import sys
import time
from typing import Any


def ticks_a_second(env: Any, actions: Any, ticks: int, episodes: int) -> float:
    """Plays random quantities through MARO's interface. `actions` has Action and ActionType."""
    generator, kinds, rates = random.Random(0), actions.ActionType, []
    for _ in range(episodes):
        started = time.process_time()
        env.reset()
        _, event, done = env.step(None)
        while not done:
            quantity = generator.randint(-event.action_scope.load, event.action_scope.discharge)
            kind = kinds.DISCHARGE if quantity > 0 else kinds.LOAD
            action = actions.Action(event.vessel_idx, event.port_idx, abs(quantity), kind)
            _, event, done = env.step(action)
        rates.append(ticks / (time.process_time() - started))
    return statistics.median(rates)


def main(topology: str, ticks: int, episodes: int) -> None:
    # Otherwise importing MARO unpacks files into the home folder.
    os.environ["SKIP_DEPLOYMENT"] = "TRUE"
    from maro.simulator import Env
    from maro.simulator.scenarios.cim import common

    env = Env(scenario="cim", topology=topology, durations=ticks)
    folder = pathlib.Path(common.__file__).parent / "topologies" / topology
    print(json.dumps({"rate": ticks_a_second(env, common, ticks, episodes), "folder": str(folder)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
