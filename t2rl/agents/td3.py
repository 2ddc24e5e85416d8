"""Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018)."""

import dataclasses
from typing import ClassVar

import numpy as np
import torch

from t2rl import registry
from t2rl.agents.parts import TargetNetwork, Transitions, rl_math
from t2rl.agents.parts.acceleration import FusedHParams, in_run_precision
from t2rl.agents.replay_agent import TwinCriticAgent
from t2rl.env_problem import EnvProblem
from t2rl.hparams import HParamGroup, hparam
from t2rl.policies.critics import TargetCriticHParams
from t2rl.policies.distributions import Masks
from t2rl.policies.off_policy import DeterministicHParams, DeterministicPolicy


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3HParams(HParamGroup):
    """How TD3 smooths its targets."""

    target_noise: float = hparam(0.2, "The spread of the noise on a target's action.", at_least=0)
    target_noise_clip: float = hparam(0.5, "The largest size of that noise.", at_least=0)


@registry.register_agent("td3")
class TD3(TwinCriticAgent):
    """Moves a deterministic actor up the slope of a critic."""

    hparam_groups = (TD3HParams, DeterministicHParams, TargetCriticHParams, FusedHParams)
    policy_class: ClassVar[type[DeterministicPolicy]] = DeterministicPolicy
    # Beyond this, tanh is too flat for the critics to bring an action back, so a penalty does.
    saturation, overshoot_weight = 2.5, 0.01

    policy: DeterministicPolicy

    def __init__(self, problem: EnvProblem, policy: DeterministicPolicy, train_steps: int) -> None:
        super().__init__(problem, policy, train_steps)
        self.hparams = self.context.read(TD3HParams)
        self.target_actor, self.target_critics = map(
            TargetNetwork, (policy.network, policy.critics)
        )
        self._target_actor = in_run_precision(self.target_actor.__call__, self.context)
        self._target_critics = in_run_precision(self.target_critics.__call__, self.context)
        # A subclass may change the updates in ways that the kernels would not see.
        if type(self) is TD3 and self._can_fuse():
            # Imported late, since it loads numba.
            from t2rl.agents.fused.twin_critics import FusedTD3

            self._fuse(FusedTD3(self))

    def _explore(self, actions: torch.Tensor, masks: Masks, _: np.random.Generator) -> torch.Tensor:
        # Until learning starts, the noise covers the whole range.
        spread = self.policy.exploration_noise if self.is_learning else 1.0
        return actions.add(self.noise.step(), alpha=spread).clamp(-1, 1)

    def _critic_loss(
        self, batch: Transitions, noise: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The figures are the loss and the mean value of the actions taken."""
        policy, limit = self.policy, self.hparams.target_noise_clip
        inputs, after = map(policy.inputs, (batch.observations, batch.next_observations))
        noise = (noise * self.hparams.target_noise).clamp(-limit, limit)
        next_actions = (self._target_actor(after).tanh() + noise).clamp(-1, 1)
        next_values = self._target_critics(after, next_actions).squeeze(-1)
        later = rl_math.twin_value(next_values, self.critic_hparams.pessimism)
        values = self._critics(inputs, batch.actions).squeeze(-1)
        errors = values - batch.returns.addcmul(batch.discounts, later)
        loss = rl_math.mean(errors.square(), batch.weights)
        return loss, torch.stack([loss.detach(), values.detach().mean()])

    def _actor_loss(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = self.policy.inputs(batch.observations)
        outputs = self._actor(inputs)
        values = self._critics(inputs, outputs.tanh(), True).mean(0).squeeze(-1)
        overshoot = torch.nn.functional.softshrink(outputs, self.saturation).square().mean(-1)
        loss = rl_math.mean(self.overshoot_weight * overshoot - values, batch.weights)
        return loss, loss.detach()[None]

    def _descend_actor(self, batch: Transitions, *noise: torch.Tensor) -> torch.Tensor:
        figures = super()._descend_actor(batch)
        for target in (self.target_actor, self.target_critics):
            target.follow(self.critic_hparams.target_update_rate)
        return figures
