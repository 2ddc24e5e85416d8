"""A registered model with a head, for one agent or several."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch

from t2rl.agent import Policy
from t2rl.envs import trees
from t2rl.errors import UsageError
from t2rl.models import stacked

Tensors: TypeAlias = "trees.Tree[torch.Tensor]"


class AgentHeads(torch.nn.Linear):
    """A shared linear layer, to which each agent adds its own. Rows go through the agents in turn.

    It tells a shared network's agents apart without changing what the model is given.
    """

    def __init__(self, size: int, num_outputs: int, agents: int) -> None:
        super().__init__(size, num_outputs)
        self.own_weight = torch.nn.Parameter(torch.zeros(agents, size, num_outputs))
        self.own_bias = torch.nn.Parameter(torch.zeros(agents, 1, num_outputs))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        by_agent = features.reshape(-1, *self.own_weight.shape[:2]).transpose(0, 1)
        outputs = torch.baddbmm(
            self.bias + self.own_bias, by_agent, self.weight.T + self.own_weight
        )
        return outputs.transpose(0, 1).reshape(*features.shape[:-1], self.out_features)


class Headed(torch.nn.Module):
    """A torso and a linear layer, or with several `heads`, `AgentHeads`."""

    def __init__(self, torso: torch.nn.Module, num_outputs: int, heads: int = 1) -> None:
        super().__init__()
        size = getattr(torso, "output_size", None)
        if not isinstance(size, int):
            raise UsageError(
                f"The model {type(torso).__name__} has no output_size. Set it to the number of "
                "features that its forward returns."
            )
        self.torso = torso
        self.head = (
            AgentHeads(size, num_outputs, heads)
            if heads > 1
            else torch.nn.Linear(size, num_outputs)
        )

    def forward(self, inputs: Tensors, *memory_and_starts: torch.Tensor) -> Any:
        """Returns the outputs and, if it is given a memory, the next memory too."""
        if not memory_and_starts:
            return self.head(self.torso(inputs))
        features, memory = self.torso(inputs, *memory_and_starts)
        return self.head(features), memory

    def initialize_orthogonally(self, head_gains: Sequence[float], *, torso: bool) -> None:
        """Draws the weights as published PPO results do, with a gain for each output."""
        for layer in self.modules() if torso else [self.head]:
            # A meta weight has no values, and drawing one would import torch._dynamo.
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and not layer.weight.is_meta:
                # Drawn apart, since orthogonal_ cannot fill channels-last weights.
                weight = torch.nn.init.orthogonal_(torch.empty(layer.weight.shape))
                gain = torch.tensor(head_gains)[:, None] if layer is self.head else math.sqrt(2)
                layer.weight.data.copy_(weight * gain)
                if layer.bias is not None:
                    layer.bias.data.zero_()


class Network(torch.nn.Module):
    """One network that all agents share, or one for each.

    Attributes:
        layers: With separate networks, each parameter has a first axis for the agent.
        memory_size: Zero unless the torso is recurrent.
    """

    def __init__(self, copies: Sequence[Headed]) -> None:
        super().__init__()
        self._copies = len(copies)
        self.layers = stacked.stack(copies) if self._copies > 1 else copies[0]
        self.memory_size: int = getattr(self.layers.torso, "memory_size", 0)
        # Not inherited, since a subclass may add any layer.
        self._is_stackable = vars(type(self.layers.torso)).get("is_stackable", False)

    def forward(self, inputs: Tensors) -> torch.Tensor:
        """Turns [batch, agents, ...] into [batch, agents, outputs]."""
        if self._copies == 1:
            if not isinstance(inputs, torch.Tensor):
                outputs = self.layers(trees.map_leaves(lambda leaf: leaf.flatten(0, 1), inputs))
                return outputs.unflatten(0, trees.leaves(inputs)[0].shape[:2])
            return self.layers(inputs.flatten(0, 1)).view(*inputs.shape[:2], -1)
        if self._is_stackable and isinstance(inputs, torch.Tensor):
            return self.layers(inputs.transpose(0, 1)).transpose(0, 1)
        each = [
            stacked.call_copy(self.layers, agent, _of_agent(inputs, agent))
            for agent in range(self._copies)
        ]
        return torch.stack(each, 1)

    def unroll(
        self, inputs: Tensors, memory: torch.Tensor, starts: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Like `forward`, with a memory. Returns the outputs and the memory after them.

        Args:
            inputs: [time * sequences, agents, ...], all sequences' first steps first.
            memory: [sequences, agents, memory_size].
            starts: [time * sequences], or with an axis for the agents. True at an episode's first
                observation.
        """
        if not self.memory_size:
            return self(inputs), memory
        sequences, agents = memory.shape[:2]
        starts = (starts if starts.dim() > 1 else starts[:, None]).expand(-1, agents)
        if self._copies == 1:
            rows = sequences * agents
            outputs, after = self.layers(
                trees.map_leaves(lambda leaf: leaf.reshape(-1, rows, *leaf.shape[2:]), inputs),
                memory.flatten(0, 1),
                starts.reshape(-1, rows),
            )
            return outputs.reshape(-1, agents, outputs.shape[-1]), after.reshape(memory.shape)
        by_time = functools.partial(torch.unflatten, dim=0, sizes=(-1, sequences))
        each = []
        for agent in range(agents):
            own, first = trees.map_leaves(by_time, _of_agent((inputs, starts), agent))
            each.append(stacked.call_copy(self.layers, agent, own, memory[:, agent], first))
        outputs, after = (torch.stack(part, -2) for part in zip(*each, strict=True))
        return outputs.flatten(0, 1), after


