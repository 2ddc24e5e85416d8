"""Parallel Q-learning (Gallici et al., arXiv:2407.04811), with no replay and no target network.

Many environments stand in for the replay, and layer normalisation for the target.
"""

import dataclasses
import functools
from typing import NamedTuple

import torch

from t2rl import registry
from t2rl.agents import fused
from t2rl.agents.env_agent import EnvAgent
from t2rl.agents.parts import ReturnScaler, RewardHParams, Rollout, minibatches, rl_math
from t2rl.agents.parts.acceleration import FusedHParams, in_run_precision
from t2rl.env_problem import EnvProblem
from t2rl.evaluation import Metrics
from t2rl.hparams import HParamGroup, hparam
from t2rl.optimizers import Optimization, OptimizerHParams, schedules
from t2rl.policies.distributions import Masks, masked
from t2rl.policies.network import Tensors
from t2rl.policies.q_policy import QPolicy, QPolicyHParams


@dataclasses.dataclass(frozen=True, kw_only=True)
class PQNHParams(HParamGroup):
    """How PQN explores and learns."""

    rollout_steps: int = hparam(
        32, "Steps of each environment between updates.", at_least=1, takes_memory=True
    )
    num_epochs: int = hparam(2, "Passes over a rollout.", at_least=1)
    batch_size: int = hparam(
        128, "Most environment steps in a minibatch.", at_least=1, takes_memory=True
    )
    q_lambda: float = hparam(0.65, "How far the targets look ahead.", at_least=0, at_most=1)
    epsilon_end: float = hparam(
        0.05, "The share of random actions, once it has fallen from 1.", at_least=0, at_most=1
    )
    exploration_fraction: float = hparam(0.1, "The share of the run that takes.", above=0)


class Samples(NamedTuple):
    inputs: Tensors
    actions: torch.Tensor
    targets: torch.Tensor
    weights: torch.Tensor | None


def _best(action_values: torch.Tensor, masks: Masks) -> torch.Tensor:
    # An agent that has left may be allowed nothing.
    allowed = None if masks is None else masks | ~masks.any(-1, keepdim=True)
    return masked(action_values, allowed).amax(-1)


@registry.register_agent("pqn")
class PQN(EnvAgent):
    """Collects one rollout, then fits the values of its actions to their Q(lambda) returns."""

    hparam_groups = (PQNHParams, QPolicyHParams, RewardHParams, OptimizerHParams, FusedHParams)
    policy_class = QPolicy

    policy: QPolicy

    def __init__(self, problem: EnvProblem, policy: QPolicy, train_steps: int) -> None:
        super().__init__(problem, policy, train_steps)
        read = self.context.read
        self.hparams, self.reward_hparams = read(PQNHParams), read(RewardHParams)
        self.optimization = Optimization(policy.parameters(), read(OptimizerHParams), train_steps)
        self.scaler = ReturnScaler(self.reward_hparams.discount)
        self._action_values = in_run_precision(policy.__call__, self.context)
        self._loss = self.compiled(self._minibatch_loss)
        self._update = self.graphed(self._descend)
        # A subclass may change the update in ways that the kernels would not see.
        if type(self) is PQN and fused.cover(policy, self.context):
            # Imported late, since it loads numba.
            from t2rl.agents.fused.q_learning import FusedPQN

            self._update = update = FusedPQN(self)
            fused.act_with(update.online, self.collector)

    def advance(self) -> Metrics:
        hparams, collector, first_step = self.hparams, self.collector, self.step
        progress = first_step / self.train_steps / hparams.exploration_fraction
        epsilon = schedules.interpolate("linear", 1.0, hparams.epsilon_end, progress)
        steps = min(hparams.rollout_steps, collector.steps_left())
        explore = functools.partial(self.policy.explore, epsilon=epsilon)
        samples = self._samples(collector.rollout(steps, explore))

        share = steps / hparams.rollout_steps
        learning_rate = self.optimization.schedule(first_step, self.step, scale=share)
        parts = -(-steps * collector.env.num_envs // hparams.batch_size)
        results = [
            self._update(batch)
            for _ in range(hparams.num_epochs)
            for batch in minibatches(samples, parts, collector.generator)
        ]
        loss, value = torch.stack(results).mean(0).tolist()
        return {
            **collector.metrics(),
            "loss": loss,
            "action_value": value,
            "epsilon": epsilon,
            "learning_rate": learning_rate,
        }

    def _samples(self, rollout: Rollout) -> Samples:
        reward_hparams, ends = self.reward_hparams, rollout.ends
        rewards = self.scaler(rollout) if reward_hparams.normalize_rewards else rollout.rewards
        with self.policy.inference:
            end_values = _best(self._action_values(ends.inputs), ends.action_masks)
        values = _best(rollout.outputs, rollout.action_masks)
        # Peng's Q(lambda) is TD(lambda) on the value of the best action.
        advantages = rl_math.generalized_advantages(
            rewards * reward_hparams.reward_scale,
            values,
            rollout.bounded_next_values(values, end_values),
            rollout.terminated,
            rollout.truncated,
            discount=reward_hparams.discount,
            gae_lambda=self.hparams.q_lambda,
        )
        weights = None if rollout.present is None else rollout.present.float()
        return Samples(rollout.inputs, rollout.actions, values + advantages, weights)

    def _descend(self, batch: Samples) -> torch.Tensor:
        """Takes one gradient step. Returns the loss and the mean value of the actions taken."""
        loss, figures = self._loss(batch)
        self.optimization.descend(loss, copies=self.policy.copies)
        return figures

    def _minibatch_loss(self, batch: Samples) -> tuple[torch.Tensor, torch.Tensor]:
        taken = self._action_values(batch.inputs).gather(-1, batch.actions[..., None]).squeeze(-1)
        loss = rl_math.mean((taken - batch.targets).square(), batch.weights) / 2
        return loss, torch.stack([loss.detach(), taken.detach().mean()])
