"""The updates of DQN and PQN, with gradients worked out by hand. Tests hold them to autograd."""

import functools
from typing import Any

import numpy as np
import torch

from t2rl.agents.fused import value_kernels
from t2rl.agents.fused.layers import FusedLayers, descend, flat, inputs_of, ones, quietly
from t2rl.agents.parts import Transitions
from t2rl.models.mlp import MLPHParams
from t2rl.optimizers import Optimization
from t2rl.policies.distributions import Masks
from t2rl.policies.q_policy import QPolicyHParams
from t2rl.runtime.context import Context


class FusedQ:
    """A quicker form of a `QPolicy`'s `network`, or of a copy of it, that gives action values."""

    def __init__(self, network: torch.nn.Module, copies: int, context: Context) -> None:
        self._copies, self._is_dueling = copies, context.read(QPolicyHParams).dueling
        self._layers = FusedLayers.of_network(network, copies, context.read(MLPHParams).activation)

    def __call__(self, inputs: Any) -> torch.Tensor:
        outputs = self._forward(inputs)[0]
        return torch.from_numpy(outputs[..., : outputs.shape[2] - self._is_dueling].copy())

    def best_values(self, inputs: np.ndarray, judge: "FusedQ", masks: Masks) -> np.ndarray:
        """Returns, for each sample, the value of the allowed action that `judge` likes best."""
        for network in {self, judge}:
            network._forward(inputs)
        values, preferences = (each._layers.last_layer()[0] for each in (self, judge))
        shape = len(values) * values.shape[1], values.shape[2] - self._is_dueling
        allowed = ones(shape, bool) if masks is None else flat(masks).reshape(shape)
        best = np.empty(len(allowed), np.float32)
        value_kernels.values_of_best(values, preferences, allowed, best)
        return best

    def descend(
        self,
        optimization: Optimization,
        inputs: Any,
        actions: torch.Tensor,
        targets: np.ndarray,
        weights: torch.Tensor | None,
        kind: str,
        scale: float = 1.0,
    ) -> torch.Tensor:
        """Steps down `scale` times a loss. Returns that, and the mean value of the actions."""
        self._forward(inputs)
        samples = (
            flat(actions),
            targets,
            ones(len(targets), np.float32) if weights is None else flat(weights),
        )
        options = self._is_dueling, kind == "huber", scale
        figures = value_kernels.q_loss(*self._layers.last_layer(), *samples, *options)
        self._layers.backward()
        descend(optimization, self._copies)
        return torch.from_numpy(figures)

    def _forward(self, inputs: Any) -> np.ndarray:
        outputs = self._layers.forward(inputs)
        if self._is_dueling:
            value_kernels.duel(self._layers.last_layer()[0])
        return outputs


class FusedDQN:
    """Does what the `agent`'s `_descend` does."""

    def __init__(self, agent: Any) -> None:
        self._inputs = functools.partial(inputs_of, agent.policy)
        self._optimization, self._hparams = agent.optimization, agent.hparams
        self.online, self._target = (
            FusedQ(each.network, agent.policy.copies, agent.context)
            for each in (agent.policy, agent.target)
        )

    @quietly
    def __call__(self, batch: Transitions) -> torch.Tensor:
        after = self._inputs(batch.next_observations)
        judge = self.online if self._hparams.double_q else self._target
        later = self._target.best_values(after, judge, batch.next_masks)
        targets = flat(batch.returns) + flat(batch.discounts) * later
        samples = self._inputs(batch.observations), batch.actions, targets, batch.weights
        return self.online.descend(self._optimization, *samples, self._hparams.q_loss)


class FusedPQN:
    """Does what the `agent`'s `_descend` does."""

    def __init__(self, agent: Any) -> None:
        self._optimization = agent.optimization
        self.online = FusedQ(agent.policy.network, agent.policy.copies, agent.context)

    def __call__(self, batch: Any) -> torch.Tensor:
        samples = batch.inputs, batch.actions, flat(batch.targets), batch.weights
        return self.online.descend(self._optimization, *samples, "squared", scale=0.5)
