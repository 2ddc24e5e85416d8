"""Deep Q-learning (Mnih et al., 2015), with double, dueling and n-step options."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch

from t2rl import registry
from t2rl.agents import fused
from t2rl.agents.parts import TargetNetwork, Transition, Transitions, rl_math
from t2rl.agents.parts.acceleration import FusedHParams, in_run_precision
from t2rl.agents.replay_agent import ReplayAgent, ReplayHParams
from t2rl.env_problem import EnvProblem
from t2rl.errors import UsageError
from t2rl.evaluation import Metrics
from t2rl.hparams import hparam
from t2rl.optimizers import Optimization, OptimizerHParams, schedules
from t2rl.policies.distributions import Masks
from t2rl.policies.q_policy import QPolicy, QPolicyHParams
from t2rl.runtime import ranks

_LOSSES: dict[str, Callable[..., torch.Tensor]] = {
    "huber": torch.nn.functional.huber_loss,
    "squared": torch.nn.functional.mse_loss,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNHParams(ReplayHParams):
    """How DQN explores and learns. Steps are counted over all environments."""

    target_update_interval: int = hparam(1000, "Steps between moves of the target.", at_least=1)
    target_update_rate: float = hparam(1.0, "How far it moves; 1 copies.", above=0, at_most=1)
    double_q: bool = hparam(False, "The online network picks the action that the target values.")
    q_loss: str = hparam("huber", "The loss on an action's value.", choices=tuple(_LOSSES))
    epsilon_start: float = hparam(1.0, "The first share of random actions.", at_least=0, at_most=1)
    epsilon_end: float = hparam(0.01, "Its last value.", at_least=0, at_most=1)
    epsilon_schedule: str = hparam("linear", "How it gets there.", choices=schedules.NAMES)
    exploration_fraction: float = hparam(0.1, "The share of the run that takes.", above=0)
    exploration_repeat: int = hparam(
        1, "Steps of an environment for which a random action is kept.", at_least=1
    )

    def check(self) -> None:
        if self.epsilon_schedule == "exponential" and not (self.epsilon_start and self.epsilon_end):
            raise UsageError("An exponential schedule needs epsilon_start and epsilon_end above 0.")

    def epsilon_at(self, progress: float) -> float:
        progress /= self.exploration_fraction
        return schedules.interpolate(
            self.epsilon_schedule, self.epsilon_start, self.epsilon_end, progress
        )


def q_loss(
    values: torch.Tensor, targets: torch.Tensor, batch: Transitions, kind: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the loss on the values, [batch, agents, actions], of the actions taken, and those."""
    taken = values.gather(-1, batch.actions[..., None]).squeeze(-1)
    return rl_math.mean(_LOSSES[kind](taken, targets, reduction="none"), batch.weights), taken


@registry.register_agent("dqn")
class DQN(ReplayAgent):
    """Learns the value of each action, and takes the best."""

    hparam_groups = (DQNHParams, QPolicyHParams, OptimizerHParams, FusedHParams)
    policy_class: ClassVar[type[QPolicy]] = QPolicy
    is_data_parallel = True

    policy: QPolicy

    def __init__(self, problem: EnvProblem, policy: QPolicy, train_steps: int) -> None:
        super().__init__(problem, policy, train_steps)
        read = self.context.read
        self.hparams = read(DQNHParams)
        self.optimization = Optimization(policy.parameters(), read(OptimizerHParams), train_steps)
        self.target = TargetNetwork(policy.network)
        self._action_values = in_run_precision(policy.action_values, self.context)
        self._loss = self.compiled(self._batch_loss)
        self._update = self.graphed(self._descend)
        # A subclass may change the update in ways that the kernels would not see.
        if type(self) is DQN and fused.cover(policy, self.context):
            # Imported late, since it loads numba.
            from t2rl.agents.fused.q_learning import FusedDQN

            self._update = update = FusedDQN(self)
            fused.act_with(update.online, self.collector)

    def advance(self) -> Metrics:
        hparams, collector = self.hparams, self.collector
        steps = collector.steps_in_a_turn()
        learning_rate = self.optimization.schedule(self.step, self.step + steps * collector.stride)
        results = []
        for _ in range(steps):
            epsilon = self.epsilon()
            self.remember(transition := collector.step(self._explore))
            results += [self._update(self.sample()) for _ in range(self.updates_due())]
            moves = collector.passed(hparams.target_update_interval)
            self.target.follow(hparams.target_update_rate, moves)
            self.after_step(transition)
        loss, value = torch.stack(results).mean(0).tolist() if results else (None, None)
        return {
            **collector.metrics(),
            "loss": loss,
            "action_value": value,
            "epsilon": epsilon,
            "learning_rate": learning_rate,
        }

    def epsilon(self) -> float:
        """Returns the present share of random actions."""
        return self.hparams.epsilon_at(self.step / self.train_steps)

    def after_step(self, transition: Transition) -> None:
        """Called after each step of the batch and its updates, for subclasses to act on."""

    def baseline_and_unit(self) -> tuple[float, float]:
        return self.rewards.baseline_and_unit()

    def _explore(
        self, values: torch.Tensor, masks: Masks, generator: np.random.Generator
    ) -> torch.Tensor:
        if (repeat := self.hparams.exploration_repeat) > 1:
            # It draws the same numbers at each step of a stretch.
            purpose = f"exploration {self.step // (self.collector.stride * repeat)}"
            generator = np.random.default_rng(self.context.seed_for(ranks.own(purpose)))
        return self.policy.explore(values, masks, generator, self.epsilon())

    def _descend(self, batch: Transitions) -> torch.Tensor:
        """Takes one gradient step. Returns the loss and the mean value of the actions taken."""
        loss, figures = self._loss(batch)
        self.optimization.descend(loss, copies=self.policy.copies)
        return figures

    def _batch_loss(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        hparams, policy = self.hparams, self.policy
        with policy.inference:
            after = policy.inputs(batch.next_observations)
            next_values = self._action_values(after, self.target.network)
            targets = rl_math.q_targets(
                batch.returns,
                batch.discounts,
                next_values,
                self._action_values(after, policy.network) if hparams.double_q else next_values,
                batch.next_masks,
            )
        values = self._action_values(policy.inputs(batch.observations), policy.network)
        loss, taken = q_loss(values, targets, batch, hparams.q_loss)
        return loss, torch.stack([loss.detach(), taken.detach().mean()])
