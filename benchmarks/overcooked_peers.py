"""Times overcooked-ai or JaxMARL for overcooked_speed. It needs those, and not t2rl.

python overcooked_peers.py overcooked_ai|jaxmarl ROW/ROW/... KITCHENS REPEATS
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

HORIZON = 400


def rates(play: Callable[[], object], steps: int, repeats: int) -> list[float]:
    """Returns the steps a CPU-second of each repeat. One more, at first, warms up."""
    found = []
    for _ in range(1 + repeats):
        started = time.process_time()
        play()
        found.append(steps / (time.process_time() - started))
    return found[1:]


def random_actions(kitchens: int) -> np.ndarray:
    return np.random.default_rng(0).integers(6, size=(HORIZON, kitchens, 2))


def _overcooked_ai(rows: Sequence[str], _: int, repeats: int) -> list[float]:
    from overcooked_ai_py.mdp.actions import Action
    from overcooked_ai_py.mdp.overcooked_mdp import OvercookedGridworld

    # Its OvercookedEnv, which wraps these two calls, fails on NumPy 2.
    world = OvercookedGridworld.from_grid(rows)
    actions = [[Action.ALL_ACTIONS[each] for each in joint[0]] for joint in random_actions(1)]

    def play() -> None:
        state = world.get_standard_start_state()
        for joint in actions:
            state, _ = world.get_state_transition(state, joint)
            world.lossless_state_encoding(state)

    return rates(play, HORIZON, repeats)


def _jaxmarl(rows: Sequence[str], kitchens: int, repeats: int) -> list[float]:
    import jax
    from jaxmarl.environments.overcooked.layouts import layout_grid_to_dict
    from jaxmarl.environments.overcooked.overcooked import Overcooked

    jax.config.update("jax_platforms", "cpu")
    env = Overcooked(
        layout_grid_to_dict("\n".join(rows).translate(str.maketrans("XSD12", "WXBAA")))
    )
    keys = jax.random.split(jax.random.key(0), kitchens)
    start, actions = jax.vmap(env.reset)(keys), jax.numpy.asarray(random_actions(kitchens))

    # step_env is its fastest call: `step` also works out a reset, every time.
    @jax.jit
    def step(state: Any, joint: Any) -> Any:
        return jax.vmap(env.step_env)(keys, state, dict(zip(env.agents, joint.T, strict=True)))

    def play() -> None:
        state = start[1]
        for joint in by_time:
            # Returned, so that the compiler cannot drop them.
            observations, state, *_ = step(state, joint)
        jax.block_until_ready(observations)

    by_time = list(actions)
    return rates(play, HORIZON * kitchens, repeats)


if __name__ == "__main__":
    peer = {"overcooked_ai": _overcooked_ai, "jaxmarl": _jaxmarl}[sys.argv[1]]
    print(json.dumps(peer(sys.argv[2].split("/"), int(sys.argv[3]), int(sys.argv[4]))))
