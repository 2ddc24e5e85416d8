"""PPO that plays the next rollout while it learns from the last.

The player's weights are always exactly one round old, so the result does not depend on which side
is quicker.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from t2rl import registry
from t2rl.agent import Model
from t2rl.agents.parts import Rollout
from t2rl.agents.parts.acceleration import AccelerationHParams
from t2rl.agents.parts.samples import Samples
from t2rl.agents.ppo import PPO
from t2rl.env_problem import EnvProblem
from t2rl.errors import UsageError
from t2rl.evaluation import Metrics
from t2rl.models import stacked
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
        self._refresh_player()
        # The two threads must not draw from one generator.
        shuffler = np.random.default_rng(collector.generator.integers(2**63))
        with ThreadPoolExecutor(1, initializer=_without_autocast_cache) as thread:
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
        player: Any = self.make_policy(problem, self.policy.model)
        for name, child in self.policy.named_children():
            # Playing feeds the running moments, which learning does not read.
            is_shared = name in ("inputs", "state_inputs")
            setattr(player, name, child if is_shared else stacked.copy_of(child))
        return player.to(self.policy.device).eval()

    def _refresh_player(self) -> None:
        try:
            self.collector.policy.load_state_dict(self.policy.state_dict())
        except RuntimeError as error:
            raise UsageError(
                "The policy's layers have changed, and the copy that overlapped_ppo plays with "
                f"can follow only their values. Use agent=ppo. {error}"
            ) from error

    def _learn_pending(self, shuffler: np.random.Generator) -> Metrics:
        pending, self.pending = self.pending, {}
        if not pending:
            return {}
        first_step, last_step = pending["steps"]
        return self._make_passes(Samples(**pending["samples"]), first_step, last_step, shuffler)


def _without_autocast_cache() -> None:
    """Acting clears that cache for all threads, which would change how gradients are rounded."""
    torch.set_autocast_cache_enabled(False)
