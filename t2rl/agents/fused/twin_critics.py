"""The updates of SAC and TD3 for continuous actions, with gradients worked out by hand.

Each takes the step that its agent's method of the same name would, and tests hold it to that.
"""

from typing import Any

import numpy as np
import torch

from t2rl.agents.fused.layers import FusedLayers, Memories, descend, inputs_of
from t2rl.agents.parts import Transitions
from t2rl.models.mlp import MLPHParams
from t2rl.policies.distributions import LOG_ROOT_TWO_PI, LOG_STD_RANGE

# A run that diverges is stopped by its loss, with a message of its own.
_quietly = np.errstate(all="ignore")


class _Updates:
    """Has the agent's `actor`, `critics` and `target_critics`, in a quicker form."""

    def __init__(self, agent: Any, target_critics: torch.nn.Module) -> None:
        self._policy = policy = agent.policy
        self._of_actor, self._of_critics = agent.actor_optimization, agent.critic_optimization
        self._copies, self._hparams = policy.copies, agent.critic_hparams
        self._inputs = inputs_of(policy)
        self._activation = agent.context.read(MLPHParams).activation
        self.actor = FusedLayers.of_network(policy.network, policy.copies, self._activation)
        self.critics, self.target_critics = (
            FusedLayers.of_critics(each, policy.copies) for each in (policy.critics, target_critics)
        )

    def _shares(self, batch: Transitions) -> np.ndarray:
        """Returns each sample's weight in its network's mean loss, [batch, agents, 1]."""
        return batch.weights.numpy()[..., None] * (self._copies / batch.weights.numel())

    def _twin_value(self, values: np.ndarray) -> np.ndarray:
        pessimism, lower = self._hparams.pessimism, np.minimum(*values)
        return lower if pessimism == 1 else pessimism * lower + (1 - pessimism) * values.mean(0)

    def _fit_critics(self, batch: Transitions, later: np.ndarray) -> torch.Tensor:
        values = self.critics.forward(self._inputs(batch.observations), batch.actions.numpy())
        targets = batch.returns.numpy() + batch.discounts.numpy() * later[..., 0]
        errors = values - targets[..., None]
        slopes = errors * self._shares(batch)
        self.critics.backward(slopes)
        descend(self._of_critics, self._copies)
        return _figures(np.vdot(errors, slopes) / (2 * self._copies), values.sum() / values.size)

    def _of_actions(self, of_values: np.ndarray, size: int) -> np.ndarray:
        return np.add(*self.critics.backward(of_values, is_frozen=True)[..., -size:])


class FusedSAC(_Updates):
    def __init__(self, agent: Any) -> None:
        super().__init__(agent, agent.target.network)
        own = agent.policy.log_temperature
        own.grad, self._memories = torch.zeros_like(own), Memories([own])
        self._log_temperature, self._of_log_temperature = own.detach().numpy(), own.grad.numpy()

    def act(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.actor(inputs)

    @_quietly
    def descend_critics(self, batch: Transitions, noise: torch.Tensor) -> torch.Tensor:
        self._memories.keep()
        after = self._inputs(batch.next_observations)
        actions, log_probs, _, _ = self._sample(after, noise.numpy())
        self.target_critics.follow(self.critics, self._hparams.target_update_rate)
        later = self._twin_value(self.target_critics.forward(after, actions))
        return self._fit_critics(batch, later - np.exp(self._log_temperature) * log_probs)

    @_quietly
    def descend_actor(self, batch: Transitions, noise: torch.Tensor) -> torch.Tensor:
        inputs, shares = self._inputs(batch.observations), self._shares(batch)
        actions, log_probs, offsets, is_free = self._sample(inputs, noise.numpy())
        values, temperature = self.critics.forward(inputs, actions), np.exp(self._log_temperature)
        loss = np.vdot(temperature * log_probs - self._twin_value(values), shares) / self._copies

        trust = 0.5 + self._hparams.pessimism / 2 * np.sign(values[::-1] - values)
        of_actions = self._of_actions(-shares * trust, actions.shape[2])
        of_log_probs = temperature * shares
        of_means = of_actions * (1 - actions * actions) + 2 * of_log_probs * actions
        of_log_stds = (of_means * offsets - of_log_probs) * is_free
        self.actor.backward(np.concatenate([of_means, of_log_stds], -1))
        excess = (-log_probs - self._policy.target_entropy(None)) * shares
        self._of_log_temperature[:, 0] = excess.reshape(-1, self._copies).sum(0)
        descend(self._of_actor, self._copies)

        weights = batch.weights.numpy()
        entropy = -np.vdot(log_probs, weights) / max(weights.sum(), 1)
        return _figures(loss, entropy, temperature.sum() / self._copies)

    def _sample(self, inputs: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns actions, log-probabilities, the noise's part, and where no spread was clamped."""
        outputs, size = self.actor.forward(inputs)[0], noise.shape[2]
        wanted = outputs[..., size:].copy()
        log_stds = wanted.clip(*LOG_STD_RANGE)
        offsets = np.exp(log_stds) * noise
        values = outputs[..., :size] + offsets
        actions = np.tanh(values)
        # The log of tanh's slope is 2 (log(1 + |tanh x|) - |x|), which stays finite.
        each = 2 * (abs(values) - np.log1p(abs(actions))) - log_stds - noise * noise / 2
        log_probs = np.einsum("...i->...", each)[..., None] - size * LOG_ROOT_TWO_PI
        return actions, log_probs, offsets, log_stds == wanted


class FusedTD3(_Updates):
    def __init__(self, agent: Any) -> None:
        super().__init__(agent, agent.target_critics.network)
        self._smoothing = agent.hparams
        self._saturation, self._overshoot_weight = agent.saturation, agent.overshoot_weight
        self.target_actor = FusedLayers.of_network(
            agent.target_actor.network, self._copies, self._activation
        )

    def act(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.actor(inputs).tanh_()

    @_quietly
    def descend_critics(self, batch: Transitions, noise: torch.Tensor) -> torch.Tensor:
        after, limit = self._inputs(batch.next_observations), self._smoothing.target_noise_clip
        offsets = (noise.numpy() * self._smoothing.target_noise).clip(-limit, limit)
        actions = (np.tanh(self.target_actor.forward(after)[0]) + offsets).clip(-1, 1)
        later = self._twin_value(self.target_critics.forward(after, actions))
        return self._fit_critics(batch, later)

    @_quietly
    def descend_actor(self, batch: Transitions) -> torch.Tensor:
        inputs, shares = self._inputs(batch.observations), self._shares(batch)
        outputs = self.actor.forward(inputs)[0]
        actions, size = np.tanh(outputs), outputs.shape[2]
        values = self.critics.forward(inputs, actions)
        beyond = outputs - outputs.clip(-self._saturation, self._saturation)
        pull = beyond * (shares * (self._overshoot_weight / size))
        loss = (np.vdot(pull, beyond) - np.vdot(np.add(*values), shares) / 2) / self._copies
        self.actor.backward(self._of_actions(shares / -2, size) * (1 - actions**2) + 2 * pull)
        descend(self._of_actor, self._copies)
        self.target_actor.follow(self.actor, self._hparams.target_update_rate)
        self.target_critics.follow(self.critics, self._hparams.target_update_rate)
        return _figures(loss)


def _figures(*numbers: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(numbers, np.float32))
