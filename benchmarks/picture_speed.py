"""Training steps a CPU-second on pictures, by distinct patches and by convolutions.

The two train in alternate turns on one thread. The last problem's pictures are noise.
"""

import gymnasium
import numpy as np
import torch
from absl import app, flags

from benchmarks.agents import agent_of, seconds_to
from benchmarks.reporting import report

_GAMES = ("pong", "breakout", "space_invaders", "seaquest", "ms_pacman", "enduro", "riverraid")
_PROBLEMS = [*(f"gym_{game}_no_frameskip-v4_random" for game in _GAMES), "gym:T2RLNoise-v0"]
_CHOSEN = flags.DEFINE_multi_string("problem", _PROBLEMS, "Which to train.")
_HPARAMS = flags.DEFINE_string("hparams", "ppo_pixels", "The set, with any overrides.")
_TURNS = flags.DEFINE_integer("turns", 2, "Timed turns of each side, after one that is not.")
_STEPS_A_TURN = 1024


class Noise(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.reset()[0], float(action), False, False, {}


def main(_: list[str]) -> None:
    torch.set_num_threads(1)
    gymnasium.register("T2RLNoise-v0", Noise, max_episode_steps=1000)
    for name in _CHOSEN.value:
        sides = [agent_of(name, f"{_HPARAMS.value},fused={x}") for x in ("true", "false")]
        ends = range(_STEPS_A_TURN, (_TURNS.value + 2) * _STEPS_A_TURN, _STEPS_A_TURN)
        turns = [[seconds_to(each, end) for each in sides] for end in ends]
        own, plain = _TURNS.value * _STEPS_A_TURN / np.sum(turns[1:], 0)
        report(f"{name}, {own:.0f} against {plain:.0f} steps/s", own / plain, unit="times")
        for each in sides:
            each.close()


if __name__ == "__main__":
    app.run(main)
