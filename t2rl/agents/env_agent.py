"""The base of agents that act in environments."""

import abc
import collections
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch

from t2rl.agent import Agent, Model, State
from t2rl.agents import fused
from t2rl.agents.parts.acceleration import AccelerationHParams, graphed
from t2rl.agents.parts.collector import Collector, CollectorHParams
from t2rl.agents.parts.compiler import Compiler
from t2rl.env_problem import EnvProblem
from t2rl.errors import IncompatibleError
from t2rl.hparams.groups import Group, is_built_in
from t2rl.policies.acting_policy import ActingPolicy, PolicyHParams

_SCALARS = (type(None), int, float, str, bytes, np.generic)
_CONTAINERS = (list, tuple, collections.deque)
_STATEFUL = (*_CONTAINERS, dict, torch.Tensor, np.ndarray, np.random.Generator, torch.Generator)


class _Constructing(abc.ABCMeta):
    """Notes what an agent's constructor set, and closes the agent if that fails."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        agent: Any = object.__new__(cls)  # type: ignore[arg-type]
        try:
            agent.__init__(*arguments, **options)
        except BaseException:
            if hasattr(agent, "collector"):
                agent.collector.close()
            raise
        agent._constructed = dict(vars(agent))
        return agent


class EnvAgent(Agent, metaclass=_Constructing):
    """An agent with a collector. A subclass names its `policy_class` and defines `advance`.

    Checkpoints hold its attributes: all that have a `state_dict`, generators, tensors, arrays,
    lists and dicts of those, and the numbers that have changed since its constructor returned.

    Args:
        problem: The problem, whose `context` has the hyperparameters.
        policy: An instance of `policy_class`, on the run's device.
        train_steps: The length of the run.

    Attributes:
        collector: Plays the policy, and counts `step`.
        can_take_turns: Whether it learns rightly from steps in which agents are `waiting`.
    """

    hparam_groups: ClassVar[tuple[Group, ...]] = (
        CollectorHParams,
        PolicyHParams,
        AccelerationHParams,
    )
    policy_class: ClassVar[type[ActingPolicy]]
    can_take_turns: ClassVar[bool] = False

    _constructed: dict[str, object]

    @classmethod
    def check_fit(cls, problem: Any, model: Model) -> None:
        if not isinstance(problem, EnvProblem):
            raise IncompatibleError(
                f"{cls.__name__} acts in an environment; {problem.name} has none for it."
            )
        if problem.takes_turns and not cls.can_take_turns:
            raise IncompatibleError(
                f"The agents of {problem.name} take turns, which {cls.__name__} cannot learn from."
            )
        # Only shapes matter here, but a user's code may need real tensors, as to load weights.
        is_ours = is_built_in(model) and is_built_in(cls.policy_class)
        with torch.device("meta") if is_ours else torch.random.fork_rng(devices=[]):
            cls.make_policy(problem, model)

    @classmethod
    def make_policy(cls, problem: Any, model: Model) -> ActingPolicy:
        return cls.policy_class(problem, model)

    def __init__(self, problem: EnvProblem, policy: Any, train_steps: int) -> None:
        self.context, self.policy, self.train_steps = problem.context, policy, train_steps
        self.collector = Collector(problem, self._policy_to_play(problem), train_steps)
        self._compiler = Compiler(self.context, self.collector)
        self._by_patches: Callable[..., Any] | None = None
        # A user's agent may take gradients of gradients, which the kernels lack.
        if is_built_in(type(self)) and fused.cover_pictures(policy, self.context):
            # Imported late, since it loads numba.
            from t2rl.agents.fused.pictures import by_distinct_patches

            self._by_patches = by_distinct_patches
            self.collector.unroll = by_distinct_patches(self.collector.unroll)

    @property
    def step(self) -> int:
        return self.collector.steps

    @step.setter
    def step(self, steps: int) -> None:
        self.collector.steps = steps

    def compiled(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        """Returns `loss`, which may go through torch.compile with its gradient; see `compile`.

        Args:
            loss: Takes tensors, within dicts and tuples too, and floats, which may arrive as
                tensors. It returns tensors, and takes no optimiser's step itself.
        """
        return (self._by_patches or self._compiler)(loss)

    def graphed(self, update: Callable[..., Any]) -> Callable[..., Any]:
        """Returns `update`, which on a GPU may be replayed as a CUDA graph; see `cuda_graph`.

        Args:
            update: One gradient step that does the same work on every call. It takes tensors and
                floats, within dicts and tuples too, and returns tensors. In a graph a float
                arrives as a tensor, and no Python runs, so it must not count or branch on values.
        """
        return graphed(update, self.context, type(self), type(self.policy), self.policy.model)

    def state_dict(self) -> State:
        skipped = {*map(id, self.policy.modules()), id(self._constructed)}
        return {
            name: _state_of(value)
            for name, value in vars(self).items()
            if id(value) not in skipped and self._changes(name, value)
        }

    def load_state_dict(self, state: State) -> None:
        if "collector" not in state:
            state = self._from_version_1(dict(state))
        for name, saved in state.items():
            setattr(self, name, self._restored(getattr(self, name, None), saved))

    def close(self) -> None:
        self.collector.close()

    def _policy_to_play(self, problem: EnvProblem) -> ActingPolicy:
        """Returns the policy that the collector plays."""
        return self.policy

    def _changes(self, name: str, value: object) -> bool:
        if isinstance(value, _SCALARS):
            # Others are settings, which a resumed run may have been given anew.
            first = self._constructed.get(name, ...)
            return type(value) is not type(first) or value != first
        return isinstance(value, _STATEFUL) or hasattr(value, "load_state_dict")

    def _restored(self, own: Any, saved: Any) -> Any:
        """Loads in place what others may refer to, and returns the attribute's new value."""
        if hasattr(own, "load_state_dict"):
            own.load_state_dict(saved)
        elif isinstance(own, np.random.Generator):
            own.bit_generator.state = saved
        elif isinstance(own, torch.Generator):
            own.set_state(saved)
        elif torch.is_tensor(own) and torch.is_tensor(saved) and own.shape == saved.shape:
            own.detach().copy_(saved)
        elif isinstance(saved, dict):
            own = own if isinstance(own, dict) else {}
            items = {key: self._restored(own.get(key), each) for key, each in saved.items()}
            own.clear()
            own.update(items)
        elif isinstance(saved, list | tuple):
            olds = iter(own if isinstance(own, _CONTAINERS) else ())
            kept = [self._restored(next(olds, None), each) for each in saved]
            if isinstance(own, collections.deque):
                return collections.deque(kept, own.maxlen)
            return type(saved)(kept)
        elif torch.is_tensor(saved):
            return saved.to(self.collector.device, copy=True)
        else:
            return saved.copy() if isinstance(saved, np.ndarray) else saved
        return own

    def _from_version_1(self, state: State) -> State:
        """There the collector's state lay among the agent's."""
        blank = self.policy.blank_memory(self.collector.env.num_envs)
        own = {name: state.pop(name) for name in ("generator", "env", "latest", "episodes")}
        own |= {"memory": state.pop("memory", blank), "is_fresh": False}
        return {"collector": own, **state}


def _state_of(value: Any) -> Any:
    if hasattr(value, "load_state_dict"):
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, dict):
        return {key: _state_of(each) for key, each in value.items()}
    if type(value) in _CONTAINERS:
        return (tuple if isinstance(value, tuple) else list)(map(_state_of, value))
    return value.detach() if torch.is_tensor(value) else value
