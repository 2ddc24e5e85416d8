"""PPO that plays the next rollout while it learns from the last.

The player's weights are always exactly one round old, so the result does not depend on which side
is quicker.
"""

import concurrent.futures
from collections.abc import Callable
from typing import Any

import numpy as np

from t2rl import registry
from t2rl.agent import Model
from t2rl.agents.parts import Rollout
from t2rl.agents.parts.acceleration import AccelerationHParams
from t2rl.agents.parts.samples import Samples
from t2rl.agents.ppo import PPO
from t2rl.env_problem import EnvProblem
from t2rl.errors import UsageError
from t2rl.evaluation import Metrics
from t2rl.policies.actor_critic import ActorCritic


@registry.register_agent("overlapped_ppo")
class OverlappedPPO(PPO):
    """Learns on a second thread, since some environments work only on the thread that made them."""

    is_data_parallel = False

    @classmethod
    def check_fit(cls, problem: Any, model: Model) -> None:
        super().check_fit(problem, model)
        hparams = problem.context.read(AccelerationHParams)
        if hparams.compile or hparams.cuda_graph:
            raise UsageError(
                "torch cannot compile or record an update while another thread acts. Leave out "
                "compile=true and cuda_graph=true, or use agent=ppo."
            )

    def __init__(self, problem: EnvProblem, policy: ActorCritic, train_steps: int) -> None:
        super().__init__(problem, policy, train_steps)
        # The rollout that has been played and not yet learnt from, as a checkpoint can hold it.
        self.pending: dict[str, Any] = {}

    def advance(self, review: Callable[[Rollout], Rollout] | None = None) -> Metrics:
        collector, first_step = self.collector, self.step
        collector.policy.load_state_dict(self.policy.state_dict())
        # The two threads must not draw from one generator.
        shuffler = np.random.default_rng(collector.generator.integers(2**63))
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            learning = thread.submit(self._learn_pending, shuffler)
            rollout = self._next_rollout()
        learnt = learning.result()
        samples, entropy = self._samples(review(rollout) if review else rollout)
        self.pending = {"samples": samples._asdict(), "steps": (first_step, self.step)}
        if self.step >= self.train_steps:
            learnt = self._learn_pending(shuffler)
        return {**collector.metrics(), "entropy": entropy.item(), **learnt}

    def compiled(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        return self._by_patches(loss) if self._by_patches else loss

    def graphed(self, update: Callable[..., Any]) -> Callable[..., Any]:
        return update

    def _policy_to_play(self, problem: EnvProblem) -> ActorCritic:
        policy = self.policy
        player: Any = self.make_policy(problem, policy.model)
        # Playing feeds the running moments, which learning does not read.
        player.inputs, player.state_inputs = policy.inputs, policy.state_inputs
        return player.to(policy.device)

    def _learn_pending(self, shuffler: np.random.Generator) -> Metrics:
        pending, self.pending = self.pending, {}
        if not pending:
            return {}
        return self._make_passes(Samples(**pending["samples"]), *pending["steps"], shuffler)
