"""Two estimates of an action's value, computed together as batched products."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence

import gymnasium
import torch

from t2rl.envs import trees
from t2rl.hparams import HParamGroup, hparam
from t2rl.models.mlp import MLP
from t2rl.models.normed import NormedMLP
from t2rl.policies.acting_policy import ActingPolicy
from t2rl.policies.network import Tensors

_EPSILON = 1e-5
_RENORM_RATE, _RENORM_WARM_UP = 0.05, 100_000
_RENORM_MOST_RATIO, _RENORM_MOST_SHIFT = 3.0, 5.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticHParams(HParamGroup):
    """The two critics."""

    critic_hidden_sizes: tuple[int, ...] = hparam(
        (256, 256), "The width of each layer of a critic.", at_least=1, at_most=16384
    )
    pessimism: float = hparam(
        1.0, "1 trusts the lower of the two critics, and 0 their mean.", at_least=0, at_most=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TargetCriticHParams(CriticHParams):
    """Critics that have target networks."""

    critic_layer_norm: bool = hparam(False, "Normalise each hidden layer of the critics.")
    target_update_rate: float = hparam(
        0.005, "How far the target networks move each time.", above=0, at_most=1, aliases=("tau",)
    )


class Layers(torch.nn.Module):
    """A stack of relu networks: [stack, batch, in] gives [stack, batch, out].

    Args:
        stack: How many, as the first axes of each parameter.
        sizes: Of the inputs, the hidden layers and the outputs.
        layer_norm: Whether hidden layers are normalised.
    """

    def __init__(
        self, stack: tuple[int, ...], sizes: Sequence[int], layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.layer_norm, self._depth = layer_norm, len(sizes) - 1
        for depth, (fan_in, fan_out) in enumerate(itertools.pairwise(sizes)):
            for name, rows in (("weight", fan_in), ("bias", 1)):
                first = torch.empty(*stack, rows, fan_out).uniform_(-1, 1) / math.sqrt(fan_in)
                self.register_parameter(f"{name}{depth}", torch.nn.Parameter(first))

    def forward(self, rows: torch.Tensor, is_frozen: bool) -> torch.Tensor:
        for depth in range(self._depth):
            if depth:
                if self.layer_norm:
                    rows = torch.nn.functional.layer_norm(rows, rows.shape[-1:])
                rows = rows.relu_()
            weight, bias = self._linear(depth, is_frozen)
            rows = torch.baddbmm(bias, rows, weight)
        return rows

    def _linear(self, depth: int, is_frozen: bool) -> tuple[torch.Tensor, torch.Tensor]:
        weight, bias = getattr(self, f"weight{depth}"), getattr(self, f"bias{depth}")
        weight, bias = weight.flatten(0, -3), bias.flatten(0, -3)
        return (weight.detach(), bias.detach()) if is_frozen else (weight, bias)


class RenormalizedLayers(Layers):
    """`Layers` with batch renormalisation before each one."""

    def __init__(self, stack: tuple[int, ...], sizes: Sequence[int]) -> None:
        super().__init__(stack, sizes)
        self.norms = torch.nn.ModuleList(BatchRenorm(stack, size) for size in sizes[:-1])

    def forward(self, rows: torch.Tensor, is_frozen: bool) -> torch.Tensor:
        # With the batch as the last axis, its statistics come from one fused kernel.
        columns = rows.mT
        for depth, norm in enumerate(self.norms):
            weight, bias = self._linear(depth, is_frozen)
            columns = norm(columns.relu_() if depth else columns, is_frozen)
            columns = torch.baddbmm(bias.mT, weight.mT, columns)
        return columns.mT


class BatchRenorm(torch.nn.Module):
    """Batch renormalisation (Ioffe, 2017) of [stack, features, batch].

    It begins as batch normalisation, until the running statistics have settled.
    """

    mean: torch.Tensor
    std: torch.Tensor
    batches: torch.Tensor

    def __init__(self, stack: tuple[int, ...], size: int) -> None:
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(*stack, size, 1))
        self.shift = torch.nn.Parameter(torch.zeros(*stack, size, 1))
        self.register_buffer("mean", torch.zeros(math.prod(stack), size, 1))
        self.register_buffer("std", torch.ones(math.prod(stack), size, 1))
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))

    def forward(self, columns: torch.Tensor, is_frozen: bool) -> torch.Tensor:
        scale, shift = self.scale.flatten(0, -3), self.shift.flatten(0, -3)
        if is_frozen or not self.training:
            scale = scale.detach() / self.std
            return torch.addcmul(shift.detach() - scale * self.mean, columns, scale)
        standard, mean, inverse = torch.native_layer_norm(
            columns.float(), columns.shape[-1:], None, None, _EPSILON
        )
        with torch.no_grad():
            std, is_warm = inverse.reciprocal(), self.batches >= _RENORM_WARM_UP
            ratio = (std / self.std).clamp_(1 / _RENORM_MOST_RATIO, _RENORM_MOST_RATIO)
            offset = ((mean - self.mean) / self.std).clamp_(-_RENORM_MOST_SHIFT, _RENORM_MOST_SHIFT)
            ratio, offset = ratio.where(is_warm, 1.0), offset * is_warm
            self.batches += 1
            # A plain mean at first, so that the actor never learns from the arbitrary first values.
            rate = self.batches.reciprocal().clamp_(min=_RENORM_RATE)
            self.mean.lerp_(mean, rate)
            self.std.lerp_(std, rate)
        return torch.addcmul(shift.addcmul(scale, offset), standard, scale * ratio)


class Critics(torch.nn.Module):
    """Two critics for each of a policy's networks.

    With `mlp` or `normed_mlp` they read the inputs themselves, and which agent it is if the policy
    has a head for each. Any other model gets a second instance, whose features both read.

    Args:
        policy: Gives the spaces and the model.
        hparams: With no target networks, the layers are renormalised.
    """

    _agents: torch.Tensor | None

    def __init__(self, policy: ActingPolicy, hparams: CriticHParams) -> None:
        super().__init__()
        self._copies, hidden, space = (
            policy.copies,
            hparams.critic_hidden_sizes,
            policy.action_space,
        )
        self.encoder = agents = None
        if policy.model in (MLP, NormedMLP) and policy.inputs.space.shape:
            size = math.prod(policy.inputs.space.shape)
            if policy.heads > 1:
                agents, size = torch.eye(policy.heads), size + policy.heads
        else:
            self.encoder = policy.new_network(size := max(hidden, default=64))
        self.register_buffer("_agents", agents, persistent=False)
        if isinstance(space, gymnasium.spaces.Discrete):
            sizes = (size, *hidden, int(space.n))
        else:
            sizes = (size + math.prod(space.shape or ()), *hidden, 1)
        # Separate agents come first, where gradient clipping looks for them.
        stack = (self._copies, 2) if self._copies > 1 else (2,)
        self.layers = (
            Layers(stack, sizes, hparams.critic_layer_norm)
            if isinstance(hparams, TargetCriticHParams)
            else RenormalizedLayers(stack, sizes)
        )

    def forward(
        self, inputs: Tensors, actions: torch.Tensor | None, is_frozen: bool = False
    ) -> torch.Tensor:
        """Returns [2, batch, agents, 1], or with a value for each Discrete action on the last axis.

        Args:
            inputs: [batch, agents, ...].
            actions: Continuous ones, between -1 and 1. Discrete ones are None.
            is_frozen: Gradients reach only the actions, and running statistics are used.
        """
        if self.encoder is None:
            rows = trees.leaves(inputs)[0].flatten(2)
            if self._agents is not None:
                rows = torch.cat([rows, self._agents.expand(len(rows), -1, -1)], -1)
        else:
            with torch.no_grad() if is_frozen else contextlib.nullcontext():
                rows = self.encoder(inputs)
        rows = rows if actions is None else torch.cat([rows, actions], -1)
        batch, agents, size = rows.shape
        rows = rows.reshape(-1, self._copies, 1, size).expand(-1, -1, 2, -1).flatten(1, 2)
        values = self.layers(rows.transpose(0, 1), is_frozen).unflatten(0, (self._copies, 2))
        return values.permute(1, 2, 0, 3).reshape(2, batch, agents, -1)
