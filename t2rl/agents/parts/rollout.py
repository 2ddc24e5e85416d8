"""What an on-policy agent learns from, and how it is cut into minibatches."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from t2rl.envs import trees
from t2rl.policies.network import Tensors
from t2rl.runtime.transfers import to_device

Samples = TypeVar("Samples", bound=NamedTuple)

_SHORT_ROW = 256


class Ends(NamedTuple):
    """The observations that follow a truncation or a rollout's last step, which nobody acted on.

    Attributes:
        places: The time and the environment of the step before each.
        inputs, memory, states, waiting, action_masks: As in a `Rollout`, with [ends] for
            [time, envs].
    """

    places: tuple[torch.Tensor, torch.Tensor]
    inputs: Tensors
    memory: torch.Tensor
    states: torch.Tensor | None = None
    waiting: torch.Tensor | None = None
    action_masks: torch.Tensor | None = None


class Rollout(NamedTuple):
    """Steps of play. Each tensor is [time, envs, agents, ...], or broadcasts to that.

    Attributes:
        inputs: The observations, as the policy's networks take them.
        action_masks: True where an action was allowed. None allows all.
        outputs: The policy's.
        actions: The policy's own, as its `distribution` takes them.
        rewards: The environment's.
        terminated: Nothing more can be earned after this step.
        truncated: The episode was cut short after this step, so its value goes on.
        present: True for the agents that were in the episode. None means all.
        starts: True at an episode's first observation.
        memory: The policy's, from before each step.
        ends: See `next_values`.
        states: [time, envs, size], the standardised global states, if the policy reads them.
        waiting: True for the agents whose turn it was not, or None.
    """

    inputs: Tensors
    action_masks: torch.Tensor | None
    outputs: torch.Tensor
    actions: torch.Tensor
    rewards: torch.Tensor
    terminated: torch.Tensor
    truncated: torch.Tensor
    present: torch.Tensor | None
    starts: torch.Tensor
    memory: torch.Tensor
    ends: Ends
    states: torch.Tensor | None = None
    waiting: torch.Tensor | None = None

    def apply(self, network: Callable[[Tensors], torch.Tensor]) -> torch.Tensor:
        """Runs a network without a memory on all the inputs, and returns [time, envs, ...].

        Args:
            network: Takes [batch, agents, ...], as a policy does.
        """
        outputs = network(trees.map_leaves(lambda leaf: leaf.flatten(0, 1), self.inputs))
        return outputs.unflatten(0, self.rewards.shape[:2])

    def next_values(self, values: torch.Tensor, end_values: torch.Tensor) -> torch.Tensor:
        """Returns the value of the observation after each step, within its own episode.

        Args:
            values: The values of `inputs`, [time, envs, agents].
            end_values: The values of `ends.inputs`, [ends, agents].
        """
        return values.roll(-1, 0).index_put_(self.ends.places, end_values)

    def bounded_next_values(self, values: torch.Tensor, end_values: torch.Tensor) -> torch.Tensor:
        """Does what `next_values` does, but keeps a truncation's within the range of `values`.

        Nothing trains the value of an episode's last observation. If that looks unlike all others,
        as with a clock, its value can grow without end by feeding on itself.

        Args:
            values: As for `next_values`.
            end_values: As for `next_values`.
        """
        later = self.next_values(values, end_values)
        return later.clamp(values.amin((0, 1)), values.amax((0, 1))).where(self.truncated, later)

    def per_move(self, factor: float) -> torch.Tensor | float:
        """Returns a discount for each step: `factor`, or 1 where the agent then has to wait.

        All that an agent earns until its next turn thus counts as the reward of one move.

        Args:
            factor: The discount from one of an agent's moves to its next.
        """
        if self.waiting is None or self.ends.waiting is None:
            return factor
        return torch.where(self.next_values(self.waiting, self.ends.waiting), 1.0, factor)


def minibatches(
    samples: Samples, parts: int, generator: np.random.Generator | None, sequence_length: int = 1
) -> Iterator[Samples]:
    """Yields one pass over some steps, as [steps, agents, ...], in parts of equal size.

    Args:
        samples: A named tuple of tensors [time, envs, agents, ...], trees of them, or None. Of a
            field named `memory`, only what each sequence starts from is kept.
        parts: The number of minibatches.
        generator: Shuffles the sequences. None keeps their order.
        sequence_length: Successive steps that stay together, all sequences' first steps first.
    """
    example = trees.leaves(samples[0])[0]
    columns = [_mapped(functools.partial(torch.flatten, end_dim=1), each) for each in samples]
    for chosen in minibatch_rows(example.shape, parts, generator, sequence_length):
        rows = to_device(example.device, chosen.ravel())
        yield samples._make(
            _mapped(_select, each, rows[: chosen.shape[1]] if name == "memory" else rows)
            for name, each in zip(samples._fields, columns, strict=True)
        )


def minibatch_rows(
    shape: Sequence[int], parts: int, generator: np.random.Generator | None, length: int = 1
) -> list[np.ndarray]:
    """Returns each minibatch's places, [length, sequences], among steps [time, envs] in a row."""
    time, envs = shape[:2]
    firsts = np.arange(time * envs).reshape(-1, length, envs)[:, 0].ravel()
    if generator is not None:
        firsts = firsts[generator.permutation(len(firsts))]
    return np.array_split(firsts + envs * np.arange(length)[:, None], parts, axis=1)


def _select(column: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    # torch copies short rows one by one, at ten times NumPy's cost.
    if column.is_cpu and column.stride(0) <= _SHORT_ROW and not column.requires_grad:
        return torch.from_numpy(column.numpy().take(rows.numpy(), 0))
    return column.index_select(0, rows)


def _mapped(function: Callable[..., torch.Tensor], column: Any, *arguments: object) -> Any:
    if isinstance(column, torch.Tensor):
        return function(column, *arguments)
    return column and trees.map_leaves(lambda leaf: function(leaf, *arguments), column)
