"""The worker's half of `GymBatch`: steps Gym environments from and into shared arrays."""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from t2rl.envs import gym_compat
from t2rl.envs.env_group import EnvGroup
from t2rl.envs.failures import env_error
from t2rl.envs.seeding import EpisodeSeeds
from t2rl.errors import UsageError, suggest

# Up to this size, one more copy of an observation costs less than writing it by itself.
_MOST_STACKED_BYTES = 2048


class Extras(NamedTuple):
    """What a group's latest infos held: any action mask so far, and each wanted key's values."""

    masked: bool
    infos: dict[str, list[Any]]


class GymGroup(EnvGroup):
    """Works on its own rows of the batch's arrays. A row is an index less the group's first."""

    def adopt(self, env: Any) -> gymnasium.Env:
        return gym_compat.as_gymnasium(env)

    def share(self, arrays: dict[str, np.ndarray]) -> None:
        rows = slice(self.indices.start, self.indices.stop)
        self._arrays = {name: array[rows] for name, array in arrays.items()}
        self._space = self.envs[self.indices.start].observation_space
        self._is_flattened = gym_compat.array_space(self._space) is not self._space
        is_small = arrays["observations"][0].nbytes <= _MOST_STACKED_BYTES
        self._stacks_quickly = is_small and not self._is_flattened
        self._steps = [self.randoms[index].around(env.step) for index, env in self.envs.items()]

    def begin(
        self,
        seeds: EpisodeSeeds,
        info_keys: Sequence[str],
        episodes: list[int],
        replays: list[np.ndarray],
    ) -> Extras | None:
        """Starts these episodes and replays the actions that each has had so far."""
        self._seeds, self._info_keys, self._episodes = seeds, info_keys, episodes
        self._masked = False
        self._arrays["action_masks"][:] = self._arrays["final_action_masks"][:] = True
        self._arrays["terminated"][:] = False
        outcomes = []
        for row, actions in enumerate(replays):
            try:
                observation, info = self._start_episode(row)
                for action in _native(actions):
                    observation, _, terminated, truncated, info = self._steps[row](action)
                    if terminated or truncated:  # So the replay has gone another way.
                        self._arrays["terminated"][row] = True
                        break
                outcomes.append((observation, info))
            except (Exception, SystemExit) as error:
                raise env_error(self.indices[row], error) from None
        observations, infos = zip(*outcomes, strict=True)
        self._store_observations(observations)
        return self._extras(infos)

    def advance(self) -> Extras | None:
        """Steps every environment, and resets those that end."""
        arrays = self._arrays
        observations: list[Any] = []
        rewards, infos = [], []
        arrays["terminated"].fill(False)
        arrays["truncated"].fill(False)
        try:
            for step, action in zip(self._steps, _native(arrays["actions"]), strict=True):
                result = step(action)
                try:
                    observation, reward, terminated, truncated, info = result
                except (TypeError, ValueError):
                    raise UsageError(
                        f"step returned {result!r:.200}. A gymnasium.Env must return "
                        "(observation, reward, terminated, truncated, info)."
                    ) from None
                if terminated or truncated:
                    row = len(observations)
                    arrays["terminated"][row], arrays["truncated"][row] = terminated, truncated
                    observation, info = self._next_episode(row, observation, info)
                rewards.append(
                    reward if type(reward) is float else np.asarray(reward, float).item()
                )
                infos.append(info)
                observations.append(observation)
        except (Exception, SystemExit) as error:
            raise env_error(self.indices[len(observations)], error) from None
        arrays["rewards"][:] = rewards
        self._store_observations(observations)
        return self._extras(infos) if self._masked or self._info_keys or any(infos) else None

    def _next_episode(self, row: int, observation: Any, info: dict[str, Any]) -> tuple[Any, Any]:
        self._arrays["final_observations"][row] = gym_compat.to_array(self._space, observation)
        if info or self._masked:
            self._store_mask(self._arrays["final_action_masks"], row, info)
        self._episodes[row] += 1
        return self._start_episode(row)

    def _start_episode(self, row: int) -> tuple[Any, Any]:
        index = self.indices[row]
        result = self.reset(index, self._seeds(index, self._episodes[row]), {})
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UsageError(
                f"reset returned {result!r:.200}. A gymnasium.Env must return (observation, info)."
            )
        return result

    def _store_observations(self, observations: Sequence[Any]) -> None:
        target = self._arrays["observations"]
        if self._stacks_quickly:
            # Whatever is wrong with them, the slow way below names the environment.
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                stacked = np.array(observations, target.dtype)
                if stacked.shape == target.shape:
                    target[:] = stacked
                    return
        for row, observation in enumerate(observations):
            try:
                if self._is_flattened or getattr(observation, "shape", None) != target.shape[1:]:
                    observation = gym_compat.to_array(self._space, observation)
                target[row] = observation
            except Exception as error:
                raise env_error(self.indices[row], error) from None

    def _extras(self, infos: Sequence[dict[str, Any]]) -> Extras | None:
        wanted: dict[str, list[Any]] = {key: [] for key in self._info_keys}
        for row, info in enumerate(infos):
            try:
                if self._masked or "action_mask" in info:
                    self._store_mask(self._arrays["action_masks"], row, info)
                for key, values in wanted.items():
                    if key not in info:
                        raise UsageError(
                            f"info has no {key!r}, which info_keys asks of every reset and step."
                            + suggest(key, info)
                        )
                    values.append(copy.copy(info[key]))
            except Exception as error:
                raise env_error(self.indices[row], error) from None
        return Extras(self._masked, wanted) if self._masked or wanted else None

    def _store_mask(self, masks: np.ndarray, row: int, info: dict[str, Any]) -> None:
        mask = info.get("action_mask")
        if mask is None or not masks.size:
            masks[row] = True
            return
        if np.shape(mask) != masks.shape[1:]:
            raise UsageError(
                f'info["action_mask"] has shape {np.shape(mask)}. It needs one flag for each of '
                f"the {masks.shape[1]} actions."
            )
        masks[row] = mask
        self._masked = True


def _native(actions: np.ndarray) -> Any:
    """Returns actions that an environment may keep or change: ints, or arrays of its own."""
    if actions.ndim == 1 and actions.dtype.kind in "iu":
        return actions.tolist()
    return actions.copy()
