"""A function from observations to actions."""

import abc
import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np
import torch
from numpy.typing import ArrayLike

from t2rl.agent import Model, Policy, build_model
from t2rl.envs import checks, masks, trees
from t2rl.envs.batched import Observations, Step, first_step
from t2rl.envs.episodes import games_over
from t2rl.envs.teams.team import Team, mask_of
from t2rl.errors import IncompatibleError, UsageError, quoted
from t2rl.hparams import HParamGroup, hparam
from t2rl.policies.central_critic import StateInputs
from t2rl.policies.distributions import Gaussian, Masks, distribution_for
from t2rl.policies.network import Headed, Inference, Network, Tensors, is_lazy, traceable_inference
from t2rl.policies.normalization import inputs_for
from t2rl.runtime.context import Context
from t2rl.runtime.transfers import to_device


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyHParams(HParamGroup):
    """What every policy that acts in an environment reads."""

    normalize_observations: bool = hparam(
        False, "Standardise numbers (not pixels) by running moments, saved with the policy."
    )
    share_parameters: bool = hparam(True, "Several agents use one network, not one each.")


class ActingProblem(Protocol):
    """What a policy needs of an `EnvProblem`."""

    context: Context

    @property
    def action_space(self) -> gymnasium.Space: ...

    @property
    def num_agents(self) -> int: ...

    @property
    def takes_turns(self) -> bool: ...

    @property
    def separate_heads(self) -> bool: ...

    @property
    def team(self) -> Team | None: ...

    @property
    def state_space(self) -> gymnasium.Space | None: ...

    @property
    def name(self) -> str: ...

    @property
    def agent_observation_space(self) -> gymnasium.Space: ...

    @property
    def needs_normalized_observations(self) -> bool: ...

    def prepare_observation(self, observation: object) -> Observations: ...


