"""Turns observations into a model's inputs, at a scale that networks learn well from."""

import math
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from t2rl.envs import trees
from t2rl.envs.pictures import OneHotCells, holds_pixels, is_grid
from t2rl.runtime import ranks

MOST_DEVIATIONS = 10.0


def moments_of(
    samples: torch.Tensor, weights: torch.Tensor | None = None
) -> tuple[Any, torch.Tensor, torch.Tensor]:
    """Returns the count, mean and uncorrected variance along the first axis, over all ranks.

    Args:
        samples: The samples.
        weights: 1 for the samples that count and 0 for the rest. It broadcasts with them.
    """
    if weights is None and ranks.count() == 1:
        variance, mean = torch.var_mean(samples, 0, correction=0)
        return len(samples), mean, variance
    exact = samples.double()
    powers = torch.stack([torch.ones_like(exact), exact, exact.square()])
    sums = (powers if weights is None else powers * weights).sum(1)
    ranks.average([sums])
    mean, square = sums[1:] / sums[0].clamp(min=1e-9)
    variance = (square - mean.square()).clamp(min=0)
    kind = samples.dtype
    return (sums[0] * ranks.count()).to(kind), mean.to(kind), variance.to(kind)


class RunningMoments(torch.nn.Module):
    """The mean and variance of everything seen, saved with whatever holds it."""

    count: torch.Tensor
    mean: torch.Tensor
    variance: torch.Tensor
    epsilon: torch.Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        # So small that the units of the values do not matter. Earlier checkpoints used 1e-8.
        self.register_buffer("epsilon", torch.tensor(1e-24))
        self.register_load_state_dict_pre_hook(_supply_epsilon)

    def update(self, samples: torch.Tensor, present: torch.Tensor | None = None) -> None:
        """Adds every rank's samples, which may have any leading axes, or those `present`."""
        samples = samples.reshape(-1, *self.mean.shape).to(self.mean.dtype)
        weights = None if present is None else present.reshape(-1, *[1] * self.mean.dim())
        added, mean, variance = moments_of(samples, weights)
        added = added.flatten()[0] if torch.is_tensor(added) else added
        self.count += added
        share, shift = (added / self.count.clamp(min=1)).to(mean.dtype), mean - self.mean
        # Not as one increment, in which the first variance of 1 would swallow a tiny one.
        self.variance.mul_(1 - share).add_(share * (variance + (1 - share) * shift.square()))
        self.mean += share * shift

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """Returns `values` in standard deviations from the mean, within 10 of zero."""
        standard = (values.to(self.mean.dtype) - self.mean) * (self.variance + self.epsilon).rsqrt()
        return standard.clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)


class ArrayInputs(torch.nn.Module):
    """Makes choices one-hot, brings pixels between 0 and 1, and may standardise other numbers.

    Attributes:
        space: What the model is told that it gets.
    """

    _options: torch.Tensor
    _choice_of_option: torch.Tensor

    def __init__(
        self, space: gymnasium.Space, *, normalize: bool, raw_pictures: bool, grids: bool = False
    ) -> None:
        super().__init__()
        self._shape = space.shape or ()
        self._is_choice = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self._pixels, self._raw_pictures = holds_pixels(space), raw_pictures
        self.space = space
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            choices = np.repeat(np.arange(len(counts)), counts)
            options = (
                np.concatenate([np.arange(n) for n in counts]) + np.ravel(space.start)[choices]
            )
            self.register_buffer("_options", torch.tensor(options).long(), persistent=False)
            self.register_buffer("_choice_of_option", torch.tensor(choices), persistent=False)
            self.space = spaces.Box(0, 1, options.shape)
            if grids and is_grid(space):
                cells = self._shape[:2]
                self.space = OneHotCells(0, 1, (*cells, len(options) // math.prod(cells)))
        elif isinstance(space, spaces.MultiBinary):
            self.space = spaces.Box(0, 1, self._shape)
        elif not self._shape:
            self.space = spaces.flatten_space(space)
        standardizes = normalize and not (self._is_choice or self._pixels)
        self.moments = RunningMoments(self._shape) if standardizes else None
        if np.dtype(space.dtype).itemsize == 8:
            # In float32, a large offset such as a time stamp's would swallow what varies.
            self.double()

    def awaits_moments(self) -> bool:
        """Says whether it standardises, and has seen nothing yet."""
        return self.moments is not None and not self.moments.count

    def observe(self, observations: torch.Tensor, present: torch.Tensor | None = None) -> None:
        """Adds observations to the running moments, if there are any."""
        if self.moments is not None:
            self.moments.update(observations, present)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        inputs = observations
        if self._is_choice:
            if not self._shape:
                return (inputs[..., None].long() == self._options).float()
            choices = inputs.flatten(-len(self._shape)).long()
            hot = choices.index_select(-1, self._choice_of_option) == self._options
            return hot.float().unflatten(-1, self.space.shape)
        if not self._pixels:
            inputs = (inputs if self.moments is None else self.moments(inputs)).float()
        elif not self._raw_pictures:
            inputs = inputs / 255
        return inputs if self._shape else inputs[..., None]


class TreeInputs(torch.nn.Module):
    """Prepares each leaf of a Dict or Tuple space. Unless `keeps_tree`, it joins them in a row."""

    def __init__(
        self,
        space: gymnasium.Space,
        *,
        normalize: bool,
        raw_pictures: bool,
        keeps_tree: bool,
        grids: bool = False,
    ) -> None:
        super().__init__()
        self._keeps_tree, raw = keeps_tree, raw_pictures and keeps_tree
        self._tree = trees.map_leaves(
            lambda leaf: ArrayInputs(leaf, normalize=normalize, raw_pictures=raw, grids=grids),
            space,
        )
        self.leaves = torch.nn.ModuleList(leaves := trees.leaves(self._tree))
        self._ranks = [len(leaf.space.shape) for leaf in leaves]
        prepared = _space_of(self._tree)
        self.space = prepared if keeps_tree else spaces.flatten_space(prepared)

    def awaits_moments(self) -> bool:
        return any(leaf.awaits_moments() for leaf in trees.leaves(self._tree))

    def observe(self, observations: Any, present: torch.Tensor | None = None) -> None:
        trees.map_leaves(lambda leaf, seen: leaf.observe(seen, present), self._tree, observations)

    def forward(self, observations: Any) -> Any:
        inputs = trees.map_leaves(lambda leaf, seen: leaf(seen), self._tree, observations)
        if self._keeps_tree:
            return inputs
        leaves = zip(trees.leaves(inputs), self._ranks, strict=True)
        return torch.cat([leaf.flatten(-rank) for leaf, rank in leaves], -1)


def inputs_for(
    space: gymnasium.Space, model: object, *, normalize: bool
) -> ArrayInputs | TreeInputs:
    """Returns what turns observations of `space` into the inputs that a registered model takes."""
    options = {"normalize": normalize, "raw_pictures": getattr(model, "takes_raw_pictures", False)}
    options["grids"] = getattr(model, "takes_grids", False)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return TreeInputs(space, keeps_tree=getattr(model, "takes_trees", False), **options)
    return ArrayInputs(space, **options)


def _supply_epsilon(_: object, state: dict[str, torch.Tensor], prefix: str, *__: object) -> None:
    state.setdefault(f"{prefix}epsilon", torch.tensor(1e-8))


def _space_of(tree: Any) -> gymnasium.Space:
    if isinstance(tree, dict):
        return spaces.Dict([(key, _space_of(branch)) for key, branch in tree.items()])
    return spaces.Tuple(map(_space_of, tree)) if isinstance(tree, tuple) else tree.space
