"""The Atari problems: one generated class for each game and mode."""

import functools

import gymnasium
import numpy as np

from t2rl import registry
from t2rl.env_problem import EnvProblem
from t2rl.envs.batched import BatchedEnv
from t2rl.errors import UsageError
from t2rl.problems.atari import games, roms, scores
from t2rl.problems.atari.emulation import Emulation
from t2rl.problems.atari.hparams import AtariHParams
from t2rl.problems.atari.learner_rules import LearnerRules
from t2rl.problems.atari.native_batch import NativeBatch


class T2TGymEnv(EnvProblem):
    """An Atari game, named by the Gym id in `base_env_name`."""

    hparam_groups = (*EnvProblem.hparam_groups, AtariHParams)
    default_hparams_set = "ppo_atari"
    default_model = "nature_cnn"

    base_env_name: str

    @property
    def agent_observation_space(self) -> gymnasium.Space:
        return self._emulation.observation_space

    @functools.cached_property
    def action_space(self) -> gymnasium.Space:
        return gymnasium.spaces.Discrete(len(roms.inspect(self._emulation.game).actions))

    def make_batched_env(self, num_envs: int, *, training: bool) -> BatchedEnv:
        emulation = self._emulation
        return LearnerRules(NativeBatch(emulation, num_envs), emulation, training=training)

    def return_metrics(self, returns: np.ndarray) -> dict[str, float | None]:
        normalized = scores.human_normalized_score(self._emulation.game, float(returns.mean()))
        return {**super().return_metrics(returns), "human_normalized_score": normalized}

    @property
    def _emulation(self) -> Emulation:
        found = roms.find_game(self.base_env_name)
        if found is None:
            raise UsageError(f"{self.base_env_name!r} is not an Atari id, such as Pong-v4.")
        return Emulation.of(*found, self.context.read(AtariHParams))


for _game in games.ATARI_GAMES:
    for _game_mode in games.ATARI_GAME_MODES:
        _class_name = games.class_name(_game, _game_mode)
        _members = {"base_env_name": games.gym_id(_game, _game_mode), "__module__": __name__}
        # A module attribute, so that the class can be pickled by name.
        globals()[_class_name] = registry.register_problem(games.problem_name(_game, _game_mode))(
            type(_class_name, (T2TGymEnv,), _members)
        )
