"""Linear layers with tanh, as one node of autograd's graph, for a CPU.

In a small network, autograd's bookkeeping and torch's tanh cost more than the products do.
NumPy's tanh is seven times as quick.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch


def applies_to(inputs: torch.Tensor) -> bool:
    """Says whether NumPy may work on the memory of what is computed from `inputs`."""
    return (
        inputs.is_cpu
        and inputs.dtype == torch.float32
        and inputs.dim() == 2
        and not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    )


def apply(inputs: torch.Tensor, parameters: Sequence[torch.Tensor]) -> torch.Tensor:
    """Takes [batch, features], and each layer's weight and bias in turn."""
    if torch.is_grad_enabled():
        return _TanhLayers.apply(inputs, *parameters)
    return _activations(inputs, parameters)[-1]


def _activations(inputs: torch.Tensor, parameters: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    activations = [inputs]
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        activations.append(torch.nn.functional.linear(activations[-1], weight, bias))
        values = activations[-1].numpy()
        np.tanh(values, out=values)
    return activations


class _TanhLayers(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
        activations = _activations(inputs, parameters)
        context.save_for_backward(*parameters[::2], *activations)
        return activations[-1]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        saved = context.saved_tensors
        weights, activations = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        gradients: list[torch.Tensor] = []
        for layer in reversed(range(len(weights))):
            gradient = torch.ops.aten.tanh_backward.default(gradient, activations[layer + 1])
            gradients += [gradient.sum(0), gradient.T.mm(activations[layer])]
            if layer or context.needs_input_grad[0]:
                gradient = gradient.mm(weights[layer])
        return gradient if context.needs_input_grad[0] else None, *reversed(gradients)
