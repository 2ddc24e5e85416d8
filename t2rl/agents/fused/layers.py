"""Fully connected layers, run forwards and backwards without autograd."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from t2rl.agents.fused import kernels
from t2rl.agents.fused.products import planned
from t2rl.models.normed import NormedMLP
from t2rl.optimizers import Optimization
from t2rl.policies.acting_policy import ActingPolicy
from t2rl.policies.normalization import MOST_DEVIATIONS, ArrayInputs

# Acting, valuing a rollout, and minibatches of two sizes.
_SIZES_KEPT = 4
_ZERO, _ONE, _EPSILON = map(np.float32, [0, 1, 1e-5])

# Stands in for masks and weights that are not given. Kernels only read it.
ones = functools.lru_cache(8)(np.ones)

# A run that diverges is stopped by its loss, with a message of its own.
quietly = np.errstate(all="ignore")

_Step = Callable[[], object]


class _Layer(NamedTuple):
    """Views of the weights, [stack, inputs, outputs], the biases, and their gradients."""

    weights: np.ndarray
    biases: np.ndarray
    of_weights: np.ndarray
    of_biases: np.ndarray


class _Values(NamedTuple):
    """What lies between two layers, [stack, rows, width], and what a normalisation notes of it."""

    values: np.ndarray
    gradients: np.ndarray
    standard: np.ndarray
    scales: np.ndarray


class _Work(NamedTuple):
    """The passes for one shape of batch, and views of their ends, [twins, batch, agents, width]."""

    forward: list[_Step]
    to_weights: list[_Step]
    to_inputs: list[_Step]
    last_layer: tuple[np.ndarray, np.ndarray]
    inputs: np.ndarray
    of_inputs: np.ndarray
    outputs: np.ndarray
    of_outputs: np.ndarray


class Memories:
    """The memory of some parameters, of which the kernels keep views."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        self._kept = [(each, each.detach(), each.data_ptr()) for each in parameters]
        self.tensors = [tensor for _, tensor, _ in self._kept]

    def keep(self) -> None:
        """Moves back any that were given new `data`, as `vector_to_parameters` gives them."""
        for parameter, tensor, address in self._kept:
            if parameter.data_ptr() != address:
                parameter.data = tensor.copy_(parameter.data)


