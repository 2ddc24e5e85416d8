"""What all Overcooked problems share: a kitchen, and a learner's view of it."""

import dataclasses
import functools
import hashlib
import pathlib
from collections.abc import Mapping
from typing import ClassVar

import gymnasium

from t2rl.env_problem import EnvProblem, EpisodeHParams
from t2rl.errors import UsageError
from t2rl.evaluation import Evaluation, Picture
from t2rl.hparams import Group
from t2rl.io import videos
from t2rl.policies.acting_policy import ActingPolicy
from t2rl.policies.actor_critic import ActorCritic
from t2rl.problems.overcooked import CUSTOM
from t2rl.problems.overcooked.env import drawing
from t2rl.problems.overcooked.env.kitchen_env import KitchenEnv
from t2rl.problems.overcooked.hparams import CookHParams, LayoutHParams, ScoringHParams
from t2rl.problems.overcooked.kitchen.state import NUM_ACTIONS
from t2rl.problems.overcooked.layout import Layout, load_layout
from t2rl.problems.overcooked.layout.builtin_layouts import LAYOUTS
from t2rl.problems.overcooked.layout.solvability import check_scorable
from t2rl.problems.overcooked.layout.start_state import Start
from t2rl.problems.overcooked.pair import load_agents
from t2rl.problems.overcooked.partners import actor_files
from t2rl.problems.overcooked.partners.players import Player
from t2rl.problems.overcooked.play.playable import PlayableKitchen
from t2rl.problems.overcooked.scoring import report
from t2rl.problems.overcooked.scoring.eval_set import EvalSet, find_eval_set, how_to_build
from t2rl.problems.overcooked.simulator import observation_space
from t2rl.runtime import ranks
from t2rl.runtime.context import DataSource