class ActingPolicy(Policy, abc.ABC):
    """Acts for all of an environment's agents. A subclass makes its networks and defines `forward`.

    Args:
        problem: Gives the spaces and the hyperparameters.
        model: The registered class or function that makes the torsos.
        log_std: The log of the first spread of continuous actions.

    Attributes:
        inputs: Turns observations into the networks' inputs, whose space is `inputs.space`.
        distribution: Reads the first `distribution.num_outputs` outputs as an action.
        copies: The number of separate networks: 1, or one for each agent.
        heads: The number of last layers that a network has: 1, or one for each agent.
        memory_size: Zero, unless a subclass sets it and defines `unroll`.
        state_inputs: None, unless a subclass sets it to have the global states in its rollouts.
    """

    memory_size = 0

    def __init__(self, problem: ActingProblem, model: Model, log_std: float = 0.0) -> None:
        super().__init__()
        hparams = problem.context.read(PolicyHParams)
        self.observation_space = space = problem.agent_observation_space
        self.action_space = problem.action_space
        self.num_agents = problem.num_agents
        self.copies = 1 if hparams.share_parameters else problem.num_agents
        self.heads = problem.num_agents // self.copies if problem.separate_heads else 1
        normalize = hparams.normalize_observations or problem.needs_normalized_observations
        self.inputs = inputs_for(space, model, normalize=normalize)
        self.distribution = distribution_for(self.action_space, self.copies, log_std)
        self.state_inputs: StateInputs | None = None
        self.model, self._problem = model, problem
        self._episode_memory: torch.Tensor | None = None

    @abc.abstractmethod
    def forward(self, inputs: Tensors) -> torch.Tensor:
        """Turns inputs [batch, agents, ...] into outputs [batch, agents, outputs].

        Args:
            inputs: What `self.inputs` makes of observations.
        """

    def unroll(
        self, inputs: Tensors, memory: torch.Tensor, starts: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the outputs and the next memory. A policy with a memory overrides it.

        Args:
            inputs: [time * sequences, agents, ...], all sequences' first steps first.
            memory: [sequences, agents, memory_size].
            starts: [time * sequences], true at an episode's first observation.
        """
        return self(inputs), memory

    def unroll_turns(
        self,
        inputs: Tensors,
        memory: torch.Tensor,
        starts: torch.Tensor,
        waiting: torch.Tensor | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Does what `unroll` does, but an agent remembers nothing of the steps in which it waits.

        `inputs`, `memory` and `starts` are as for `unroll`. `waiting` has the shape
        [time * sequences, agents], or is None where agents do not take turns.
        """
        if waiting is None or not self.memory_size:
            return self.unroll(inputs, memory, starts)
        outputs, count = [], len(memory)
        for first in range(0, len(starts), count):
            now, start, waits = trees.map_leaves(
                operator.itemgetter(slice(first, first + count)), (inputs, starts, waiting)
            )
            output, after = self.unroll(now, memory, start)
            memory = torch.where(waits[..., None], memory * ~start.reshape(count, -1, 1), after)
            outputs.append(output)
        return torch.cat(outputs), memory

    def explore(
        self, outputs: torch.Tensor, masks: Masks, generator: np.random.Generator
    ) -> torch.Tensor:
        """Returns actions with the policy's own randomness: by default, samples.

        Args:
            outputs: Those that `distribution` reads.
            masks: True where an action is allowed, or None.
            generator: The source of the randomness.
        """
        return self.distribution.sample(outputs, masks, generator)

    def new_network(self, num_outputs: int) -> Network:
        """Returns a new instance of the model with a linear head, or one for each agent.

        Args:
            num_outputs: The size of the head.
        """
        copies = [Headed(self.new_torso(), num_outputs, self.heads) for _ in range(self.copies)]
        network = Network(copies)
        if network.memory_size and type(self).unroll is ActingPolicy.unroll:
            raise IncompatibleError(f"{type(self).__name__} cannot use a recurrent model; PPO can.")
        return network

    def new_torso(self) -> torch.nn.Module:
        """Returns a new instance of the model, without a head."""
        torso = build_model(self.model, self._problem, self.inputs.space)
        if is_lazy(torso) or not hasattr(torso, "output_size"):  # A lazy one could not be copied.
            features = self._try_out(torso)
            torso.output_size = getattr(torso, "output_size", features.shape[-1])
        return torso

    def _try_out(self, torso: torch.nn.Module) -> torch.Tensor:
        """Returns a new model's features for two blank observations."""
        size, name = getattr(torso, "memory_size", 0), type(torso).__name__
        blank = trees.map_leaves(
            lambda leaf: torch.from_numpy(np.zeros((1, 2, *leaf.shape), leaf.dtype)),
            self.observation_space,
        )
        inputs, starts = self.inputs(blank), torch.ones(1, 2, dtype=torch.bool)
        try:
            with Inference(torso):
                if size:
                    features = torso(inputs, torch.zeros(2, size), starts)[0][0]
                else:
                    features = torso(trees.map_leaves(lambda leaf: leaf[0], inputs))
        except (RuntimeError, TypeError, ValueError, LookupError) as error:
            shapes = trees.map_leaves(lambda leaf: ["batch", *leaf.shape[2:]], inputs)
            raise UsageError(
                f"The model {name} fails on inputs of shape {shapes}: {error}. Make it fit them."
            ) from error
        if not (torch.is_tensor(features) and features.dim() == 2):
            raise UsageError(f"The model {name} must return one tensor, [batch, features].")
        return features

    def act(
        self,
        observation: object,
        action_mask: ArrayLike | Mapping[Any, Any] | None = None,
        *,
        agent: Hashable | None = None,
        generator: np.random.Generator | None = None,
    ) -> Any:
        """Returns the likeliest action for one observation.

        With several agents, observations, masks and actions have a first axis for the agent.
        For a PettingZoo environment they are dicts by agent instead, unless `agent` is given.
        A recurrent policy remembers earlier calls, until `reset`.

        Args:
            observation: As the environment gives it.
            action_mask: The allowed actions, as the environment gives them. For a PettingZoo
                environment, the infos that may hold them.
            agent: The one agent of a PettingZoo environment that acts.
            generator: If given, the action is sampled with it.
        """
        if (team := self._problem.team) is not None:
            if agent is None:
                given_infos = {} if action_mask is None else action_mask
                return self._act_by_name(team, observation, given_infos, generator)
            seen, infos = {agent: observation}, {agent: action_mask}
            return self._act_by_name(team, seen, infos, generator, others_wait=True)[agent]
        if agent is not None:
            raise UsageError(f"The agents of {self._problem.name} have no names. Leave agent out.")
        given = None if action_mask is None else [action_mask]
        action = self.act_batch([observation], given, generator=generator)[0]
        is_discrete = isinstance(self.action_space, gymnasium.spaces.Discrete)
        return int(action) if is_discrete and self.num_agents == 1 else action

    def act_batch(
        self,
        observations: Observations,
        action_masks: Sequence[Any] | np.ndarray | None = None,
        *,
        starts: ArrayLike | None = None,
        generator: np.random.Generator | None = None,
    ) -> np.ndarray:
        """Does what `act` does for many observations at once.

        Args:
            observations: A list of observations, or arrays with a first axis for the batch, as a
                Gymnasium vector environment gives them.
            action_masks: A mask for each observation.
            starts: For a recurrent policy, true for the observations that begin an episode.
            generator: If given, the actions are sampled with it.
        """
        step = first_step(self._batch_of(observations))
        count = len(step.terminated)
        is_observed = masks.is_observed(self.observation_space, self.action_space)
        if action_masks is None and is_observed and self.num_agents == 1:
            action_masks = step.observations["action_mask"][:, 0]
        if action_masks is not None:
            own = action_masks if self.num_agents == 1 else [m for ms in action_masks for m in ms]
            flags = np.stack([masks.to_flags(self.action_space, mask) for mask in own])
            if len(flags) != count * self.num_agents:
                raise UsageError(f"There are {count} observations, but {len(action_masks)} masks.")
            if masks.allow_nothing(self.action_space, flags).any():
                raise UsageError("An action mask allows nothing.")
            step = step._replace(action_masks=flags.reshape(count, self.num_agents, -1))
        if starts is not None:
            step = step._replace(game_over=np.array(starts, bool).reshape(count))
        memory = self._episode_memory if self.memory_size else None
        if memory is not None and len(memory) != count:
            raise UsageError(f"The policy remembers {len(memory)} episodes, not {count}. Reset it.")
        actions, self._episode_memory = self._choose(step, memory, generator)
        return actions if self.num_agents > 1 else actions[:, 0]

    def reset(self) -> None:
        """Makes `act` and `act_batch` forget the episodes so far."""
        self._episode_memory = None

    def actor(self, seed: int | None = None) -> Callable[[Step], np.ndarray]:
        """Returns a player of a freshly reset `BatchedEnv`: a function from a step to actions.

        Args:
            seed: If given, the player samples its actions.
        """
        generator = None if seed is None else np.random.default_rng(seed)
        memory = None

        def act(step: Step) -> np.ndarray:
            nonlocal memory
            actions, memory = self._choose(step, memory, generator)
            return actions

        return act

    def warm_start(self, state: Mapping[str, Any]) -> None:
        if "inputs.moments.mean" in state.keys() - self.state_dict().keys():
            raise UsageError(
                "The weights to start from do not fit: they standardise one array of observations. "
                "Set normalize_observations=true and, for any space but a Box, "
                "flatten_observations=true and the model that they were trained with."
            )
        super().warm_start(state)
        if isinstance(self.distribution, Gaussian):
            self.distribution.adopt_env_limits()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def inference(self) -> contextlib.AbstractContextManager[None]:
        """A context in which the policy is in eval mode, without gradients."""
        return traceable_inference(self) if torch.compiler.is_compiling() else self._inference

    @functools.cached_property
    def _inference(self) -> Inference:
        return Inference(self)

    def blank_memory(self, batch_size: int) -> torch.Tensor:
        return torch.zeros(batch_size, self.num_agents, self.memory_size, device=self.device)

    def action_outputs(self, outputs: torch.Tensor) -> torch.Tensor:
        """Drops the outputs that are the policy's own, such as a value."""
        count = self.distribution.num_outputs
        return outputs if outputs.shape[-1] == count else outputs[..., :count]

    def env_actions(self, actions: torch.Tensor) -> np.ndarray:
        """Returns the network's actions as the environment takes them, in an array of their own."""
        return self.distribution.to_env(actions).cpu().numpy().astype(self.action_space.dtype)

    def _act_by_name(
        self,
        team: Team,
        seen: Any,
        infos: Any,
        generator: np.random.Generator | None,
        others_wait: bool = False,
    ) -> dict[Hashable, Any]:
        are_dicts = isinstance(seen, Mapping) and isinstance(infos, Mapping)
        if not (are_dicts and seen.keys() <= set(team.agents)):
            raise UsageError(
                f"act takes a dict of observations by agent, of {quoted(team.agents)}, and one of "
                "infos or masks. For a single observation and mask, add agent=<its name>."
            )
        given = {agent: mask_of(seen[agent], infos.get(agent)) for agent in seen}
        observations, flags = team.arrays(seen), team.flags(given)
        checks.check_observations(self.observation_space, observations)
        if flags.size and masks.allow_nothing(self.action_space, flags).any():
            raise UsageError("An action mask allows nothing. Pass only the agents that are to act.")
        step = first_step(trees.map_leaves(lambda leaf: leaf[None], observations))
        step = step._replace(action_masks=flags[None] if flags.size else None)
        acts = np.array([[agent in seen for agent in team.agents]])
        if others_wait or self._problem.takes_turns:
            step = step._replace(waiting=~acts)
        else:
            step = step._replace(present=acts)
        actions, self._episode_memory = self._choose(step, self._episode_memory, generator)
        return team.own_actions(actions[0], given)

    def _batch_of(self, observations: Observations) -> Observations:
        """Returns checked arrays [batch, agents, ...] of the observation space."""
        if isinstance(observations, dict | tuple):
            observations = _rows_of(observations, self.observation_space)
        agents = (self.num_agents,) if self.num_agents > 1 else ()

        def join(space: gymnasium.Space, *arrays: ArrayLike) -> np.ndarray:
            batch, shape = np.stack(arrays), space.shape or ()
            if batch.shape[1:] != agents + shape:
                raise UsageError(
                    f"act takes one observation, of shape {agents + shape}, not {batch.shape[1:]}. "
                    "act_batch takes several."
                )
            return batch.astype(space.dtype).reshape(len(batch), self.num_agents, *shape)

        prepared = map(self._problem.prepare_observation, observations)
        batch = trees.map_leaves(join, self.observation_space, *prepared)
        checks.check_observations(self.observation_space, batch)
        return batch

    def _choose(
        self, step: Step, memory: torch.Tensor | None, generator: np.random.Generator | None
    ) -> tuple[np.ndarray, torch.Tensor]:
        memory = self.blank_memory(len(step.terminated)) if memory is None else memory
        observations, starts, allowed, present = to_device(
            memory.device, (step.observations, games_over(step), step.action_masks, step.present)
        )
        waiting = to_device(memory.device, step.waiting)
        with self.inference:
            outputs, memory = self.unroll_turns(self.inputs(observations), memory, starts, waiting)
            outputs = self.action_outputs(outputs)
            if generator is None:
                actions = self.distribution.likeliest(outputs, allowed)
            else:
                actions = self.explore(outputs, allowed, generator)
        return self.env_actions(actions), memory if present is None else memory * present[..., None]


def _rows_of(batch: Observations, space: gymnasium.Space) -> list[Observations]:
    """Splits a tree of batches. The space knows a batch of texts, also a tuple, for one leaf."""
    shape = space if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple) else batch
    try:
        (count,) = set(trees.leaves(trees.map_leaves(lambda _, leaf: len(leaf), shape, batch)))
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"act_batch needs a batch of each part of {space}, or a list.") from None
    return [trees.map_leaves(lambda _, x, at=row: x[at], shape, batch) for row in range(count)]
