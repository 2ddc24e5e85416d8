"""One channel as a PettingZoo parallel environment."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import pettingzoo

from t2rl.errors import UsageError
from t2rl.problems.wifi import metrics
from t2rl.problems.wifi.env import TRANSMIT, WAIT, WifiEnv

ByAgent = dict[str, Any]


class WifiParallelEnv(pettingzoo.ParallelEnv):
    """The agents are `station_0` and on. Under Poisson traffic, infos hold an `action_mask`."""

    def __init__(self, env: WifiEnv, max_cycles: int) -> None:
        if max_cycles < 1:
            raise UsageError(f"max_cycles={max_cycles} must be at least 1.")
        self._env = env
        self._seeds = np.random.default_rng()
        self._max_cycles, self._cycles = max_cycles, 0
        self.metadata = {"name": "t2rl_wifi_v0", "render_modes": []}
        self.render_mode = None
        self.possible_agents = [f"station_{index}" for index in range(env.num_agents)]
        self.agents: list[str] = []
        # Copies, so that each agent's space has its own random stream.
        self.observation_spaces = {
            agent: copy.deepcopy(env.observation_space) for agent in self.possible_agents
        }
        self.action_spaces = {
            agent: copy.deepcopy(env.action_space) for agent in self.possible_agents
        }

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict | None = None
    ) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
        step = self._env.reset(int(self._seeds.integers(2**63)))
        self.agents = list(self.possible_agents)
        self._cycles = 0
        return self._by_agent(step.observations[0]), self._infos(step.action_masks)

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise UsageError("No episode is under way. Call reset() first.")
        for agent in self.agents:
            if actions.get(agent) not in (WAIT, TRANSMIT):
                raise UsageError(
                    f"{agent} needs the action {WAIT} (wait) or {TRANSMIT} (transmit), "
                    f"not {actions.get(agent)!r}."
                )
        step = self._env.step(np.array([[actions[agent] for agent in self.agents]]))
        self._cycles += 1
        truncated = self._cycles == self._max_cycles
        if truncated:
            self.agents = []
        return (
            self._by_agent(step.observations[0]),
            self._by_agent(step.rewards[0].tolist()),
            dict.fromkeys(self.possible_agents, False),
            dict.fromkeys(self.possible_agents, truncated),
            self._infos(step.action_masks),
        )

    def metrics(self) -> dict[str, float | None]:
        """Returns the channel's throughput, collision rate and fairness since the last reset."""
        return metrics.summarise(self._env.channels.tally(), self._env.channels.hparams)

    def _by_agent(self, values: Any) -> ByAgent:
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self, masks: np.ndarray | None) -> ByAgent:
        if masks is None:
            return {agent: {} for agent in self.possible_agents}
        return self._by_agent({"action_mask": mask} for mask in masks[0].astype(np.int8))
