"""The base of agents that learn from a replay."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from t2rl.agent import Model, State
from t2rl.agents import fused
from t2rl.agents.env_agent import EnvAgent
from t2rl.agents.parts import (
    PinkNoise,
    Replay,
    RewardHParams,
    RewardStatistics,
    Transition,
    Transitions,
)
from t2rl.agents.parts.acceleration import in_run_precision
from t2rl.agents.parts.collector import Explore
from t2rl.agents.parts.hindsight import HindsightReplay, require_goals
from t2rl.env_problem import EnvProblem
from t2rl.envs import trees
from t2rl.envs.batched import Step
from t2rl.evaluation import Mean, Metrics
from t2rl.hparams import Group, HParamGroup, hparam
from t2rl.optimizers import Optimization, OptimizerHParams
from t2rl.policies.normalization import MOST_DEVIATIONS, TreeInputs
from t2rl.runtime.transfers import to_device, to_host


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayHParams(HParamGroup):
    """What is remembered, and how often it is learnt from. Steps count over all environments."""

    replay_size: int = hparam(
        100_000, "Steps remembered.", at_least=1, aliases=("buffer_size",), takes_memory=True
    )
    save_replay: bool = hparam(
        True, "Checkpoints hold the replay. Without it, a resumed run refills it.", may_change=True
    )
    learning_starts: int = hparam(1000, "Steps before the first update.", at_least=0)
    batch_size: int = hparam(
        32, "Samples in an update, for each agent.", at_least=1, takes_memory=True
    )
    train_frequency: int = hparam(4, "Steps between updates.", at_least=1)
    gradient_steps: int = hparam(1, "Updates each time.", at_least=1, at_most=1000)
    n_step: int = hparam(1, "Rewards summed before bootstrapping.", at_least=1, at_most=1000)
    her: bool = hparam(False, "Replay steps with goals that their episodes went on to reach.")
    her_share: float = hparam(0.8, "The share of samples that get such a goal.", above=0, at_most=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorHParams(HParamGroup):
    """How an actor explores, and how often it learns from its critics."""

    actor_delay: int = hparam(2, "Updates of the critics for each of the actor.", at_least=1)
    noise_persistence: float = hparam(
        1.0,
        "The most steps for which continuous exploration pushes one way; 1 is white noise.",
        at_least=1,
        at_most=1e6,
    )


class ReplayAgent(EnvAgent):
    """Acts, remembers, and hands its subclass samples to learn from.

    Attributes:
        learning_starts: The step of the first update. It moves if a resumed run has no replay.
    """

    hparam_groups: ClassVar[tuple[Group, ...]] = (ReplayHParams, RewardHParams)
    is_data_parallel = True

    @classmethod
    def check_fit(cls, problem: Any, model: Model) -> None:
        super().check_fit(problem, model)
        if problem.context.read(ReplayHParams).her:
            require_goals(problem.agent_observation_space, problem.name)

    def __init__(self, problem: EnvProblem, policy: Any, train_steps: int) -> None:
        super().__init__(problem, policy, train_steps)
        self.replay_hparams = hparams = self.context.read(ReplayHParams)
        self.reward_hparams = self.context.read(RewardHParams)
        sizes, is_saved = (hparams.replay_size, hparams.n_step), hparams.save_replay
        self.replay = (
            HindsightReplay(self.collector, *sizes, share=hparams.her_share, is_saved=is_saved)
            if hparams.her
            else Replay(self.collector, *sizes, is_saved=is_saved)
        )
        self.rewards = RewardStatistics(self.reward_hparams.discount)
        self.learning_starts = hparams.learning_starts

    @property
    def is_learning(self) -> bool:
        return self.step >= self.replay_hparams.learning_starts

    def turn(self) -> tuple[int, int]:
        """Returns the steps at which the coming call of `batches` begins and ends."""
        return self.step, self.step + self.collector.steps_in_a_turn() * self.collector.stride

    def batches(self, explore: Explore | None = None) -> Iterator[Transitions]:
        """Plays one turn, and yields a sample whenever an update is due.

        Args:
            explore: Chooses the actions, in place of the policy's `explore`.
        """
        for _ in range(self.collector.steps_in_a_turn()):
            self.remember(self.collector.step(explore))
            for _ in range(self.updates_due()):
                yield self.sample()

    def remember(self, transition: Transition) -> None:
        """Stores a `transition`, and adds it to the statistics."""
        before, _, after, _ = transition
        self.replay.add(transition._replace(after=self._with_familiar_ends(before, after)))
        rewards = [after.rewards]
        if isinstance(self.replay, HindsightReplay):
            # Relabelled goals and rewards must be standardised as well as the real ones are.
            rewards.append(self.replay.observe_success(transition))
        for each in rewards if self.reward_hparams.normalize_rewards else ():
            self.rewards.observe(each, after.terminated[:, None], before.present)

    def updates_due(self) -> int:
        """Returns how many updates the latest step calls for."""
        if self.step < self.learning_starts or not self.replay.can_sample:
            return 0
        hparams = self.replay_hparams
        return self.collector.passed(hparams.train_frequency) * hparams.gradient_steps

    def sample(self) -> Transitions:
        """Returns a batch whose returns are on the scale that the agent learns at."""
        batch = self.replay.sample(self.replay_hparams.batch_size, self.reward_hparams.discount)
        baseline, unit = self.baseline_and_unit()
        returns = batch.returns - baseline * (1 - batch.discounts) if baseline else batch.returns
        return batch._replace(returns=returns * (self.reward_hparams.reward_scale / unit))

    def baseline_and_unit(self) -> tuple[float, float]:
        """Returns what to take off every value, and what to divide the rest by."""
        return self.rewards.baseline_and_size()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if state["replay"] is None:
            self.learning_starts = self.step + self.replay_hparams.learning_starts

    def _with_familiar_ends(self, before: Step, after: Step) -> Step:
        """Returns `after` with no outliers in the last observations of what was cut short.

        Nothing trains the value of such an observation, so an outlier's can feed on itself.
        """
        if after.truncated.any():
            final = self._without_outliers(
                after.final_observations, before.observations, after.truncated[:, None]
            )
            after = after._replace(final_observations=final)
        if after.truncated_agents is not None:
            left = after.truncated_agents & ~(after.truncated | after.terminated)[:, None]
            if left.any():
                last = self._without_outliers(after.observations, before.observations, left)
                after = after._replace(observations=last)
        return after

    def _without_outliers(self, last: Any, previous: Any, is_cut: np.ndarray) -> Any:
        """Gives the outliers of `last` their `previous` values, where `is_cut`, [envs, agents]."""
        inputs = self.policy.inputs
        parts: Iterator[Any] = iter(inputs.leaves if isinstance(inputs, TreeInputs) else [inputs])

        def mended(_: object, leaf: np.ndarray, earlier: np.ndarray) -> np.ndarray:
            if (moments := next(parts).moments) is None:
                return leaf
            deviations = to_host(moments(to_device(self.collector.device, leaf)).abs())
            rows = is_cut.reshape(*is_cut.shape, *[1] * (leaf.ndim - 2))
            return np.where(rows & (deviations >= MOST_DEVIATIONS), earlier, leaf)

        result: Any = trees.map_leaves(mended, self.policy.observation_space, last, previous)
        if self.replay_hparams.her:  # Rewards are computed from these.
            result |= {name: last[name] for name in ("achieved_goal", "desired_goal")}
        return result


class TwinCriticAgent(ReplayAgent):
    """Trains two critics at every update, and the actor at every few.

    Args:
        problem: As for any `EnvAgent`.
        policy: It has a `network`, which is the actor, and `critics`.
        train_steps: The length of the run.
        *with_actor: Other parameters that the actor's optimiser changes.

    Attributes:
        actor_figures: The names of what an update of the actor returns.
        is_actor_random: Whether that update takes noise, as the critics' does.
    """

    hparam_groups: ClassVar[tuple[Group, ...]] = (ActorHParams, OptimizerHParams)
    actor_figures: ClassVar[tuple[str, ...]] = ("actor_loss",)
    is_actor_random: ClassVar[bool] = False

    # Each takes a batch and any noise, and returns a loss and its figures.
    _critic_loss: Callable[..., tuple[torch.Tensor, torch.Tensor]]
    _actor_loss: Callable[..., tuple[torch.Tensor, torch.Tensor]]
    _explore: Callable[..., torch.Tensor]

    def __init__(
        self, problem: EnvProblem, policy: Any, train_steps: int, *with_actor: torch.Tensor
    ) -> None:
        super().__init__(problem, policy, train_steps)
        read = self.context.read
        self.actor_hparams, self.critic_hparams = read(ActorHParams), read(policy.critic_group)
        self.actor_optimization, self.critic_optimization = (
            Optimization(each, read(OptimizerHParams), train_steps)
            for each in ([*policy.network.parameters(), *with_actor], policy.critics.parameters())
        )
        self.noise = PinkNoise(self.collector, self.actor_hparams.noise_persistence)
        self.updates = 0
        self._actor = in_run_precision(policy.network.__call__, self.context)
        self._critics = in_run_precision(policy.critics.__call__, self.context)
        self._loss_of_critics = self.compiled(self._critic_loss)
        self._loss_of_actor = self.compiled(self._actor_loss)
        self._update_critics = self.graphed(self._descend_critics)
        self._update_actor = self.graphed(self._descend_actor)

    def advance(self) -> Metrics:
        self.actor_optimization.schedule(*self.turn())
        learning_rate = self.critic_optimization.schedule(*self.turn())
        of_critics, of_actor = [], []
        for batch in self.batches(self._explore):
            of_critics.append(self._update_critics(batch, self.noise.white(batch.returns)))
            self.updates += 1
            if self.updates % self.actor_hparams.actor_delay == 0:
                noise = [self.noise.white(batch.returns)] if self.is_actor_random else []
                of_actor.append(self._update_actor(batch, *noise))
        return {
            **self.collector.metrics(),
            **averaged(of_critics, "critic_loss", "action_value"),
            **averaged(of_actor, *self.actor_figures),
            "learning_rate": learning_rate,
        }

    def _descend_critics(self, batch: Transitions, noise: torch.Tensor) -> torch.Tensor:
        loss, figures = self._loss_of_critics(batch, noise)
        self.critic_optimization.descend(loss, copies=self.policy.copies)
        return figures

    def _descend_actor(self, batch: Transitions, *noise: torch.Tensor) -> torch.Tensor:
        loss, figures = self._loss_of_actor(batch, *noise)
        self.actor_optimization.descend(loss, copies=self.policy.copies)
        return figures

    def _can_fuse(self) -> bool:
        return fused.cover(self.policy, self.context) and self.policy.critics.encoder is None

    def _fuse(self, updates: Any) -> None:
        self._update_critics, self._update_actor = updates.descend_critics, updates.descend_actor
        fused.act_with(updates.act, self.collector)


def averaged(results: Sequence[torch.Tensor], *names: str) -> Metrics:
    """Returns the means of some updates' `results`, each of which has a number for each name."""
    if not results:
        return dict.fromkeys(names)
    means = torch.stack(list(results)).mean(0).tolist()
    return {name: Mean(mean, len(results)) for name, mean in zip(names, means, strict=True)}
