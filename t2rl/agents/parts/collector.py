"""Plays a policy in a batch of environments."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from t2rl.agent import State
from t2rl.agents.parts.acceleration import in_run_precision
from t2rl.agents.parts.rollout import Ends, Rollout
from t2rl.env_problem import EnvProblem
from t2rl.envs import checks, infos, trees
from t2rl.envs.batched import Step
from t2rl.envs.episodes import games_over, scores_of
from t2rl.errors import UsageError
from t2rl.evaluation import Mean, Metrics
from t2rl.hparams import HParamGroup, hparam
from t2rl.io import console
from t2rl.policies.acting_policy import ActingPolicy
from t2rl.policies.distributions import Masks
from t2rl.policies.network import Tensors
from t2rl.runtime import ranks
from t2rl.runtime.transfers import DeferredSum, to_device, to_host

Explore = Callable[[torch.Tensor, Masks, np.random.Generator], torch.Tensor]

# A turn is short, so that the run can log, save and stop between turns.
_FEWEST_TURNS = 100
_MOST_STEPS_A_TURN = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectorHParams(HParamGroup):
    """How experience is gathered."""

    num_envs: int = hparam(
        8, "Environments stepped together.", at_least=1, at_most=1_000_000, takes_memory=True
    )


class Transition(NamedTuple):
    """One step of the whole batch, as arrays.

    Attributes:
        before: What was acted on.
        actions: The policy's own, before `distribution.to_env`.
        after: What the environments gave back.
        is_first: The batch was reset since the last transition, so this one does not follow it.
    """

    before: Step
    actions: np.ndarray
    after: Step
    is_first: bool = False


class Collector:
    """Owns the training environments, and keeps count of steps and episodes.

    The policy acts in eval mode, and the observations feed its running moments.

    Args:
        problem: Makes `num_envs` environments.
        policy: Acts in them.
        train_steps: The length of the run.

    Attributes:
        env: The `BatchedEnv`.
        inputs, unroll: Run the policy. An agent may put quicker forms of them here.
        latest: What it last gave; its observations are the ones to act on.
        generator: The source of randomness, which is saved with the collector.
        steps: The steps so far. One step is one joint step of one environment.
        stride: What one step of the batch adds to `steps`: the environments of all ranks.
    """

    _episodes: np.ndarray

    def __init__(self, problem: EnvProblem, policy: ActingPolicy, train_steps: int) -> None:
        self._problem, self.train_steps = problem, train_steps
        self.policy, self.device = policy, policy.device
        self.generator = np.random.default_rng(problem.context.seed_for(ranks.own("agent")))
        self.inputs: Callable[[Tensors], Any] = lambda observations: policy.inputs(observations)
        self.unroll = in_run_precision(policy.unroll_turns, problem.context)
        num_envs = ranks.share_of(problem.context.read(CollectorHParams).num_envs)
        self.env = problem.make_batched_env(num_envs, training=True)
        self.env.is_state_read = getattr(policy.state_inputs, "field", None) == "state"
        self.steps = self._steps_before = 0
        self.stride = self.env.num_envs * ranks.count()
        self._finished: list[np.ndarray] = []
        # It keeps every name so far, since their number is limited.
        self._infos: dict[str, list[np.ndarray]] = {}
        try:
            self._reset()
        except BaseException:
            self.env.close()
            raise

    def step(self, explore: Explore | None = None) -> Transition:
        """Takes one step in every environment.

        Args:
            explore: Chooses the actions, in place of the policy's `explore`.
        """
        before, is_first, self._steps_before = self.latest, self._is_fresh, self.steps
        with self.policy.inference:
            observations = to_device(self.device, before.observations)
            self.policy.inputs.observe(observations, to_device(self.device, before.present))
            _, actions = self._act(observations, explore or self.policy.explore)
        return Transition(self._on_host(before), to_host(actions), self.latest_on_host, is_first)

    def rollout(self, steps: int, explore: Explore | None = None) -> Rollout:
        """Takes some steps in every environment, during which the policy stays the same.

        Args:
            steps: How many. The last rollout of a run may be shorter; see `steps_left`.
            explore: Chooses the actions, in place of the policy's `explore`.
        """
        policy, device, self._steps_before = self.policy, self.device, self.steps
        # Until there are moments, inputs are no more than clipped.
        is_priming = policy.inputs.awaits_moments()
        played, seen, memories, choices = [self.latest], [], [self._memory], []
        with policy.inference:
            for _ in range(steps):
                seen.append(to_device(device, self.latest.observations))
                if is_priming:
                    policy.inputs.observe(seen[-1], to_device(device, self.latest.present))
                choices.append(self._act(seen[-1], explore or policy.explore))
                played.append(self.latest)
                memories.append(self._memory)
            observations = trees.map_leaves(lambda *each: torch.stack(each), *seen)
            rollout = self._assemble(played, policy.inputs(observations), memories, choices)
            if not is_priming:
                policy.inputs.observe(observations, rollout.present)
                return rollout
            # The inputs have changed since the policy acted on them.
            inputs, starts, waiting = trees.map_leaves(
                lambda leaf: None if leaf is None else leaf.flatten(0, 1),
                (rollout.inputs, rollout.starts, rollout.waiting),
            )
            outputs, _ = self.unroll(inputs, memories[0], starts, waiting)
        return rollout._replace(outputs=outputs.reshape(rollout.outputs.shape))

    def steps_left(self) -> int:
        """Returns how many more times the batch must step to end the run."""
        return -((self.steps - self.train_steps) // self.stride)

    def steps_in_a_turn(self) -> int:
        """Returns how many times an agent that learns at every step should step in `advance`."""
        turn = min(self.train_steps // _FEWEST_TURNS, _MOST_STEPS_A_TURN) // self.stride
        return min(max(turn, 1), self.steps_left())

    def passed(self, interval: int) -> int:
        """Returns how often something that is due every few steps fell due in the latest call.

        Args:
            interval: The steps between two times, counted over all environments.
        """
        return self.steps // interval - self._steps_before // interval

    def metrics(self) -> Metrics:
        """Returns the mean return, length and infos of the episodes since the last call."""
        finished, self._finished = self._finished, []
        if not finished:
            return {"return": None, "episode_length": None}
        returns, lengths = (Mean(row.mean(), len(row)) for row in np.concatenate(finished, 1))
        metrics = {"return": returns, "episode_length": lengths}
        for name, parts in self._infos.items():
            if parts:
                values = np.concatenate(parts)
                metrics[name] = Mean(values.mean(), len(values))
                parts.clear()
        return metrics

    @property
    def latest_on_host(self) -> Step:
        return self._on_host(self.latest)

    def state_dict(self) -> State:
        self._returns.read()
        return {
            "generator": self.generator.bit_generator.state,
            "env": self.env.state_dict(),
            # The infos have been counted, and a NaN among them would pass for a divergence.
            "latest": self.latest_on_host._replace(infos=None)._asdict(),
            "episodes": self._episodes,
            "memory": self._memory,
            "is_fresh": self._is_fresh,
            "info_names": list(self._infos),
        }

    def load_state_dict(self, state: State) -> None:
        self.generator.bit_generator.state = state["generator"]
        self._infos = {name: [] for name in state.get("info_names", ())}
        if state["env"] is not None and self.env.load_state_dict(state["env"]):
            self.latest = Step._make(map(state["latest"].get, Step._fields))
            self._episodes[:] = state["episodes"]
            self._memory = state["memory"].to(self.device, copy=True)
            self._is_fresh = state["is_fresh"]
        else:
            console.say("This environment cannot restore its state, so its episodes restart.")
            self._reset()

    def close(self) -> None:
        self.env.close()

    def _reset(self) -> None:
        purpose = ranks.own(f"training from {self.steps}")
        self.latest = self.env.reset(self._problem.context.seed_for(purpose))
        checks.check_step(self.env, self.latest, self._problem.name, self.steps)
        if (self.latest.waiting is not None) != self._problem.takes_turns:
            raise UsageError(
                f"The steps of {self._problem.name} must give `waiting` if, and only if, the "
                "problem sets takes_turns = True."
            )
        self._memory, self._is_fresh = self.policy.blank_memory(self.env.num_envs), True
        self._no_starts = self._memory.new_zeros(self.env.num_envs, dtype=torch.bool)
        # The return and the length so far.
        self._episodes = np.zeros((2, self.env.num_envs))
        self._returns = DeferredSum(self._episodes[0])

    def _act(self, observations: Tensors, explore: Explore) -> tuple[torch.Tensor, torch.Tensor]:
        """Steps the batch. Returns the policy's outputs and its actions."""
        policy, device, latest = self.policy, self.device, self.latest
        starts = to_device(device, games_over(latest)) if policy.memory_size else self._no_starts
        inputs, waiting = self.inputs(observations), to_device(device, latest.waiting)
        outputs, self._memory = self.unroll(inputs, self._memory, starts, waiting)
        if latest.present is not None:
            self._memory = self._memory * to_device(device, latest.present)[..., None]
        masks = to_device(device, latest.action_masks)
        actions = explore(policy.action_outputs(outputs), masks, self.generator)
        convert: Any = policy.distribution.to_env if self.env.is_on_device else policy.env_actions
        self.latest = step = self.env.step(convert(actions))
        self.steps, self._is_fresh = self.steps + self.stride, False
        checks.check_step(self.env, step, self._problem.name, self.steps)
        self._returns.add(scores_of(step))
        self._episodes[1] += 1
        if (over := games_over(step)).any():
            self._returns.read()
            whole = over if step.partial is None else over & ~step.partial
            if whole.any():
                self._finished.append(self._episodes[:, whole])
                for name, _, values in infos.metrics_in(
                    to_host(step.infos or {}), whole, self._infos
                ):
                    self._infos.setdefault(name, []).append(values)
            self._episodes[:, over] = 0
        return outputs, actions

    def _assemble(
        self,
        played: list[Step],
        inputs: Tensors,
        memories: list[torch.Tensor],
        choices: list[tuple[torch.Tensor, torch.Tensor]],
    ) -> Rollout:
        """Joins the steps of a rollout. `played` and `memories` begin before its first step."""
        outputs, actions = map(torch.stack, zip(*choices, strict=True))
        rewards, terminated, truncated = (
            self._stack([getattr(step, name) for step in played[1:]])
            for name in ("rewards", "terminated", "truncated")
        )
        terminated, truncated = terminated[..., None], truncated[..., None]
        starts = self._stack([games_over(step) for step in played[:-1]])[..., None]
        present = self._stack_flags([step.present for step in played])
        if played[-1].truncated_agents is not None:
            over = terminated | truncated
            truncated = self._stack([step.truncated_agents for step in played[1:]])
            terminated = over & ~truncated
        if present is not None:
            # After a truncation, `present` is the next episode's.
            terminated = terminated | ~(present[1:] | truncated)
            starts = starts | torch.cat([torch.zeros_like(present[:1]), ~present[:-2]])
        memory, states = torch.stack(memories), None
        if (rows := self.policy.state_inputs) is not None:
            # Acting has not used them, so they can be standardised by moments that include them.
            states = torch.stack(
                [rows(to_device(self.device, getattr(step, rows.field))) for step in played[:-1]]
            )
            rows.moments.update(states)
            states = rows.standardized(states)
        return Rollout(
            inputs=inputs,
            action_masks=self._stack_flags([step.action_masks for step in played[:-1]]),
            outputs=outputs,
            actions=actions,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            present=None if present is None else present[:-1],
            starts=starts,
            memory=memory[:-1],
            ends=self._ends(played[1:], memory[1:]),
            states=states,
            waiting=self._stack_flags([step.waiting for step in played[:-1]]),
        )

    def _ends(self, steps: list[Step], memory: torch.Tensor) -> Ends:
        pieces = [
            (time, np.flatnonzero(step.truncated), "final_")
            for time, step in enumerate(steps)
            if step.truncated.any()
        ]
        pieces += [(len(steps) - 1, np.flatnonzero(~steps[-1].truncated), "")]
        times, envs, _ = zip(*pieces, strict=True)

        def join(*leaves: Any) -> torch.Tensor:
            return torch.cat([self._rows(*each) for each in zip(leaves, envs, strict=True)])

        def gathered(field: str) -> Any:
            parts = [getattr(steps[time], prefix + field) for time, _, prefix in pieces]
            if any(part is None for part in parts):
                raise UsageError(
                    f"A step of {self._problem.name} has truncated copies, but no final_{field}. "
                    "Give it, so that their remaining value can be estimated."
                )
            return trees.map_leaves(join, *parts)

        masks = _filled(
            [getattr(steps[time], f"{prefix}action_masks") for time, _, prefix in pieces]
        )
        places = np.repeat(times, [len(rows) for rows in envs]), np.concatenate(envs)
        places, rows = to_device(self.device, places), self.policy.state_inputs
        return Ends(
            places,
            self.policy.inputs(gathered("observations")),
            memory[places],
            states=None if rows is None else rows.standardized(rows(gathered(rows.field))),
            waiting=None if steps[-1].waiting is None else gathered("waiting"),
            action_masks=join(*masks) if masks else None,
        )

    def _rows(self, array: np.ndarray | torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        index = rows if isinstance(array, np.ndarray) else to_device(self.device, rows)
        return to_device(self.device, array[index])

    def _stack(self, arrays: Sequence[Any]) -> torch.Tensor:
        if all(isinstance(each, np.ndarray) for each in arrays):
            return to_device(self.device, np.stack(arrays))
        return torch.stack([to_device(self.device, each) for each in arrays])

    def _stack_flags(self, flags: Sequence[Any]) -> torch.Tensor | None:
        return self._stack(filled) if (filled := _filled(flags)) else None

    def _on_host(self, step: Step) -> Step:
        return Step._make(to_host(step)) if self.env.is_on_device else step


def _filled(flags: Sequence[Any]) -> list[Any]:
    """A step without flags has them all set. If no step has any, the list is empty."""
    example = next((each for each in flags if each is not None), None)
    return [] if example is None else [example | True if each is None else each for each in flags]