class FusedLayers:
    """Reads a module's own weights, and gives each a `grad` that it then writes.

    Args:
        linears: Each layer's weight and bias. Their axes are as a `torch.nn.Linear` has them, or
            [copies and twins, ..., inputs, outputs].
        copies: The number of separate networks: 1, or one for each agent.
        activation: What follows the hidden layers.
        is_normed: Whether they are normalised before it. It must then be relu.
    """

    def __init__(
        self,
        linears: Sequence[Sequence[torch.Tensor]],
        copies: int,
        activation: str = "relu",
        is_normed: bool = False,
    ) -> None:
        layers = [_views(*each) for each in linears]
        self._memories = Memories(each for pair in linears for each in pair)
        kind = None if is_normed else {"relu": kernels.RELU, "tanh": kernels.TANH}[activation]
        work_for = functools.partial(_work, layers, kind, copies)
        self._work_for = functools.lru_cache(_SIZES_KEPT)(work_for)

    @classmethod
    def of_network(cls, network: Any, copies: int, activation: str) -> "FusedLayers":
        """Takes a `Network` of an `mlp` or a `normed_mlp`."""
        torso = network.layers.torso
        linears = [(each.weight, each.bias) for each in (*torso.layers, network.layers.head)]
        return cls(linears, copies, activation, type(torso) is NormedMLP)

    @classmethod
    def of_critics(cls, critics: Any, copies: int) -> "FusedLayers":
        """Takes `Critics` that have no encoder and no batch renormalisation."""
        own = list(critics.layers.parameters())
        linears = list(zip(own[::2], own[1::2], strict=True))
        return cls(linears, copies, is_normed=critics.layers.layer_norm)

    def __call__(self, inputs: Any) -> torch.Tensor:
        """Does what a `Network` does."""
        return torch.from_numpy(self.forward(inputs)[0].copy())

    def forward(self, inputs: Any, actions: np.ndarray | None = None) -> np.ndarray:
        """Turns [batch, agents, ...] into [twins, batch, agents, outputs], until the next call."""
        self._memories.keep()
        inputs = inputs if isinstance(inputs, np.ndarray) else inputs.numpy()
        self._latest = work = self._work_for(*inputs.shape[:2])
        inputs = inputs.reshape(*inputs.shape[:2], -1)
        work.inputs[..., : inputs.shape[2]] = inputs
        if actions is not None:
            work.inputs[..., inputs.shape[2] :] = actions
        for step in work.forward:
            step()
        return work.outputs

    def last_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the latest outputs and the place for their gradients, as kernels take them."""
        return self._latest.last_layer

    def backward(
        self, of_outputs: np.ndarray | None = None, *, is_frozen: bool = False
    ) -> np.ndarray:
        """Takes the latest outputs' gradients to the weights or, if frozen, returns the inputs'.

        Args:
            of_outputs: None if they have been written to `last_layer`.
            is_frozen: Whether the weights' gradients are not wanted.
        """
        work = self._latest
        if of_outputs is not None:
            work.of_outputs[:] = of_outputs
        for step in work.to_inputs if is_frozen else work.to_weights:
            step()
        return work.of_inputs

    def follow(self, source: "FusedLayers", rate: float) -> None:
        """Moves the weights a share `rate` of the way to those of `source`."""
        for each in (self, source):
            each._memories.keep()
        torch._foreach_lerp_(self._memories.tensors, source._memories.tensors, rate)


def inputs_of(policy: ActingPolicy, observations: Any) -> np.ndarray:
    """Does what the policy's `inputs` do, more quickly, and gives an array."""
    inputs = policy.inputs
    if not (isinstance(inputs, ArrayInputs) and (moments := inputs.moments) is not None):
        return inputs(observations).numpy()
    mean, variance, epsilon = (x.numpy() for x in (moments.mean, moments.variance, moments.epsilon))
    rows = observations.numpy().reshape(-1, mean.size).astype(mean.dtype, copy=False)
    standard = np.empty(rows.shape, np.float32)
    _standardize(rows, mean.ravel(), (variance + epsilon).ravel(), standard)
    return standard.reshape(*observations.shape[:2], -1)


def flat(tensor: torch.Tensor) -> np.ndarray:
    """Returns a number for each sample, as kernels take them."""
    return tensor.numpy().ravel()


def descend(optimization: Optimization, copies: int) -> None:
    """Clips the gradients that the parameters have, and takes Adam's step, for each copy apart."""
    states, most = optimization.adam_arrays(copies), optimization.hparams.max_grad_norm
    scales, settings = ones((copies,)), optimization.adam_settings()
    if most:
        sums = np.zeros(copies)
        for state in states:
            kernels.add_squares(state[1], sums)
        scales = 1 / np.maximum(np.sqrt(sums) / most, 1)
    for state in states:
        kernels.adam_step(*state, scales, *settings)


@kernels.kernel
def _standardize(rows: np.ndarray, mean: np.ndarray, variance: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(mean)):
        scale, most = 1 / np.sqrt(variance[at]), MOST_DEVIATIONS
        for row in range(len(rows)):
            x = (rows[row, at] - mean[at]) * scale
            out[row, at] = most if x > most else -most if x < -most else x


@kernels.kernel
def _normalize(
    values: np.ndarray, biases: np.ndarray, standard: np.ndarray, scales: np.ndarray
) -> None:
    """Adds `biases`, standardises each row into `standard`, and leaves its relu in `values`."""
    width = values.shape[2]
    for copy in range(len(values)):
        for row in range(values.shape[1]):
            mean, squares = _ZERO, _ZERO
            for at in range(width):
                values[copy, row, at] += biases[copy, at]
                mean += values[copy, row, at]
            mean /= np.float32(width)
            for at in range(width):
                squares += (values[copy, row, at] - mean) * (values[copy, row, at] - mean)
            scales[copy, row] = scale = _ONE / np.sqrt(squares / np.float32(width) + _EPSILON)
            for at in range(width):
                standard[copy, row, at] = x = (values[copy, row, at] - mean) * scale
                values[copy, row, at] = _ZERO if x < _ZERO else x


