"""One gradient step of PPO, for an `ActorCritic` of plain `mlp`s."""

import math
from typing import Any

import numpy as np
import torch

from t2rl.agents.fused import kernels
from t2rl.agents.fused.layers import FusedLayers, Memories, descend, flat, ones
from t2rl.agents.parts.samples import Losses, Samples
from t2rl.models.mlp import MLPHParams
from t2rl.optimizers import Optimization
from t2rl.policies.actor_critic import ActorCritic
from t2rl.policies.distributions import Gaussian
from t2rl.runtime.context import Context


class FusedUpdate:
    """Takes the step that `ppo_losses`, autograd and `Optimization.descend` would.

    Attributes:
        actor, critic: Quicker forms of the policy's networks. With a shared torso they are one.
    """

    def __init__(
        self,
        policy: ActorCritic,
        context: Context,
        optimization: Optimization,
        *,
        value_weight: float,
        value_clip_range: float | None,
        overshoot_weight: float,
    ) -> None:
        self._policy, self._optimization = policy, optimization
        self._value_settings = float(value_clip_range or math.inf), float(value_weight)
        self._overshoot_weight = float(overshoot_weight)
        activation = context.read(MLPHParams).activation
        for each in policy.distribution.parameters():
            each.grad = torch.zeros_like(each)
        self.actor = self.critic = FusedLayers.of_network(policy.network, policy.copies, activation)
        if policy.critic is not None:
            self.critic = FusedLayers.of_network(policy.critic, policy.copies, activation)
        self._memories = Memories(policy.distribution.parameters())

    def __call__(self, batch: Samples, clip_range: float, entropy_weight: float) -> Losses:
        self._memories.keep()
        inputs: Any = batch.inputs
        inputs, count = inputs.numpy(), batch.values.numel()
        weights = ones((count,), np.float32) if batch.weights is None else flat(batch.weights)
        log_ratios = np.empty(count, np.float32)
        self.actor.forward(inputs)
        common = flat(batch.log_probs), flat(batch.advantages), weights, log_ratios
        policy_loss = self._policy_loss(
            *self.actor.last_layer(), batch, (*common, float(clip_range), float(entropy_weight))
        )
        if self.critic is not self.actor:
            self.actor.backward()
            self.critic.forward(inputs)
        old = flat(batch.values), flat(batch.returns), weights
        value_loss = kernels.value_loss(*self.critic.last_layer(), *old, *self._value_settings)
        self.critic.backward()
        descend(self._optimization, self._policy.copies)
        return Losses(
            policy_loss, value_loss, torch.from_numpy(log_ratios.reshape(batch.values.shape))
        )

    def _policy_loss(
        self, outputs: np.ndarray, gradients: np.ndarray, batch: Samples, common: tuple[Any, ...]
    ) -> float:
        choice, actions = self._policy.distribution, flat(batch.actions)
        shape = batch.values.numel(), choice.num_outputs
        if isinstance(choice, Gaussian):
            spread: Any = choice.log_std
            own = spread.detach().numpy(), spread.grad.numpy(), choice.edges.numpy()
            penalty, actions = self._overshoot_weight, actions.reshape(shape)
            return kernels.gaussian_loss(outputs, gradients, *own, penalty, actions, *common)
        given = batch.action_masks
        masks = ones(shape, bool) if given is None else flat(given).reshape(shape)
        return kernels.categorical_loss(outputs, gradients, masks, actions, *common)
