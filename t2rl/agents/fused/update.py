"""One gradient step of PPO, for an `ActorCritic` of plain `mlp`s."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from t2rl.agents.fused import kernels
from t2rl.agents.fused.layers import FusedLayers, Memories, descend, ones
from t2rl.agents.parts.rollout import minibatch_rows
from t2rl.agents.parts.samples import Losses, Samples
from t2rl.models.mlp import MLPHParams
from t2rl.optimizers import Optimization
from t2rl.policies.actor_critic import ActorCritic
from t2rl.policies.distributions import Gaussian
from t2rl.runtime.context import Context


class Minibatch(NamedTuple):
    """Some `Samples` as kernels take them. Only the inputs keep their axes [batch, agents]."""

    inputs: np.ndarray
    action_masks: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    values: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    weights: np.ndarray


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
        least_spread: float | None,
    ) -> None:
        """`least_spread` is of the advantages, and None leaves them as they are."""
        self._least_spread = None if least_spread is None else float(least_spread)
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

    def minibatches(
        self, samples: Samples, parts: int, shuffler: np.random.Generator | None
    ) -> Iterator[Minibatch]:
        """Yields one pass over the `samples`, with advantages standardised as PPO's own are."""
        shape, choices = samples.values.shape, self._policy.distribution.num_outputs
        defaults = {
            "action_masks": ones((*shape, choices), bool),
            "weights": ones(shape, np.float32),
        }
        columns: list[Any] = [
            defaults[name] if (given := getattr(samples, name)) is None else given.numpy()
            for name in Minibatch._fields
        ]
        columns = [each.reshape(-1, *each.shape[2:]) for each in columns]
        for (rows,) in minibatch_rows(shape, parts, shuffler):
            inputs, masks, *others = (each.take(rows, 0) for each in columns)
            batch = Minibatch(inputs, masks.reshape(-1, choices), *(x.ravel() for x in others))
            if self._least_spread is None or len(rows) == 1:
                np.multiply(batch.advantages, batch.weights, out=batch.advantages)
            else:
                settings = self._policy.copies, self._least_spread
                kernels.standardize_advantages(batch.advantages, batch.weights, *settings)
            yield batch

    def __call__(self, batch: Minibatch, clip_range: float, entropy_weight: float) -> Losses:
        self._memories.keep()
        log_ratios = np.empty_like(batch.values)
        self.actor.forward(batch.inputs)
        common = batch.log_probs, batch.advantages, batch.weights, log_ratios
        policy_loss = self._policy_loss(
            *self.actor.last_layer(), batch, (*common, float(clip_range), float(entropy_weight))
        )
        if self.critic is not self.actor:
            self.actor.backward()
            self.critic.forward(batch.inputs)
        old = batch.values, batch.returns, batch.weights
        value_loss = kernels.value_loss(*self.critic.last_layer(), *old, *self._value_settings)
        self.critic.backward()
        descend(self._optimization, self._policy.copies)
        by_agent = log_ratios.reshape(batch.inputs.shape[:2])
        return Losses(policy_loss, value_loss, torch.from_numpy(by_agent))

    def _policy_loss(
        self, outputs: np.ndarray, gradients: np.ndarray, batch: Minibatch, common: tuple[Any, ...]
    ) -> float:
        if isinstance(choice := self._policy.distribution, Gaussian):
            spread: Any = choice.log_std
            own = spread.detach().numpy(), spread.grad.numpy(), choice.edges.numpy()
            penalty, actions = self._overshoot_weight, batch.actions.reshape(len(batch.values), -1)
            return kernels.gaussian_loss(outputs, gradients, *own, penalty, actions, *common)
        chosen = batch.action_masks, batch.actions
        return kernels.categorical_loss(outputs, gradients, *chosen, *common)