class OvercookedProblem(PlayableKitchen, EnvProblem):
    """A score is what both cooks serve in 400 steps, with their actions sampled.

    Attributes:
        layout_name: A built-in layout, the path of a .layout file, or CUSTOM.
    """

    hparam_groups: ClassVar[tuple[Group, ...]] = (LayoutHParams, CookHParams, ScoringHParams)
    dropped_hparam_groups = (EpisodeHParams,)
    headline_metric = "score"
    metric_directions: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("score", *(x + y for x in ("br_prox", "zero_shot_score") for y in ("", "_mid", "_final"))),
        "higher",
    )
    default_model = "mlp"
    frames_per_second = drawing.FRAMES_PER_SECOND
    action_space = gymnasium.spaces.Discrete(NUM_ACTIONS)

    layout_name: str

    @functools.cached_property
    def layout(self) -> Layout:
        hparams = self.context.read(LayoutHParams)
        if self.layout_name != CUSTOM and hparams.layout_file:
            raise UsageError(
                f"{self.name} has a layout of its own. For layout_file, use "
                f"{self.name.replace(self.layout_name, CUSTOM)}."
            )
        if self.layout_name == CUSTOM and not hparams.layout_file:
            raise UsageError(f"{self.name} needs a kitchen. Add --hparams=layout_file=FILE.")
        source = hparams.layout_file or self.layout_name
        layout = load_layout(source, hparams.rules)
        was_multi = layout.rules == "overcooked_ai" or (
            layout.rules == "hsp" and source not in LAYOUTS
        )
        if hparams.rules_version == 1 and was_multi and not hparams.rules:
            layout = load_layout(source, "multi")
        # The name is in the pool's paths and the partners' seeds, so it outlasts the file's.
        stored = self.context.stored_data
        name = pathlib.Path(str(stored.parts.get("layout", "")) if stored else "").name
        return layout if name in ("", "..") else dataclasses.replace(layout, name=name)

    @property
    def observation_space(self) -> gymnasium.Space:  # type: ignore[override]
        return observation_space(self.layout, self.observation)

    @property
    def observation(self) -> str:
        return self.context.read(CookHParams).observation

    def data_source(self) -> DataSource | None:
        layout, hparams = self.layout, self.context.read(LayoutHParams)
        check_scorable(layout)
        if self.eval_set:
            self.eval_set.refuse_overlap("The learner", self.met_partners())
        if self.layout_name in LAYOUTS:
            return None
        note = f"{layout.name} is played under the {layout.rules} rules; rules= chooses others."
        # Without a start state, the text is the one that older runs hashed.
        content = repr(layout).replace(f", start={Start()!r}", "")
        return DataSource(
            label=str(hparams.layout_file or self.layout_name),
            fingerprint=hashlib.sha256(content.encode()).hexdigest(),
            parts={"layout": layout.name},
            notes=() if hparams.rules else (note,),
        )

    @functools.cached_property
    def eval_set(self) -> EvalSet | None:
        named = self.context.read(ScoringHParams).eval_set
        return find_eval_set(self.layout, named, self.context.data_dir)

    def met_partners(self) -> frozenset[str]:
        """Returns the digests of the actor files that the policy, or its warm start, has met."""
        # An evaluation may name other partners or another problem. The run's actor knows better.
        context = self.context
        run = context.output_dir if context.trained_with else context.warm_start_from
        run = run.parent.parent if run and run.is_file() else run
        if run and (run / actor_files.RUN_ACTOR).is_file():
            return actor_files.recorded_partners(run / actor_files.RUN_ACTOR)
        return frozenset()

    def with_br_prox(self, evaluation: Evaluation, players: Mapping[str, Player]) -> Evaluation:
        """Adds the scores with the evaluation set, or says how to build one.

        Args:
            players: `policy`, and any of the evaluation's baselines.
        """
        if not self.eval_set:
            return dataclasses.replace(evaluation, notes=[*evaluation.notes, self._how_to_build()])
        added = report.evaluate(self.eval_set, players)
        baselines = {**evaluation.baselines, **added.baselines}
        return dataclasses.replace(
            evaluation,
            metrics={**evaluation.metrics, **added.metrics},
            baselines={x: {**evaluation.baselines.get(x, {}), **y} for x, y in baselines.items()},
            notes=[*evaluation.notes, *added.notes],
            sections=[*added.sections, *evaluation.sections],
            documents={**evaluation.documents, **added.documents},
        )

    def score_predictions(self, path: pathlib.Path) -> Evaluation:
        """Scores an actor file, such as one of ZSC-Eval's, with the evaluation set."""
        if not self.eval_set:
            raise UsageError(self._how_to_build())
        players = load_agents([path], self.layout)
        if len(players) != 1:
            raise UsageError(f"{path} holds {len(players)} actors. Name one actor file.")
        return report.evaluate(self.eval_set, {"policy": players[0]})

    def _how_to_build(self) -> str:
        source = self.context.read(LayoutHParams).layout_file or self.layout_name
        return how_to_build(source, self.layout, self.context.data_dir)

    def make_kitchen_env(self, num_envs: int, *, training: bool, device: str = "cpu") -> KitchenEnv:
        hparams = self.context.read(CookHParams)
        horizon = hparams.reward_shaping_horizon if training else None
        return hparams.make_env(self.layout, num_envs, horizon and ranks.share_of(horizon), device)

    def animation(self, policy: ActingPolicy, title: str) -> Picture:
        content = videos.preview(self.frames(policy), self.frames_per_second)
        return Picture(title, content, media_type="image/gif")

    def actor_documents(self, policy: ActingPolicy) -> dict[str, bytes]:
        """Returns the policy as an actor file, if it is one that any seat can be given."""
        if not (isinstance(policy, ActorCritic) and policy.copies == 1):
            return {}
        state, model = policy.state_dict(), policy.model
        file = actor_files.encode_actor(
            state, self.layout, model, self.context, self.met_partners()
        )
        return {actor_files.RUN_ACTOR: file}
