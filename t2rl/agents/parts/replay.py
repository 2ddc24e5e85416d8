"""An off-policy agent's memory of past steps, in which each frame is stored once."""

import math
import pathlib
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch

from t2rl.agent import State
from t2rl.agents.parts.collector import Collector, Transition
from t2rl.agents.parts.rl_math import n_step_returns
from t2rl.envs import trees
from t2rl.envs.batched import Observations
from t2rl.envs.episodes import games_over
from t2rl.envs.masks import option_counts
from t2rl.errors import UsageError
from t2rl.policies.network import Tensors
from t2rl.runtime import ranks
from t2rl.runtime.transfers import to_device, to_host

# The shape and type of what a slot holds, by name.
Layout = dict[str, tuple[tuple[int, ...], Any]]

_GIGABYTE = 10**9
_CONTAINER_LIMIT = pathlib.Path("/sys/fs/cgroup/memory.max")


class Transitions(NamedTuple):
    """Samples, [batch, agents, ...]. A target is `returns + discounts * value(next)`.

    Attributes:
        observations, next_observations: As the environment gave them; see `policy.inputs`.
        actions: The policy's own.
        returns: The discounted sum of the rewards between the two observations.
        discounts: What the value of the second is worth; 0 after termination.
        next_masks: True for the actions allowed at the second. None allows all.
        weights: Multiply each sample's loss by it. It is 0 where no step was taken: for an agent
            that was absent, and for the last observation of a truncated episode.
        masks: True for the actions allowed at the first observation. None allows all.
    """

    observations: Tensors
    actions: torch.Tensor
    returns: torch.Tensor
    discounts: torch.Tensor
    next_observations: Tensors
    next_masks: torch.Tensor | None
    weights: torch.Tensor
    masks: torch.Tensor | None = None


