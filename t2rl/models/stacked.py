"""Runs many small networks of one shape as batched products."""

import copy
from collections.abc import Sequence
from typing import TypeVar

import torch

from t2rl.errors import IncompatibleError

Module = TypeVar("Module", bound=torch.nn.Module)


class StackedLinear(torch.nn.Module):
    """Several linear layers: [copies, batch, in] gives [copies, batch, out].

    Attributes:
        weight: [copies, in, out].
        bias: [copies, 1, out], or None.
    """

    def __init__(self, layers: Sequence[torch.nn.Linear]) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.stack([each.weight.detach().T for each in layers]))
        self.bias = None
        if layers[0].bias is not None:
            biases = [each.bias.detach()[None] for each in layers]
            self.bias = torch.nn.Parameter(torch.stack(biases))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.bias is None:
            return torch.bmm(inputs, self.weight)
        return torch.baddbmm(self.bias, inputs, self.weight)


def stack(networks: Sequence[Module]) -> Module:
    """Returns one network whose inputs, outputs and parameters have a first axis for the copies.

    All weights must be in `Linear` layers, and `forward` must count axes from the end.
    """
    stacked = copy.deepcopy(networks[0])
    for name, module in list(stacked.named_modules()):
        if type(module) is torch.nn.Linear:
            layers = [each.get_submodule(name) for each in networks]
            stacked.set_submodule(name, StackedLinear(layers))  # type: ignore[arg-type]
        elif next(module.parameters(recurse=False), None) is not None:
            raise IncompatibleError(
                f"Separate networks can have only Linear layers, and this model has a "
                f"{type(module).__name__}. Set share_parameters=true, or use another model."
            )
    return stacked


def state_of_copy(module: torch.nn.Module, index: int) -> dict[str, torch.Tensor]:
    """Returns the state that `module` would have if it held only this one of its copies."""
    state = module.state_dict()
    for name, layer in module.named_modules():
        if isinstance(layer, StackedLinear):
            state[f"{name}.weight"] = layer.weight.detach()[index].T
            if layer.bias is not None:
                state[f"{name}.bias"] = layer.bias.detach()[index, 0]
    return {
        name: value.clone(memory_format=torch.contiguous_format) for name, value in state.items()
    }
