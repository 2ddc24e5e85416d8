"""Learning from known answers, by cross-entropy."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import torch

from t2rl import registry
from t2rl.agent import Agent, State
from t2rl.agents.parts.acceleration import AccelerationHParams, compiled_or_plain, in_run_precision
from t2rl.data_generators.batches import TrainingBatches
from t2rl.data_generators.supervised_problem import SupervisedProblem
from t2rl.errors import IncompatibleError, UsageError
from t2rl.evaluation import Metrics
from t2rl.hparams import HParamGroup, hparam
from t2rl.optimizers import Optimization, OptimizerHParams
from t2rl.policies.network import Inference, is_lazy
from t2rl.policies.supervised_policy import NO_TARGET, VOCABULARIES_KEY, SupervisedPolicy
from t2rl.problem import Problem
from t2rl.runtime import ranks

_BATCHES_A_TURN = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class SupervisedHParams(HParamGroup):
    """How examples are batched and scored. A step is one batch."""

    batch_size: int = hparam(
        2048, "The most tokens in a batch, padding included.", at_least=1, takes_memory=True
    )
    use_fixed_batch_size: bool = hparam(False, "Makes batch_size count examples, not tokens.")
    label_smoothing: float = hparam(
        0.0, "The share of a target that is spread over all classes.", at_least=0, at_most=0.99
    )
    learning_rate_warmup_steps: int | None = hparam(
        None, "The warm-up in batches. It takes the place of warmup_fraction.", at_least=0
    )


@registry.register_agent
class Supervised(Agent):
    """Takes one gradient step for each batch. Ranks draw the same batch, and each takes a part."""

    hparam_groups = (SupervisedHParams, OptimizerHParams, AccelerationHParams)
    step_unit = "batches"
    is_data_parallel = True

    @classmethod
    def check_fit(cls, problem: Problem, model: object) -> None:
        if not isinstance(problem, SupervisedProblem):
            raise IncompatibleError(
                f"supervised learns from examples with answers; {problem.name} has none."
            )
        problem.check_model(model)

    @classmethod
    def make_policy(cls, problem: SupervisedProblem, model: type) -> SupervisedPolicy:
        return problem.make_policy(model, None)

    @classmethod
    def make_policy_for(
        cls, problem: SupervisedProblem, model: type, state: Mapping[str, Any]
    ) -> SupervisedPolicy:
        if VOCABULARIES_KEY not in state:
            raise UsageError("The checkpoint holds no vocabulary, so it is not this problem's.")
        return problem.make_policy(model, state[VOCABULARIES_KEY])

    def __init__(
        self, problem: SupervisedProblem, policy: SupervisedPolicy, train_steps: int
    ) -> None:
        context = problem.context
        self._policy, self._train_steps = policy, train_steps
        self._hparams = hparams = context.read(SupervisedHParams)
        self._logits = in_run_precision(policy, context)
        if context.read(AccelerationHParams).compile:
            self._logits = compiled_or_plain(self._logits)
        optimizer = context.read(OptimizerHParams)
        if (warmup := hparams.learning_rate_warmup_steps) is not None:
            # A run that is shorter than its warm-up follows the start of a longer schedule.
            train_steps = max(train_steps, math.ceil(warmup / 0.98))
            optimizer = dataclasses.replace(optimizer, warmup_fraction=warmup / train_steps)
        self._batches = TrainingBatches(
            problem.training_examples(policy),
            policy.length,
            batch_size=hparams.batch_size,
            counts_examples=hparams.use_fixed_batch_size,
            seed=context.seed_for("batches"),
        )
        if is_lazy(policy):
            with Inference(policy):
                policy.predict(next(copy.copy(self._batches)))
        self._optimization = Optimization(policy.parameters(), optimizer, train_steps)

    def advance(self) -> Metrics:
        results = []
        for _ in range(min(_BATCHES_A_TURN, self._train_steps - self.step)):
            learning_rate = self._optimization.schedule(self.step, self.step + 1)
            self._policy.set_progress(self.step / self._train_steps)
            results.append(self._descend(next(self._batches)))
            self.step += 1
        loss, accuracy = torch.stack(results).mean(0).tolist()
        return {"loss": loss, "accuracy": accuracy, "learning_rate": learning_rate}

    def _descend(self, examples: list[object]) -> torch.Tensor:
        own = examples[ranks.rank() :: ranks.count()]
        arguments, targets = self._policy.tensors(own or examples)
        if not own:
            targets = torch.full_like(targets, NO_TARGET)
        logits, count = self._logits(*arguments), (targets != NO_TARGET).sum().float()
        # Over the mean count, the mean of the ranks' losses is that of the whole batch.
        ranks.average([count])
        loss = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1),
            targets.flatten(),
            ignore_index=NO_TARGET,
            reduction="sum",
            label_smoothing=self._hparams.label_smoothing,
        )
        self._optimization.descend(loss / count)
        return torch.stack([loss.detach(), (logits.argmax(-1) == targets).sum()]) / count

    def state_dict(self) -> State:
        return {"optimization": self._optimization.state_dict(), "batches": self._batches.position}

    def load_state_dict(self, state: State) -> None:
        self._optimization.load_state_dict(state["optimization"])
        self._batches.seek(state["batches"])