class Replay:
    """A ring of slots for each environment, for any observations and any actions.

    A slot holds an observation's newest frame and the step taken from it. The next slot holds
    the next observation, so a truncated episode's last one gets a slot of its own. With a GPU,
    the frames are kept and gathered there, and the few bytes besides stay on the host.

    Args:
        collector: Whose steps it holds.
        size: The steps remembered, over all environments and ranks.
        n_step: The rewards summed in a sample.
        is_saved: Whether checkpoints hold it. If not, it is empty when a run resumes.
    """

    def __init__(
        self, collector: Collector, size: int, n_step: int = 1, *, is_saved: bool = True
    ) -> None:
        env, choice = collector.env, collector.policy.distribution
        self._device, self._generator = collector.device, collector.generator
        self._n_step, self._stack, self._is_saved = n_step, env.frame_stack, is_saved
        self._envs, self._agents = np.arange(env.num_envs), np.arange(env.num_agents)
        self._length = -(-ranks.share_of(size) // env.num_envs) + self._stack + n_step
        self._tree, agents = env.observation_space, (env.num_agents,)
        frames = self._newest_frames(collector.latest_on_host.observations)
        outputs = torch.zeros(*agents, choice.num_outputs, device=self._device)
        action = to_host(choice.likeliest(outputs, None))
        layout: Layout = {
            **{name: (frame.shape[1:], frame.dtype) for name, frame in frames.items()},
            "actions": (action.shape, action.dtype),
            "rewards": (agents, np.float32),
            "terminated": ((), bool),
            "is_last": ((), bool),
            # How many earlier slots belong to this observation's stack.
            "history": ((), np.int32),
            "forbidden": ((*agents, sum(option_counts(env.action_space))), bool),
            "absent": (agents, bool),
            # Where agents end apart from their environment: who was cut short, and who terminated.
            "cut": (agents, bool),
            "done": (agents, bool),
            **self._more_layout(),
        }
        slots = (self._length, env.num_envs)
        self.nbytes = math.prod(slots) * sum(
            math.prod(shape) * np.dtype(kind).itemsize for shape, kind in layout.values()
        )
        _require_memory(self.nbytes, size, self._device)
        self._frames = list(frames)
        self._slots: dict[str, Any] = {}
        for name, (shape, kind) in layout.items():
            if name in frames and self._device.type != "cpu":
                dtype = torch.from_numpy(np.zeros(0, kind)).dtype
                self._slots[name] = torch.zeros(slots + shape, dtype=dtype, device=self._device)
            else:
                self._slots[name] = np.zeros(slots + shape, kind)
        self._has_masks = self._has_absences = self._has_own_ends = self._can_sample = False
        # The number of each environment's newest slot, which awaits its action.
        self._newest_slot = np.full(env.num_envs, -1)

    @property
    def can_sample(self) -> bool:
        """Whether there is a sample to draw on every rank, since each update waits for them all."""
        if not self._can_sample:
            self._can_sample = all(ranks.from_all(bool(self._newest_slot.min() >= self._n_step)))
        return self._can_sample

    def add(self, transition: Transition) -> None:
        """Stores a step.

        Args:
            transition: What `Collector.step` returned.
        """
        slots, (before, actions, step, is_first) = self._slots, transition
        if is_first or self._newest_slot[0] < 0:
            slots["is_last"][self._newest_slot % self._length, self._envs] = True
            self._append(self._envs, before.observations, before.action_masks, before.present)
        place = self._newest_slot % self._length, self._envs
        slots["actions"][place] = actions
        slots["rewards"][place] = step.rewards
        slots["terminated"][place] = step.terminated
        self._has_own_ends |= step.truncated_agents is not None
        if self._has_own_ends:
            cut = (
                step.truncated[:, None] if step.truncated_agents is None else step.truncated_agents
            )
            slots["cut"][place] = cut & ~step.terminated[:, None]
            slots["done"][place] = step.truncated[:, None] & ~cut
        self._add_more(transition)
        if step.truncated.any():
            rows = np.flatnonzero(step.truncated & ~step.terminated)
            final = trees.map_leaves(lambda leaf: leaf[rows], step.final_observations)
            masks = None if step.final_action_masks is None else step.final_action_masks[rows]
            self._append(rows, final, masks, None, continues=True, is_last=True)
        goes_on = ~games_over(step)
        self._append(self._envs, step.observations, step.action_masks, step.present, goes_on)

    def sample(self, count: int, discount: float) -> Transitions:
        """Draws uniformly, and for each agent apart.

        Args:
            count: The samples for each agent, over all ranks.
            discount: The worth of a reward one step later.
        """
        return self._gather(*self._draw(count), discount)

    def state_dict(self) -> State | None:
        used = self._newest_slot.max() + 1
        if not self._is_saved:
            return None
        return {
            "slots": {name: to_host(array[:used]) for name, array in self._slots.items()},
            "newest_slot": self._newest_slot,
            "has_masks": self._has_masks,
        }

    def load_state_dict(self, state: State | None) -> None:
        if state is None:
            return
        for name, array in state["slots"].items():
            own = self._slots[name]
            own[: len(array)] = torch.from_numpy(array) if torch.is_tensor(own) else array
        self._newest_slot, self._has_masks = state["newest_slot"].copy(), state["has_masks"]
        self._has_absences = bool(self._slots["absent"].any())
        self._has_own_ends = bool(self._slots["cut"].any() or self._slots["done"].any())

    def _draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the numbers of some slots and their environments, both [count, agents]."""
        generator, shape = self._generator, (ranks.share_of(count), len(self._agents))
        envs = generator.integers(len(self._envs), size=shape)
        newest = self._newest_slot[envs]
        # Slots whose stack has been partly overwritten are out.
        oldest = np.maximum(newest - self._length + self._stack, 0)
        first = oldest + (generator.random(envs.shape) * (newest - self._n_step + 1 - oldest))
        return first.astype(np.int64), envs

    def _gather(
        self,
        first: np.ndarray,
        envs: np.ndarray,
        discount: float,
        rewards: np.ndarray | None = None,
    ) -> Transitions:
        """Returns the samples that begin there. `rewards`, [n_step, ...], replace those stored."""
        slots, agents = self._slots, self._agents
        window = (first + np.arange(self._n_step + 1)[:, None, None]) % self._length
        # One flat index gathers several times as fast as two or three do.
        places = window * len(self._envs) + envs
        seats = places * len(agents) + agents
        is_last, terminated = slots["is_last"].take(places), slots["terminated"].take(places[:-1])
        is_step = ~is_last[0]
        if self._has_absences:
            absent = slots["absent"].take(seats)
            terminated, is_step = terminated | (absent[1:] & ~is_last[1:]), is_step & ~absent[0]
        truncated = is_last[1:]
        if self._has_own_ends:
            cut, done = slots["cut"].take(seats[:-1]), slots["done"].take(seats[:-1])
            terminated, truncated = (terminated | done) & ~cut, truncated | cut
        rewards = slots["rewards"].take(seats[:-1]) if rewards is None else rewards
        returns, steps, discounts = n_step_returns(
            rewards, terminated, truncated, discount=discount
        )
        after = (first + steps) % self._length
        samples = (
            self._observations(window[0], envs),
            slots["actions"][window[0], envs, agents],
            returns,
            discounts,
            self._observations(after, envs),
            ~slots["forbidden"][after, envs, agents] if self._has_masks else None,
            is_step.astype(np.float32),
            ~slots["forbidden"][window[0], envs, agents] if self._has_masks else None,
        )
        return Transitions._make(to_device(self._device, samples))

    def _more_layout(self) -> Layout:
        """Returns what a subclass keeps in each slot."""
        return {}

    def _add_more(self, transition: Transition) -> None:
        """Lets a subclass fill its part of the newest slots, from which the step was taken."""

    def _newest_frames(self, observations: Observations) -> dict[str, np.ndarray]:
        def newest(space: object, leaf: np.ndarray) -> np.ndarray:
            return leaf[:, :, -1] if self._stack > 1 else leaf

        if isinstance(observations, np.ndarray):
            return {"frames": newest(None, observations)}
        return trees.named_leaves(trees.map_leaves(newest, self._tree, observations), "frames")

    def _append(
        self,
        rows: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        present: np.ndarray | None,
        continues: np.ndarray | bool = False,
        is_last: bool = False,
    ) -> None:
        self._newest_slot[rows] += 1
        slots, slot = self._slots, self._newest_slot[rows] % self._length
        place, frames = self._beside_frames(((slot, rows), self._newest_frames(observations)))
        for name, frame in frames.items():
            slots[name][place] = frame
        slots["is_last"][slot, rows] = is_last
        if self._stack > 1:
            history = np.minimum(slots["history"][slot - 1, rows] + 1, self._stack - 1)
            slots["history"][slot, rows] = history * continues
        self._has_masks |= masks is not None
        if self._has_masks:
            slots["forbidden"][slot, rows] = False if masks is None else ~masks
        self._has_absences |= present is not None
        if self._has_absences:
            slots["absent"][slot, rows] = False if present is None else ~present

    def _beside_frames(self, arrays: Any) -> Any:
        return arrays if self._device.type == "cpu" else to_device(self._device, arrays)

    def _observations(self, slot: np.ndarray, envs: np.ndarray) -> Observations:
        agents, ages = self._agents, np.arange(self._stack)[::-1]
        if self._stack == 1:
            place = self._beside_frames((slot, envs, agents))
            leaves = [self._slots[name][place] for name in self._frames]
        else:
            place = self._beside_frames((slot[..., None] - ages, envs[..., None], agents[:, None]))
            is_blank = self._beside_frames(ages > self._slots["history"][slot, envs][..., None])
            leaves = [self._slots[name][place] for name in self._frames]
            for stacks in leaves:
                stacks[is_blank] = 0
        if self._frames == ["frames"]:
            return leaves[0]
        return trees.map_leaves(lambda _: leaves.pop(0), self._tree)


def _require_memory(needed: int, size: int, device: torch.device) -> None:
    # Pages are claimed only as the ring fills, so the failure would otherwise come hours in.
    free = psutil.virtual_memory().available
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0]
    elif _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    if needed > free:
        raise UsageError(
            f"replay_size={size} needs {needed / _GIGABYTE:,.1f} GB of memory, and "
            f"{free / _GIGABYTE:,.1f} GB is free on {device}. "
            f"Set replay_size below {size * free // needed:,}."
        )
