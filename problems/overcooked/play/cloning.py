"""Behaviour cloning: the `supervised` agent learns to do what people did in saved games."""

import dataclasses
import functools
import hashlib
import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import yaml

from t2rl import registry
from t2rl.data_generators.supervised_problem import SupervisedProblem
from t2rl.errors import IncompatibleError, UsageError
from t2rl.evaluation import Evaluation, Metrics
from t2rl.policies.actor_critic import ActorCritic
from t2rl.policies.supervised_policy import SupervisedPolicy, Vocabularies
from t2rl.problem import SAVED_GAME_PATTERN
from t2rl.problems.overcooked import CUSTOM
from t2rl.problems.overcooked.hparams import CookHParams, LayoutHParams, ScoringHParams
from t2rl.problems.overcooked.kitchen.state import NUM_ACTIONS, STAY
from t2rl.problems.overcooked.layout import Layout
from t2rl.problems.overcooked.layout.builtin_layouts import LAYOUTS
from t2rl.problems.overcooked.partners.actor_files import RUN_ACTOR
from t2rl.problems.overcooked.play import saved_game
from t2rl.problems.overcooked.play.playable import PlayableKitchen
from t2rl.problems.overcooked.play.saved_game import SavedGame
from t2rl.runtime.context import DataSource

POPULATION_FILE = "population.yml"

# Neighbouring steps are alike, so whole stretches are held out: one in ten for each purpose.
_STRETCH = 20
_SPLITS = (*["train"] * 4, "validation", *["train"] * 4, "test")


