"""Soft actor-critic with a learnt temperature (Haarnoja et al., 2018).

Discrete actions are summed over where continuous ones are sampled (Christodoulou, 2019).
"""

import abc
from typing import ClassVar

import numpy as np
import torch

from t2rl import registry
from t2rl.agents.parts import TargetNetwork, Transitions, rl_math
from t2rl.agents.parts.acceleration import FusedHParams, in_run_precision
from t2rl.agents.replay_agent import TwinCriticAgent
from t2rl.env_problem import EnvProblem
from t2rl.hparams import Group
from t2rl.policies.critics import TargetCriticHParams
from t2rl.policies.distributions import Masks, Squashed
from t2rl.policies.network import Tensors
from t2rl.policies.off_policy import Choices, EntropyHParams, SoftPolicy

Actions = torch.Tensor | None


class SoftActorCritic(TwinCriticAgent):
    """All of SAC but where the values of the next observations come from."""

    hparam_groups: ClassVar[tuple[Group, ...]] = (EntropyHParams,)
    policy_class: ClassVar[type[SoftPolicy]] = SoftPolicy
    actor_figures = ("actor_loss", "entropy", "temperature")
    is_actor_random = True

    policy: SoftPolicy

    def __init__(self, problem: EnvProblem, policy: SoftPolicy, train_steps: int) -> None:
        super().__init__(problem, policy, train_steps, policy.log_temperature)

    @abc.abstractmethod
    def _values(
        self, inputs: Tensors, actions: Actions, next_inputs: Tensors, next_actions: Actions
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns both critics' values before a step, and without gradients those after it."""

    def _explore(
        self, outputs: torch.Tensor, masks: Masks, generator: np.random.Generator
    ) -> torch.Tensor:
        if isinstance(distribution := self.policy.distribution, Squashed):
            # Until learning starts, wider noise reaches states that take a hard push.
            noise = self.noise.step()
            return distribution.actions_for(outputs, noise if self.is_learning else 2 * noise)
        return distribution.sample(outputs, masks, generator)

    def _soft_value(self, values: torch.Tensor, choices: Choices) -> torch.Tensor:
        """Returns what the policy expects of both critics' values, with its entropy bonus."""
        bonus = -self.policy.log_temperature.detach().exp() * choices.log_probs
        return choices.expected(rl_math.twin_value(values, self.critic_hparams.pessimism) + bonus)

    def _critic_loss(
        self, batch: Transitions, noise: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The figures are the loss and the mean value of the actions taken."""
        policy = self.policy
        with policy.inference:
            inputs, after = map(policy.inputs, (batch.observations, batch.next_observations))
            choices = policy.choices(self._actor(after), batch.next_masks, noise)
        actions = None if choices.actions is None else batch.actions
        values, next_values = self._values(inputs, actions, after, choices.actions)
        if actions is None:
            values = values.gather(-1, batch.actions.expand(2, -1, -1)[..., None])
        targets = batch.returns.addcmul(batch.discounts, self._soft_value(next_values, choices))
        loss = rl_math.mean((values.squeeze(-1) - targets).square(), batch.weights)
        return loss, torch.stack([loss.detach(), values.detach().mean()])

    def _actor_loss(
        self, batch: Transitions, noise: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Includes the temperature's loss. The figures are the `actor_figures`."""
        policy, weights = self.policy, batch.weights
        inputs = policy.inputs(batch.observations)
        choices = policy.choices(self._actor(inputs), batch.masks, noise)
        values = self._critics(inputs, choices.actions, True)
        loss = -rl_math.mean(self._soft_value(values, choices), weights)
        entropy = -choices.expected(choices.log_probs).detach()
        excess = entropy - policy.target_entropy(batch.masks)
        # The two losses share no parameter, so one optimiser serves both.
        temperature_loss = rl_math.mean(policy.log_temperature.T * excess, weights)
        entropy = (entropy * weights).sum() / weights.sum().clamp(min=1)
        temperature = policy.log_temperature.detach().exp().mean()
        return loss + temperature_loss, torch.stack([loss.detach(), entropy, temperature])


@registry.register_agent("sac")
class SAC(SoftActorCritic):
    """Bootstraps from slowly moving copies of the critics."""

    hparam_groups = (TargetCriticHParams, FusedHParams)

    def __init__(self, problem: EnvProblem, policy: SoftPolicy, train_steps: int) -> None:
        super().__init__(problem, policy, train_steps)
        self.target = TargetNetwork(policy.critics)
        self._target = in_run_precision(self.target.__call__, self.context)
        # A subclass may change the updates in ways that the kernels would not see.
        if type(self) is SAC and isinstance(policy.distribution, Squashed) and self._can_fuse():
            # Imported late, since it loads numba.
            from t2rl.agents.fused.twin_critics import FusedSAC

            self._fuse(FusedSAC(self))

    def _values(
        self, inputs: Tensors, actions: Actions, next_inputs: Tensors, next_actions: Actions
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return self._critics(inputs, actions), self._target(next_inputs, next_actions)

    def _descend_critics(self, batch: Transitions, noise: torch.Tensor) -> torch.Tensor:
        self.target.follow(self.critic_hparams.target_update_rate)
        return super()._descend_critics(batch, noise)
