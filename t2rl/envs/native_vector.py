"""A Gymnasium vector environment as a batched environment."""

import gymnasium
import numpy as np

from t2rl.envs.batched import BatchedEnv, Step, first_step


def fits(envs: gymnasium.vector.VectorEnv) -> bool:
    """Says whether its observations are arrays, and it resets within the step that ends."""
    is_array = isinstance(
        envs.single_observation_space, gymnasium.spaces.Box | gymnasium.spaces.Discrete
    )
    mode = envs.metadata.get("autoreset_mode")
    return is_array and mode == gymnasium.vector.AutoresetMode.SAME_STEP


class NativeVector(BatchedEnv):
    """Adapts a vector environment that `fits`."""

    def __init__(self, envs: gymnasium.vector.VectorEnv) -> None:
        self.envs, self.num_envs = envs, envs.num_envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space

    def reset(self, seed: int) -> Step:
        observations, info = self.envs.reset(seed=seed)
        return first_step(self._own(observations), _masks(info))

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, info = self.envs.step(actions[:, 0])
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        observations, final_observations = self._own(observations), None
        if "final_obs" in info:
            final_observations = observations.copy()
            for row in np.flatnonzero(terminated | truncated):
                final_observations[row, 0] = info["final_obs"][row]
        return Step(
            observations,
            np.array(rewards, np.float32)[:, None],
            terminated,
            truncated,
            final_observations,
            _masks(info),
            _masks(info.get("final_info", {})),
        )

    def close(self) -> None:
        self.envs.close()

    def _own(self, observations: np.ndarray) -> np.ndarray:
        return np.array(observations, self.observation_space.dtype, order="C")[:, None]


def _masks(info: dict) -> np.ndarray | None:
    return np.array(info["action_mask"], bool)[:, None] if "action_mask" in info else None
