"""The updates of SAC and TD3 for continuous actions, with gradients worked out by hand.

Each takes the step that its agent's method of the same name would, and tests hold it to that.
"""

import functools
from typing import Any

import numpy as np
import torch

from t2rl.agents.fused import value_kernels
from t2rl.agents.fused.layers import FusedLayers, Memories, descend, flat, inputs_of, quietly
from t2rl.agents.parts import Transitions
from t2rl.models.mlp import MLPHParams


class _Updates:
    """Has the agent's `actor`, `critics` and `target_critics`, in a quicker form."""

    def __init__(self, agent: Any, target_critics: torch.nn.Module) -> None:
        self._policy = policy = agent.policy
        self._of_actor, self._of_critics = agent.actor_optimization, agent.critic_optimization
        self._copies, self._hparams = policy.copies, agent.critic_hparams
        self._inputs = functools.partial(inputs_of, policy)
        self._activation = agent.context.read(MLPHParams).activation
        self.actor = FusedLayers.of_network(policy.network, policy.copies, self._activation)
        self.critics, self.target_critics = (
            FusedLayers.of_critics(each, policy.copies) for each in (policy.critics, target_critics)
        )

    def act(self, inputs: Any) -> torch.Tensor:
        return self.actor(inputs)

    def _later_values(self, after: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns what the target critics make of the next `actions`, for each sample."""
        self.target_critics.forward(after, actions)
        values = np.empty(actions.shape[0] * actions.shape[1], np.float32)
        outputs, _ = self.target_critics.last_layer()
        value_kernels.twin_values(outputs, float(self._hparams.pessimism), values)
        return values

    def _fit_critics(self, batch: Transitions, later: np.ndarray) -> torch.Tensor:
        self.critics.forward(self._inputs(batch.observations), batch.actions.numpy())
        targets = flat(batch.returns) + flat(batch.discounts) * later
        ends = self.critics.last_layer()
        figures = value_kernels.critic_loss(*ends, targets, flat(batch.weights))
        self.critics.backward()
        descend(self._of_critics, self._copies)
        return torch.from_numpy(figures)

    def _criticize(
        self, inputs: np.ndarray, actions: np.ndarray, weights: np.ndarray, pessimism: float
    ) -> tuple[float, np.ndarray]:
        """Returns minus the `actions`' mean value, and its gradients in both critics' inputs."""
        self.critics.forward(inputs, actions)
        loss = value_kernels.twin_value_loss(*self.critics.last_layer(), weights, float(pessimism))
        return loss, self.critics.backward(is_frozen=True)


class FusedSAC(_Updates):
    def __init__(self, agent: Any) -> None:
        super().__init__(agent, agent.target.network)
        own = agent.policy.log_temperature
        own.grad, self._memories = torch.zeros_like(own), Memories([own])
        self._log_temperature, self._of_log_temperature = own.detach().numpy(), own.grad.numpy()

    @quietly
    def descend_critics(self, batch: Transitions, noise: torch.Tensor) -> torch.Tensor:
        self._memories.keep()
        after = self._inputs(batch.next_observations)
        actions, log_probs = self._sample(after, noise)
        self.target_critics.follow(self.critics, self._hparams.target_update_rate)
        costs = (log_probs * np.exp(self._log_temperature.T)).ravel()
        return self._fit_critics(batch, self._later_values(after, actions) - costs)

    @quietly
    def descend_actor(self, batch: Transitions, noise: torch.Tensor) -> torch.Tensor:
        inputs, weights = self._inputs(batch.observations), flat(batch.weights)
        actions, log_probs = self._sample(inputs, noise)
        loss, of_inputs = self._criticize(inputs, actions, weights, self._hparams.pessimism)

        temperature = np.exp(self._log_temperature.T)
        shares = weights.reshape(log_probs.shape) / len(log_probs)
        of_log_probs = temperature * shares
        of_actions = np.add(*of_inputs[..., -actions.shape[2] :])
        samples = (each.reshape(len(weights), -1) for each in (noise.numpy(), actions, of_actions))
        value_kernels.pull_back_squashed(*self.actor.last_layer(), *samples, of_log_probs.ravel())
        self.actor.backward()
        excess = (-self._policy.target_entropy(None) - log_probs) * shares
        self._of_log_temperature[:, 0] = excess.sum(0)
        descend(self._of_actor, self._copies)

        loss += np.vdot(of_log_probs, log_probs) / self._copies
        entropy = -np.vdot(log_probs, weights) / max(weights.sum(), 1)
        return _figures(loss, entropy, temperature.sum() / self._copies)

    def _sample(self, inputs: np.ndarray, noise: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Returns actions, and their log-probabilities in a column for each copy."""
        self.actor.forward(inputs)
        draws = noise.numpy().reshape(-1, noise.shape[2])
        actions, log_probs = np.empty_like(draws), np.empty(len(draws), np.float32)
        value_kernels.squashed_sample(self.actor.last_layer()[0], draws, actions, log_probs)
        return actions.reshape(noise.shape), log_probs.reshape(-1, self._copies)


class FusedTD3(_Updates):
    def __init__(self, agent: Any) -> None:
        super().__init__(agent, agent.target_critics.network)
        self._smoothing = agent.hparams
        self._saturation, self._overshoot_weight = agent.saturation, agent.overshoot_weight
        self.target_actor = FusedLayers.of_network(
            agent.target_actor.network, self._copies, self._activation
        )

    def act(self, inputs: Any) -> torch.Tensor:
        return self.actor(inputs).tanh_()

    @quietly
    def descend_critics(self, batch: Transitions, noise: torch.Tensor) -> torch.Tensor:
        after, limit = self._inputs(batch.next_observations), self._smoothing.target_noise_clip
        offsets = (noise.numpy() * self._smoothing.target_noise).clip(-limit, limit)
        actions = (np.tanh(self.target_actor.forward(after)[0]) + offsets).clip(-1, 1)
        return self._fit_critics(batch, self._later_values(after, actions))

    @quietly
    def descend_actor(self, batch: Transitions) -> torch.Tensor:
        inputs, weights = self._inputs(batch.observations), batch.weights.numpy()
        outputs = self.actor.forward(inputs)[0]
        actions, size = np.tanh(outputs), outputs.shape[2]
        loss, of_inputs = self._criticize(inputs, actions, weights.ravel(), pessimism=0)
        of_actions = np.add(*of_inputs[..., -size:])
        beyond = outputs - outputs.clip(-self._saturation, self._saturation)
        share = self._overshoot_weight * self._copies / outputs.size
        pull = beyond * (weights[..., None] * share)
        loss += np.vdot(pull, beyond) / self._copies
        self.actor.backward(of_actions * (1 - actions**2) + 2 * pull)
        descend(self._of_actor, self._copies)
        self.target_actor.follow(self.actor, self._hparams.target_update_rate)
        self.target_critics.follow(self.critics, self._hparams.target_update_rate)
        return _figures(loss)


def _figures(*numbers: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(numbers, np.float32))
