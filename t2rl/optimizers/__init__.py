"""Registered optimisers, and the gradient step that every agent shares.

A registered optimiser takes `(learning_rate, hparams)` and returns a function
from parameters to a torch optimiser.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch.optim.adam import adam as functional_adam

from t2rl import registry
from t2rl.errors import UsageError
from t2rl.hparams import HParamGroup, hparam
from t2rl.optimizers import schedules
from t2rl.optimizers.muon import Muon
from t2rl.runtime import ranks

OptimizerFactory = Callable[[Iterable[torch.Tensor]], torch.optim.Optimizer]

# Their steps read the rate from the device, and so follow a schedule within a CUDA graph.
RECORDABLE_OPTIMIZERS = frozenset({"adam", "adam_w"})

_ADAM_OPTIONS = (
    "lr",
    "eps",
    "weight_decay",
    "decoupled_weight_decay",
    "amsgrad",
    "maximize",
    "fused",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerHParams(HParamGroup):
    """How gradients become weight changes."""

    optimizer: str = hparam("adam", "A registered optimiser.")
    learning_rate: float = hparam(1e-3, "The rate at its peak.", above=0, aliases=("lr",))
    learning_rate_schedule: str = hparam(
        "constant", "How the rate falls over train_steps.", choices=schedules.NAMES
    )
    final_learning_rate_fraction: float = hparam(
        0.0, "Where the schedule ends, as a share of the peak.", at_least=0, at_most=1
    )
    warmup_fraction: float = hparam(
        0.0, "The share of the run in which the rate rises to its peak.", at_least=0, at_most=0.99
    )
    weight_decay: float = hparam(0.0, "L2 penalty; decoupled under adam_w and muon.", at_least=0)
    max_grad_norm: float | None = hparam(
        None, "Gradients are scaled down to this norm.", above=0, aliases=("grad_norm",)
    )
    momentum: float = hparam(
        0.9, "Adam's beta1, or the momentum of sgd and rms_prop.", at_least=0, at_most=0.9999
    )
    optimizer_epsilon: float = hparam(1e-8, "Added to Adam's and RMSProp's divisor.", above=0)

    def check(self) -> None:
        registry.optimizer(self.optimizer)
        if self.learning_rate_schedule == "exponential" and not self.final_learning_rate_fraction:
            raise UsageError("An exponential schedule needs final_learning_rate_fraction above 0.")

    def learning_rate_at(self, first_step: int, last_step: int, train_steps: int) -> float:
        """Returns the rate for learning from steps `first_step` to `last_step`.

        Warm-up counts the last step and decay the first, so no update has a rate of zero.
        """
        warmup_steps = self.warmup_fraction * train_steps
        if last_step < warmup_steps:
            return self.learning_rate * last_step / warmup_steps
        return schedules.interpolate(
            self.learning_rate_schedule,
            self.learning_rate,
            self.learning_rate * self.final_learning_rate_fraction,
            (first_step - warmup_steps) / (train_steps - warmup_steps),
        )


def _adam(kind: Any, learning_rate: float, hparams: OptimizerHParams) -> OptimizerFactory:
    return functools.partial(
        kind,
        lr=learning_rate,
        betas=(hparams.momentum, 0.999),
        eps=hparams.optimizer_epsilon,
        weight_decay=hparams.weight_decay,
        fused=True,
    )


@registry.register_optimizer
def adam(learning_rate: float, hparams: OptimizerHParams) -> OptimizerFactory:
    return _adam(torch.optim.Adam, learning_rate, hparams)


@registry.register_optimizer
def adam_w(learning_rate: float, hparams: OptimizerHParams) -> OptimizerFactory:
    return _adam(torch.optim.AdamW, learning_rate, hparams)


@registry.register_optimizer
def muon(learning_rate: float, hparams: OptimizerHParams) -> OptimizerFactory:
    return _adam(Muon, learning_rate, hparams)


@registry.register_optimizer
def rms_prop(learning_rate: float, hparams: OptimizerHParams) -> OptimizerFactory:
    return functools.partial(
        torch.optim.RMSprop,
        lr=learning_rate,
        eps=hparams.optimizer_epsilon,
        momentum=hparams.momentum,
        weight_decay=hparams.weight_decay,
    )


@registry.register_optimizer
def sgd(learning_rate: float, hparams: OptimizerHParams) -> OptimizerFactory:
    return functools.partial(
        torch.optim.SGD,
        lr=learning_rate,
        momentum=hparams.momentum,
        weight_decay=hparams.weight_decay,
    )


def _clip(parameters: list[torch.Tensor], max_norm: float, copies: int) -> None:
    """Scales gradients down to `max_norm`, for each of some stacked networks apart."""
    gradients = [grad for each in parameters if (grad := each.grad) is not None]
    if copies > 1:
        norms = torch.cat([each.reshape(copies, -1) for each in gradients], 1).norm(dim=1)
        excess = norms.div_(max_norm).clamp_(min=1.0)
        for each in gradients:
            each /= excess.reshape(copies, *[1] * (each.dim() - 1))
    elif not gradients[0].is_cpu:
        torch.nn.utils.clip_grad_norm_(parameters, max_norm)
    # On a CPU it costs nothing to look at the norm, and a tenth of a small update to scale.
    elif (norm := torch.cat([each.ravel() for each in gradients]).norm()).item() > max_norm:
        torch.nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)


class Optimization:
    """An optimiser with its schedule and gradient clipping. An agent may have several.

    Args:
        parameters: What it changes, for as long as they require gradients.
        hparams: Its settings.
        train_steps: The length of the schedule.
    """

    def __init__(
        self, parameters: Iterable[torch.Tensor], hparams: OptimizerHParams, train_steps: int
    ) -> None:
        self._parameters = list(parameters)
        self.hparams = hparams
        self._train_steps = train_steps
        factory = registry.optimizer(hparams.optimizer)(hparams.learning_rate, hparams)
        self._optimizer: torch.optim.Optimizer = factory(
            [each for each in self._parameters if each.requires_grad]
        )
        # A module may thaw them later.
        if frozen := [each for each in self._parameters if not each.requires_grad]:
            self._optimizer.add_param_group({"params": frozen})
        self._is_our_adam = hparams.optimizer in RECORDABLE_OPTIMIZERS
        self._adam_arrays: list[tuple[np.ndarray, ...]] = []
        self._rate_on_device: torch.Tensor | None = None
        if self._is_our_adam and (first := self._parameters[0]).is_cuda:
            self._rate_on_device = torch.full((), hparams.learning_rate, device=first.device)
        self._rate_factors = [
            float(group["lr"]) / hparams.learning_rate for group in self._optimizer.param_groups
        ]

    def schedule(self, first_step: int, last_step: int, *, scale: float = 1.0) -> float:
        """Sets and returns the learning rate. Parameter groups keep the ratios of their rates.

        Args:
            first_step: Where the data of the coming updates begins.
            last_step: Where it ends.
            scale: Multiplies the rate.
        """
        rate = scale * self.hparams.learning_rate_at(first_step, last_step, self._train_steps)
        for group, factor in zip(self._optimizer.param_groups, self._rate_factors, strict=True):
            group["lr"] = rate * factor
        self._send_rate()
        return rate

    def descend(self, loss: torch.Tensor, *, copies: int = 1) -> None:
        """Takes one step down a loss, or down its mean over the ranks.

        Args:
            loss: One number.
            copies: The number of stacked networks whose mean loss it is. Each then gets the
                gradient, and the clipping, that it would get alone.
        """
        for parameter in self._parameters:
            parameter.grad = None
        (loss if copies == 1 else loss * copies).backward()
        moved = [each for each in self._parameters if each.grad is not None]
        gradients: list[Any] = [each.grad for each in moved]
        for index, each in enumerate(gradients):
            if each.is_sparse and not isinstance(self._optimizer, torch.optim.SparseAdam):
                moved[index].grad = gradients[index] = each.to_dense()
        ranks.average(gradients)
        if self.hparams.max_grad_norm and moved:
            _clip(moved, self.hparams.max_grad_norm, copies)
        states = [self._optimizer.state.get(each) for each in moved] if self._is_our_adam else []
        if states and all(states):
            self._adam_step(moved, gradients, states)
        else:
            self._optimizer.step()

    @torch.no_grad()
    def _adam_step(
        self, parameters: list[torch.Tensor], gradients: list[torch.Tensor], states: list[Any]
    ) -> None:
        """Does what `step` does, whose bookkeeping takes as long as a small network's update."""
        means, squares, steps = (
            [state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step")
        )
        group = self._optimizer.param_groups[0]
        options = {name: group[name] for name in _ADAM_OPTIONS}
        options["beta1"], options["beta2"] = group["betas"]
        if self._rate_on_device is not None:
            options["lr"] = self._rate_on_device
        functional_adam(parameters, gradients, means, squares, [], steps, **options)

    def adam_arrays(self, copies: int) -> list[tuple[np.ndarray, ...]]:
        """For a kernel that does Adam's step: each weight, its gradient, moments and count.

        Args:
            copies: The number of stacked networks, each of which gets a row.
        """
        if not self._adam_arrays:
            for each in self._parameters:
                if not (state := self._optimizer.state[each]):
                    state["step"] = torch.zeros(())
                    state |= {name: torch.zeros_like(each) for name in ("exp_avg", "exp_avg_sq")}
                own: Any = each.detach(), each.grad, state["exp_avg"], state["exp_avg_sq"]
                rows = (tensor.view(copies, -1).numpy() for tensor in own)
                self._adam_arrays.append((*rows, state["step"].view(1).numpy()))
        return self._adam_arrays

    def adam_settings(self) -> tuple[float, ...]:
        """For such a kernel: the present rate, both betas, and epsilon."""
        group = self._optimizer.param_groups[0]
        return tuple(map(float, (group["lr"], *group["betas"], group["eps"])))

    def _send_rate(self) -> None:
        if self._rate_on_device is not None:
            self._rate_on_device.fill_(self._optimizer.param_groups[0]["lr"])

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Version 1 of checkpoints has no group for frozen parameters.
        saved, own = state["param_groups"], self.state_dict()["param_groups"]
        self._optimizer.load_state_dict(state | {"param_groups": [*saved, *own[len(saved) :]]})
        self._adam_arrays = []
        self._send_rate()
