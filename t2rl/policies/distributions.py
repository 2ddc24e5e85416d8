"""Reads a network's outputs as a distribution over an action space.

Actions here are the network's own: counted from 0, or unbounded. `to_env` converts them.
"""

import abc
import math

import gymnasium
import numpy as np
import torch

from t2rl.errors import IncompatibleError
from t2rl.runtime.transfers import gumbel_noise, to_device

Masks = torch.Tensor | None

# Some environments write the largest float in place of infinity.
NO_BOUND = 1e30
_SUNK = -1e30
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
LOG_STD_RANGE = (-20, 2)


def masked(scores: torch.Tensor, masks: Masks) -> torch.Tensor:
    """Sinks the scores of forbidden actions. They stay finite, so that 0 * log 0 is 0."""
    return scores if masks is None else torch.where(masks, scores, _SUNK)


class Distribution(torch.nn.Module, abc.ABC):
    """Outputs are [..., agents, num_outputs]. Masks are as a `Step` holds them, or None.

    Attributes:
        num_outputs: How many numbers a network must give for one agent's action.
    """

    num_outputs: int

    @abc.abstractmethod
    def likeliest(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        """Returns the actions that `outputs` make likeliest, of those that `masks` allow."""

    @abc.abstractmethod
    def sample(
        self, outputs: torch.Tensor, masks: Masks, generator: np.random.Generator
    ) -> torch.Tensor:
        """Draws from `outputs` within `masks`. NumPy's `generator` is alike on every device."""

    @abc.abstractmethod
    def log_probs(self, outputs: torch.Tensor, masks: Masks, actions: torch.Tensor) -> torch.Tensor:
        """Returns the log-probabilities [..., agents] of `actions`, by `outputs` and `masks`."""

    @abc.abstractmethod
    def entropy(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        """Returns the entropies [..., agents] of `outputs` within `masks`."""

    def log_probs_and_entropy(
        self, outputs: torch.Tensor, masks: Masks, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns both for `outputs`, `masks` and `actions`, and may share their work."""
        return self.log_probs(outputs, masks, actions), self.entropy(outputs, masks)

    @abc.abstractmethod
    def to_env(self, actions: torch.Tensor) -> torch.Tensor:
        """Returns the actions as members of the action space."""


class Categorical(Distribution):
    """One choice of several."""

    def __init__(self, count: int, start: int = 0) -> None:
        super().__init__()
        self.num_outputs, self._start = count, start

    def likeliest(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        return masked(outputs, masks).argmax(-1)

    def sample(
        self, outputs: torch.Tensor, masks: Masks, generator: np.random.Generator
    ) -> torch.Tensor:
        if not outputs.is_cpu:
            return self.likeliest(outputs + gumbel_noise(outputs, generator), masks)
        # NumPy takes a fifth of the time over so few numbers.
        scores = outputs.numpy(force=True)
        scores = scores + generator.gumbel(size=scores.shape).astype(np.float32)
        scores = scores if masks is None else np.where(masks.numpy(), scores, _SUNK)
        return torch.from_numpy(np.asarray(scores.argmax(-1)))

    def log_probs(self, outputs: torch.Tensor, masks: Masks, actions: torch.Tensor) -> torch.Tensor:
        return _log_softmax(outputs, masks).gather(0, actions[None]).squeeze(0)

    def entropy(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        return _entropy(_log_softmax(outputs, masks))

    def log_probs_and_entropy(
        self, outputs: torch.Tensor, masks: Masks, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        log_probs = _log_softmax(outputs, masks)
        return log_probs.gather(0, actions[None]).squeeze(0), _entropy(log_probs)

    def to_env(self, actions: torch.Tensor) -> torch.Tensor:
        return actions + self._start if self._start else actions


class Categoricals(Distribution):
    """Independent choices, as one Categorical whose shorter choices are masked."""

    _exists: torch.Tensor
    _flag_of_option: torch.Tensor
    _starts: torch.Tensor

    def __init__(self, counts: np.ndarray, starts: np.ndarray) -> None:
        super().__init__()
        self._shape, self._each = counts.shape, Categorical(int(counts.max()))
        exists = np.arange(self._each.num_outputs) < counts.reshape(-1, 1)
        arrays = {"_exists": exists, "_flag_of_option": exists.cumsum() - 1}
        for name, array in {**arrays, "_starts": starts.astype(np.int64)}.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)
        self.num_outputs = exists.size

    def likeliest(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        return self._each.likeliest(*self._by_choice(outputs, masks))

    def sample(
        self, outputs: torch.Tensor, masks: Masks, generator: np.random.Generator
    ) -> torch.Tensor:
        return self._each.sample(*self._by_choice(outputs, masks), generator)

    def log_probs(self, outputs: torch.Tensor, masks: Masks, actions: torch.Tensor) -> torch.Tensor:
        return self._each.log_probs(*self._by_choice(outputs, masks), actions).sum(-1)

    def entropy(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        return self._each.entropy(*self._by_choice(outputs, masks)).sum(-1)

    def to_env(self, actions: torch.Tensor) -> torch.Tensor:
        return actions.unflatten(-1, self._shape) + self._starts

    def _by_choice(self, outputs: torch.Tensor, masks: Masks) -> tuple[torch.Tensor, torch.Tensor]:
        allowed, shape = self._exists, self._exists.shape
        if masks is not None:
            allowed = allowed & masks.index_select(-1, self._flag_of_option).unflatten(-1, shape)
        return outputs.unflatten(-1, shape), allowed


class Continuous(Distribution):
    """Actions of a Box. -1 and 1 stand for the bounds, where there are two.

    The bounds are saved with the policy, so an output means the same action in any environment.
    """

    bounds: torch.Tensor
    limits: torch.Tensor
    _env_bounds: torch.Tensor
    _scaling: torch.Tensor

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__()
        self._shape, self.num_outputs = space.shape, math.prod(space.shape)
        kind = np.float64 if space.dtype == np.float64 else np.float32
        # Finite, as all that a checkpoint holds must be.
        bounds = np.nan_to_num(np.stack([space.low, space.high]).astype(kind)).reshape(2, -1)
        self.register_buffer("bounds", torch.tensor(bounds))
        # What actions are clipped to. They differ from `bounds` after a warm start.
        self.register_buffer("limits", torch.tensor(bounds))
        self.register_buffer("_env_bounds", torch.tensor(bounds), persistent=False)
        self._derive_scaling()
        self.register_load_state_dict_pre_hook(Continuous._supply_bounds)
        self.register_load_state_dict_post_hook(Continuous._derive_scaling)

    def to_env(self, actions: torch.Tensor) -> torch.Tensor:
        middle, reach, low, high, _, _ = self._scaling
        scaled = (middle + reach * actions).clamp(low, high)
        return scaled.reshape((*actions.shape[:-1], *self._shape))

    def adopt_env_limits(self) -> None:
        """Lets a policy from another environment learn to use all of this one's range."""
        self.limits.copy_(self._env_bounds)
        self._derive_scaling()

    def adopt_env_bounds(self) -> bool:
        """Makes -1 and 1 stand for this environment's bounds. Says whether they did not before."""
        differed = not self.bounds.equal(self._env_bounds)
        self.bounds.copy_(self._env_bounds)
        self.adopt_env_limits()
        return differed

    def _derive_scaling(self, *_: object) -> None:
        is_bounded = self.bounds.abs().amax(0) < NO_BOUND
        low, high = self.bounds[0].where(is_bounded, -1.0), self.bounds[1].where(is_bounded, 1.0)
        middle, reach = (low + high) / 2, (high - low) / 2
        limits = self.limits.clamp(*self._env_bounds)
        edges = ((limits - middle) / reach).where(is_bounded & (reach > 0), 1.0)
        free = (~is_bounded).to(edges.dtype) * 1e30
        scaling = torch.stack([middle, reach, *limits, edges[0] - free, edges[1] + free])
        self.register_buffer("_scaling", scaling, persistent=False)

    def _supply_bounds(self, state: dict[str, torch.Tensor], prefix: str, *_: object) -> None:
        """Version 1 of checkpoints has no bounds, and went by the environment's."""
        for name in ("bounds", "limits"):
            saved = state.get(prefix + name, self._env_bounds)
            state[prefix + name] = saved.to(self.bounds.dtype).nan_to_num()


class Gaussian(Continuous):
    """Normal, with a learnt spread that is the same for all observations."""

    def __init__(self, space: gymnasium.spaces.Box, copies: int, log_std: float) -> None:
        super().__init__(space)
        self.log_std = torch.nn.Parameter(torch.full((copies, self.num_outputs), log_std))

    def likeliest(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        return outputs

    def sample(
        self, outputs: torch.Tensor, masks: Masks, generator: np.random.Generator
    ) -> torch.Tensor:
        noise = generator.standard_normal(outputs.shape, dtype=np.float32)
        return torch.addcmul(outputs, self.log_std.exp(), to_device(outputs.device, noise))

    def log_probs(self, outputs: torch.Tensor, masks: Masks, actions: torch.Tensor) -> torch.Tensor:
        log_std = self.log_std
        distances = ((actions - outputs) / log_std.exp()).square()
        return (-LOG_ROOT_TWO_PI - log_std).sub(distances, alpha=0.5).sum(-1)

    def entropy(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        each = self.log_std.sum(-1) + (LOG_ROOT_TWO_PI + 0.5) * self.num_outputs
        return each.expand(outputs.shape[:-1])

    @property
    def edges(self) -> torch.Tensor:
        """The least and the most output, [2, outputs], that give an action within its limits."""
        return self._scaling[4:].float()

    def overshoot(self, outputs: torch.Tensor) -> torch.Tensor:
        """Returns the squares of how far the means lie beyond their limits.

        Out there every sample is clipped to the same action, so nothing else brings a mean back.
        """
        least, most = self.edges
        return (outputs - outputs.detach().clamp(least, most)).square()


class Squashed(Continuous):
    """The tanh of a normal variable. The outputs are its means, then the logs of its spreads."""

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space)
        self.num_outputs *= 2

    def likeliest(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        """Returns the medians, since tanh can put a mode at a bound."""
        return outputs[..., : self.num_outputs // 2].tanh()

    def sample(
        self, outputs: torch.Tensor, masks: Masks, generator: np.random.Generator
    ) -> torch.Tensor:
        shape = (*outputs.shape[:-1], self.num_outputs // 2)
        noise = generator.standard_normal(shape, dtype=np.float32)
        return self.actions_for(outputs, to_device(outputs.device, noise))

    def actions_for(self, outputs: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """Returns the samples that `outputs` make of standard normal `noise`."""
        means, log_stds = self._parts(outputs)
        return torch.addcmul(means, log_stds.exp(), noise).tanh()

    def actions_and_log_probs(
        self, outputs: torch.Tensor, noise: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Like `actions_for` of `outputs` and `noise`, with log-probabilities that stay finite."""
        means, log_stds = self._parts(outputs)
        values = torch.addcmul(means, log_stds.exp(), noise)
        # The log of tanh's slope is 2 (log 2 + x - softplus(2 x)).
        bends = torch.nn.functional.softplus(values + values) - values
        fixed = noise.square().mul_(-0.5).sub_(LOG_ROOT_TWO_PI + math.log(4))
        return values.tanh(), (fixed - log_stds).add(bends, alpha=2).sum(-1)

    def log_probs(self, outputs: torch.Tensor, masks: Masks, actions: torch.Tensor) -> torch.Tensor:
        means, log_stds = self._parts(outputs)
        values = actions.clamp(-1 + 1e-6, 1 - 1e-6).atanh()
        noise = (values - means) / log_stds.exp()
        each = -LOG_ROOT_TWO_PI - log_stds - noise.square() / 2 + 2 * values.cosh().log()
        return each.sum(-1)

    def entropy(self, outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
        """Goes by Gauss-Hermite quadrature, since there is no closed form."""
        ones = torch.ones_like(self._parts(outputs)[0])
        terms = [
            self.actions_and_log_probs(outputs, node * ones)[1] * weight
            for node, weight in zip(*np.polynomial.hermite_e.hermegauss(15), strict=True)
        ]
        return -torch.stack(terms).sum(0) / math.sqrt(2 * math.pi)

    def _parts(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        means, log_stds = outputs.chunk(2, -1)
        return means, log_stds.clamp(*LOG_STD_RANGE)


def _log_softmax(outputs: torch.Tensor, masks: Masks) -> torch.Tensor:
    """Returns [actions, ...]: with so few actions, vectorising over the batch is faster."""
    return masked(outputs, masks).movedim(-1, 0).log_softmax(0)


def _entropy(log_probs: torch.Tensor) -> torch.Tensor:
    return -(log_probs.exp() * log_probs).sum(0)


def distribution_for(space: gymnasium.Space, copies: int, log_std: float) -> Distribution:
    """Returns the distribution of an action space. `copies` is the number of separate policies."""
    spaces = gymnasium.spaces
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n), int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return Categoricals(space.nvec, space.start)
    if isinstance(space, spaces.MultiBinary):
        return Categoricals(np.full(space.shape, 2), np.zeros(space.shape, dtype=np.int64))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return Gaussian(space, copies, log_std)
    raise IncompatibleError(
        f"Actions must be Discrete, MultiDiscrete, MultiBinary or a Box of floats, not {space}. "
        "Wrap the environment in a gymnasium.ActionWrapper."
    )