@kernels.kernel
def _pull_back_normalized(
    gradients: np.ndarray, standard: np.ndarray, scales: np.ndarray, of_biases: np.ndarray
) -> None:
    """Takes `gradients` back through `_normalize`, and sums them by column."""
    width = gradients.shape[2]
    for copy in range(len(gradients)):
        for at in range(width):
            of_biases[copy, at] = 0
        for row in range(gradients.shape[1]):
            mean, along, scale = _ZERO, _ZERO, scales[copy, row]
            for at in range(width):
                x, own = standard[copy, row, at], gradients[copy, row, at]
                gradients[copy, row, at] = own = own if x > _ZERO else _ZERO
                mean += own
                along += own * x
            mean, along = mean / np.float32(width), along / np.float32(width)
            for at in range(width):
                own = (gradients[copy, row, at] - mean - standard[copy, row, at] * along) * scale
                gradients[copy, row, at] = own
                of_biases[copy, at] += own


def _views(weight: torch.Tensor, bias: torch.Tensor) -> _Layer:
    views = []
    for each in (weight, bias):
        each.grad = torch.zeros_like(each)
    for matrix, row in ((weight.detach(), bias.detach()), (weight.grad, bias.grad)):
        assert matrix is not None and row is not None
        matrix = matrix.T[None] if matrix.dim() == 2 else matrix.flatten(0, -3)
        views += [matrix.numpy(), row.view(len(matrix), -1).numpy()]
    return _Layer(*views)


def _work(layers: list[_Layer], kind: int | None, copies: int, batch: int, agents: int) -> _Work:
    """`kind` is the hidden layers' activation, or None for a normalisation and a relu."""
    stack, rows = len(layers[0].weights), batch * agents // copies

    def empty(*shape: int) -> np.ndarray:
        # Unlike NumPy's, torch's memory begins where a cache line does.
        return torch.empty(stack, rows, *shape).numpy()

    def by_agent(array: np.ndarray) -> np.ndarray:
        apart = array.reshape(copies, -1, batch, agents // copies, array.shape[2])
        return apart[0] if copies == 1 else apart[:, :, :, 0].transpose(1, 2, 0, 3)

    widths = [layers[0].weights.shape[1], *(each.weights.shape[2] for each in layers)]
    between = [_Values(empty(width), empty(width), empty(width), empty()) for width in widths]
    ends = map(by_agent, (*between[0][:2], *between[-1][:2]))
    work = _Work([], [], [], between[-1][:2], *ends)
    for layer, before, after in zip(layers, between, between[1:], strict=False):
        activate, pull_back = _activation(
            layer, after, kernels.NONE if layer is layers[-1] else kind
        )
        to_weights = planned(before.values.mT, after.gradients, layer.of_weights)
        to_inputs = planned(after.gradients, layer.weights.mT, before.gradients)
        work.forward.extend([planned(before.values, layer.weights, after.values), activate])
        work.to_weights[:0] = [pull_back, to_weights] + [to_inputs] * (layer is not layers[0])
        work.to_inputs[:0] = [pull_back, to_inputs]
    return work


def _activation(layer: _Layer, own: _Values, kind: int | None) -> tuple[_Step, _Step]:
    """Returns what follows a layer's product, and what takes gradients back through that."""
    if kind is None:
        return (
            functools.partial(_normalize, own.values, layer.biases, own.standard, own.scales),
            functools.partial(_pull_back_normalized, *own[1:], layer.of_biases),
        )
    return (
        functools.partial(kernels.activate, own.values, layer.biases, kind),
        functools.partial(kernels.pull_back, own.gradients, own.values, layer.of_biases, kind),
    )