class Inference:
    """A context, to be kept and used again, in which modules are in eval mode without gradients.

    Args:
        *modules: The modules. They go back to their modes afterwards.
    """

    def __init__(self, *modules: torch.nn.Module) -> None:
        every = [each for module in modules for each in module.modules()]
        plain = (torch.nn.Module.train, Policy.train)
        # `eval()` takes longer than a small network does, so it is kept for those that redefine it.
        self._redefined = [each for each in every if type(each).train not in plain]
        # TorchScript keeps the flag elsewhere.
        self._flags = [vars(each) if "training" in vars(each) else _Flag(each) for each in every]
        self._entered: list[tuple[bool, list[torch.nn.Module], list[Any]]] = []

    def __enter__(self) -> None:
        modules = [each for each in self._redefined if each.training]
        flags = [each for each in self._flags if each["training"]]
        self._entered.append((torch.is_grad_enabled(), modules, flags))
        torch.set_grad_enabled(False)
        for module in modules:
            module.eval()
        for each in flags:
            each["training"] = False

    def __exit__(self, *error: object) -> None:
        had_gradients, modules, flags = self._entered.pop()
        torch.set_grad_enabled(had_gradients)
        for module in modules:
            module.train()
        if modules:
            for each in self._flags:
                each["training"] = False
        for each in flags:
            each["training"] = True


@contextlib.contextmanager
def traceable_inference(module: torch.nn.Module) -> Iterator[None]:
    """Does what `Inference` does, more slowly, in a form that torch.compile can follow."""
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    with torch.no_grad():
        yield
    module.train(modes[0][1])
    for each, was_training in modes:
        each.training = was_training


class _Flag:
    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module

    def __getitem__(self, name: str) -> bool:
        return getattr(self._module, name)

    def __setitem__(self, name: str, value: bool) -> None:
        setattr(self._module, name, value)


def has_hooks(module: torch.nn.Module) -> bool:
    """Says whether calling `module` runs a hook, of its own or of all modules."""
    own = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    return bool(own or module._backward_pre_hooks or torch.nn.modules.module._has_any_global_hook())


def is_lazy(module: torch.nn.Module) -> bool:
    """Says whether some of its layers get their weights only in a first call."""
    return any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers())))


def _of_agent(tensors: Any, agent: int) -> Any:
    return trees.map_leaves(lambda leaf: leaf[:, agent], tensors)