def split_of(step: int) -> str:
    """Shifts the held-out stretches each round, or they would be the same part of every game."""
    rounds, place = divmod(step // _STRETCH, len(_SPLITS))
    return _SPLITS[(place + rounds) % len(_SPLITS)]


class Choice(NamedTuple):
    observation: np.ndarray
    action: int


class _Choices(list[Choice]):
    def take(self, numbers: Sequence[int]) -> list[Choice]:
        return [self[number] for number in numbers]


class ClonePolicy(SupervisedPolicy[Choice]):
    """Its `model` is a cook like any that PPO trains, with a critic that learns nothing."""

    model: ActorCritic

    def length(self, example: Choice) -> int:
        return 1

    def tensors(self, examples: Sequence[Choice]) -> tuple[tuple[object, ...], torch.Tensor]:
        observations, actions = (
            torch.as_tensor(np.array(part), device=self.device)[:, None]
            for part in zip(*examples, strict=True)
        )
        return (self.model.inputs(observations),), actions.long()


class CloneProblem(PlayableKitchen, SupervisedProblem):
    """A cook learns the person's side of the games that t2rl-play saved under --data_dir."""

    hparam_groups = (LayoutHParams, CookHParams, ScoringHParams)
    default_hparams_set = "clone_overcooked"
    default_model = "mlp"
    selection_metric = "log_likelihood"

    layout_name: str

    @functools.cached_property
    def _self_play(self) -> Any:
        """The same kitchen's self-play problem, which builds, scores and records a cook."""
        problem = registry.problem(f"overcooked_{self.layout_name}_sp")
        # The folder of games is not where evaluation sets are kept.
        problem.name, problem.context = self.name, dataclasses.replace(self.context, data_dir=None)
        return problem

    @property
    def layout(self) -> Layout:
        return self._self_play.layout

    @property
    def observation(self) -> str:
        return self._self_play.observation

    def data_source(self) -> DataSource:
        games, notes = self._games
        content = saved_game.layout_data(self.layout) | {"name": None}
        played = [(game.seat, [step.actions for step in game.steps]) for game in games]
        return DataSource(
            label=str(self.context.data_dir),
            fingerprint=hashlib.sha256(repr((content, played)).encode()).hexdigest(),
            parts={f"game {game.seed}": str(len(game.steps)) for game in games},
            notes=tuple(notes),
        )

    def check_model(self, model: object) -> None:
        """Any model that PPO can use is tried as the policy is made."""

    def make_policy(self, model: type, stored: Vocabularies | None) -> ClonePolicy:
        cook = ActorCritic(self._self_play, model)
        if cook.memory_size:
            raise IncompatibleError("A clone learns single steps. Use a model without a memory.")
        assert cook.critic
        cook.critic.requires_grad_(False)
        return ClonePolicy(cook, {})

    def training_examples(self, policy: ClonePolicy) -> _Choices:
        return self._choices["train"]

    def validate(self, policy: ClonePolicy) -> Metrics:
        return self._fit(policy, "validation")

    def evaluate(self, policy: ClonePolicy) -> Evaluation:
        played = self._self_play.evaluate(policy.model)
        seen, held_out = ([each.action for each in self._choices[x]] for x in ("train", "test"))
        shares = (np.bincount(seen, minlength=NUM_ACTIONS) + 1) / (len(seen) + NUM_ACTIONS)
        blind = {
            "accuracy": held_out.count(int(shares.argmax())) / len(held_out),
            "log_likelihood": float(np.log(shares[held_out]).mean()),
        }
        population = {"clone": {"model_path": {"actor": RUN_ACTOR}}}
        return dataclasses.replace(
            played,
            metrics={**self._fit(policy, "test"), **played.metrics},
            baselines={"action_frequencies": blind, **played.baselines},
            notes=[
                f"accuracy is on {len(held_out):,} held-out steps, and score is with itself.",
                *played.notes,
            ],
            documents={**played.documents, POPULATION_FILE: yaml.safe_dump(population).encode()},
        )

    def make_partner(self, name: str, policy: ClonePolicy) -> Any:
        return super().make_partner(name, policy.model)

    def write_video(self, policy: ClonePolicy, path: pathlib.Path) -> None:
        self._self_play.write_video(policy.model, path)

    def export(self, policy: ClonePolicy, path: pathlib.Path) -> None:
        self._self_play.export(policy.model, path)

    @torch.no_grad()
    def _fit(self, policy: ClonePolicy, split: str) -> Metrics:
        logits, actions = policy.predict(self._choices[split])
        likelihoods = logits.log_softmax(-1).gather(-1, actions[..., None])
        return {
            "accuracy": (logits.argmax(-1) == actions).float().mean().item(),
            "log_likelihood": likelihoods.mean().item(),
        }

    @functools.cached_property
    def _games(self) -> tuple[list[SavedGame], list[str]]:
        """The games to learn from, and notes. A stored run keeps to those that it began with."""
        folder, layout, stored = self.context.data_dir, self.layout, self.context.stored_data
        if not folder:
            raise UsageError(
                f"{self.name} learns from saved games. Name their folder in --data_dir."
            )
        found = [saved_game.read(path) for path in folder.rglob(SAVED_GAME_PATTERN)]
        # By seed, so that neither a copy of a game nor its file's name changes anything.
        found.sort(key=lambda game: (game.seed, len(game.steps)))
        real = {game.seed: game for game in found if game.steps and not game.is_practice}.values()
        games = [x for x in real if dataclasses.replace(x.layout, name=layout.name) == layout]
        notes = []
        if others := len(real) - len(games):
            notes.append(f"Games in other kitchens or under other rules are left out: {others}.")
        steps = sum(len(game.steps) for game in games)
        if stored:
            for game in games:
                del game.steps[int(stored.parts.get(f"game {game.seed}", 0)) :]
            games = [game for game in games if game.steps]
            if later := steps - sum(len(game.steps) for game in games):
                notes.append(
                    f"{later:,} steps were saved after this run began, and are left out. To learn "
                    "from them too, use another --output_dir."
                )
        if steps < _STRETCH * len(_SPLITS):
            raise UsageError(
                f"{folder} holds {steps} steps of play in {layout.name}, and a clone needs "
                f"{_STRETCH * len(_SPLITS)}. Play more with t2rl-play, or check --data_dir. "
                + " ".join(notes)
            )
        return games, notes

    @functools.cached_property
    def _choices(self) -> dict[str, _Choices]:
        splits, count = {name: _Choices() for name in _SPLITS}, 0
        for game in self._games[0]:
            for step, (kitchens, _) in zip(game.steps, saved_game.states(game), strict=False):
                action = step.actions[game.seat]
                # A key that did nothing is a step of standing still, and the mask will hide it.
                action = action if kitchens.masks()[0, game.seat, action] else STAY
                seen = kitchens.observe(self.observation)[0, game.seat].copy()
                splits[split_of(count)].append(Choice(seen, action))
                count += 1
        return splits


for _layout in (*LAYOUTS, CUSTOM):
    registry.generate_problem(
        f"overcooked_{_layout}_clone", CloneProblem, module=__name__, layout_name=_layout
    )
