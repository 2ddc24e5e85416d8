"""Proximal policy optimisation (Schulman et al., 2017)."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from t2rl import registry
from t2rl.agents import fused
from t2rl.agents.env_agent import EnvAgent
from t2rl.agents.parts import ReturnScaler, RewardHParams, Rollout, minibatches, rl_math
from t2rl.agents.parts.acceleration import FusedHParams, in_run_precision
from t2rl.agents.parts.samples import Losses, Samples
from t2rl.env_problem import EnvProblem
from t2rl.evaluation import Metrics
from t2rl.hparams import hparam
from t2rl.optimizers import Optimization, OptimizerHParams, schedules
from t2rl.policies.actor_critic import ActorCritic, ActorCriticHParams
from t2rl.policies.distributions import Distribution, Gaussian
from t2rl.policies.normalization import moments_of
from t2rl.runtime import ranks


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOHParams(FusedHParams):
    """How PPO collects and learns."""

    rollout_steps: int = hparam(
        128, "Steps of each environment between updates.", at_least=1, takes_memory=True
    )
    num_epochs: int = hparam(4, "Passes over a rollout.", at_least=1)
    batch_size: int = hparam(
        256, "Most environment steps in a minibatch.", at_least=1, takes_memory=True
    )
    sequence_length: int = hparam(
        16, "Most steps that gradients flow back through a memory.", at_least=1
    )
    gae_lambda: float = hparam(0.95, "How far advantages look ahead.", at_least=0, at_most=1)
    clip_range: float = hparam(0.2, "How far an action's odds may usefully move.", above=0)
    clip_range_schedule: str = hparam(
        "constant", "How clip_range falls to 0.", choices=("constant", "linear", "cosine")
    )
    value_clip_range: float | None = hparam(None, "How far a value may usefully move.", above=0)
    value_weight: float = hparam(0.5, "The weight of the value's squared error.", at_least=0)
    entropy_weight: float = hparam(0.0, "The weight of the entropy bonus at first.", at_least=0)
    later_entropy_weights: tuple[float, ...] = hparam(
        (), "Its values at evenly spaced points up to the end, joined by lines.", at_least=0
    )
    overshoot_weight: float = hparam(
        0.0, "The penalty on a continuous action's mean beyond its bounds.", at_least=0
    )
    normalize_advantages: bool = hparam(True, "Standardise them in each minibatch.")
    least_advantage_spread: float = hparam(
        0.0,
        "They are divided by at least this, so that mere noise stays small.",
        at_least=0,
        earlier=0.0,
    )
    max_kl: float | None = hparam(None, "Passes stop after one that moves this far.", above=0)

    @property
    def has_entropy_bonus(self) -> bool:
        return bool(self.entropy_weight) or any(self.later_entropy_weights)

    def entropy_weight_at(self, progress: float) -> float:
        weights = (self.entropy_weight, *self.later_entropy_weights)
        return float(np.interp(progress, np.linspace(0, 1, len(weights)), weights))


def ppo_losses(
    outputs: torch.Tensor,
    values: torch.Tensor,
    batch: Samples,
    distribution: Distribution,
    hparams: PPOHParams,
    *,
    clip_range: float,
    entropy_weight: float,
) -> tuple[torch.Tensor, Losses]:
    """Returns a minibatch's loss and its parts, given the policy's present outputs and values."""
    choice, weights = (outputs, batch.action_masks, batch.actions), batch.weights
    if hparams.has_entropy_bonus:
        log_probs, entropy = distribution.log_probs_and_entropy(*choice)
    else:
        log_probs = distribution.log_probs(*choice)
    log_ratios = log_probs - batch.log_probs
    if weights is not None:
        log_ratios = log_ratios * weights
    policy_loss = rl_math.clipped_policy_loss(log_ratios, batch.advantages, clip_range=clip_range)
    # A rollout may end while an agent waits, so the critic learns those values too.
    valued = weights if weights is None or batch.waiting is None else weights + batch.waiting
    value_loss = rl_math.value_loss(
        values, batch.values, batch.returns, clip_range=hparams.value_clip_range, weights=valued
    )
    total = policy_loss.add(value_loss, alpha=hparams.value_weight)
    if hparams.has_entropy_bonus:
        total = total - entropy_weight * rl_math.mean(entropy, weights)
    if hparams.overshoot_weight and isinstance(distribution, Gaussian):
        each = None if weights is None else weights[..., None]
        overshoot = rl_math.mean(distribution.overshoot(outputs), each)
        total = total.add(overshoot, alpha=hparams.overshoot_weight)
    return total, Losses(policy_loss.detach(), value_loss.detach(), log_ratios.detach())


@registry.register_agent("ppo")
class PPO(EnvAgent):
    """Collects one rollout, then makes a few passes over it."""

    hparam_groups = (PPOHParams, ActorCriticHParams, RewardHParams, OptimizerHParams)
    policy_class = ActorCritic
    is_data_parallel = True
    can_take_turns = True

    policy: ActorCritic

    def __init__(self, problem: EnvProblem, policy: ActorCritic, train_steps: int) -> None:
        read = problem.context.read
        self.hparams, self.reward_hparams = read(PPOHParams), read(RewardHParams)
        # A rollout is cut into equal sequences, for which it may grow by a few steps.
        steps = self.hparams.rollout_steps
        sequences = -(-steps // self.hparams.sequence_length) if policy.memory_size else steps
        self._sequence_length = -(-steps // sequences)
        self._rollout_steps = sequences * self._sequence_length
        super().__init__(problem, policy, train_steps)
        self.optimization = Optimization(policy.parameters(), read(OptimizerHParams), train_steps)
        self.scaler = ReturnScaler(self.reward_hparams.discount)
        self._outputs_and_values = in_run_precision(policy.outputs_and_values, self.context)
        self._loss = self.compiled(self._minibatch_loss)
        self._update = self.graphed(self._descend)
        self._minibatches: Callable[..., Iterable[Any]] = self._standardized_minibatches
        self._critic: Callable[..., torch.Tensor] | None = policy.critic
        # A subclass may change the update in ways that the kernels would not see.
        if self.hparams.fused and type(self) is PPO and fused.fits(problem, policy):
            self._fuse()

    def _fuse(self) -> None:
        # Imported late, since it loads numba.
        from t2rl.agents.fused.update import FusedUpdate

        hparams = self.hparams
        self._update = update = FusedUpdate(
            self.policy,
            self.context,
            self.optimization,
            value_weight=hparams.value_weight,
            value_clip_range=hparams.value_clip_range,
            overshoot_weight=hparams.overshoot_weight,
            least_spread=hparams.least_advantage_spread if hparams.normalize_advantages else None,
        )
        self._critic, self._minibatches = update.critic, update.minibatches
        fused.act_with(update.actor, self.collector)

    def advance(self, review: Callable[[Rollout], Rollout] | None = None) -> Metrics:
        """Collects a rollout and learns from it.

        Args:
            review: Sees the rollout first, and returns the one to learn from, as with a bonus
                added to its rewards.
        """
        collector, first_step = self.collector, self.step
        rollout = self._next_rollout()
        samples, entropy = self._samples(review(rollout) if review else rollout)
        learnt = self._make_passes(samples, first_step, self.step, collector.generator)
        return {**collector.metrics(), "entropy": entropy.item(), **learnt}

    def descend_aside(self, loss: torch.Tensor) -> None:
        """Takes one step of PPO's own optimiser down another loss, as `review` may.

        Args:
            loss: One number; for separate networks, the mean of theirs.
        """
        # The fused kernels and CUDA graphs write to the gradients that they first saw.
        gradients = [(each, each.grad) for each in self.policy.parameters()]
        self.optimization.descend(loss, copies=self.policy.copies)
        for each, gradient in gradients:
            each.grad = gradient

    def _next_rollout(self) -> Rollout:
        collector = self.collector
        # Batch normalisation cannot learn from one sample.
        left = max(collector.steps_left(), 2 if collector.env.num_envs == 1 else 1)
        return collector.rollout(min(self._rollout_steps, left + -left % self._sequence_length))

    def _make_passes(
        self, samples: Samples, first_step: int, last_step: int, shuffler: np.random.Generator
    ) -> Metrics:
        """Makes the passes over what was played between two steps."""
        hparams, progress = self.hparams, first_step / self.train_steps
        # A run's last rollout can be short, and must not undo the others with a noisy update.
        share = len(samples.values) / self._rollout_steps
        learning_rate = self.optimization.schedule(first_step, last_step, scale=share)
        clip_range = schedules.interpolate(
            hparams.clip_range_schedule, hparams.clip_range, 0.0, progress
        )
        entropy_weight = hparams.entropy_weight_at(progress)
        for batches in self._epochs(samples, shuffler):
            losses = [self._update(batch, clip_range, entropy_weight) for batch in batches]
            if hparams.max_kl is not None and _kl(losses) > hparams.max_kl:
                break
        return {
            "policy_loss": float(sum(each.policy for each in losses)) / len(losses),
            "value_loss": float(sum(each.value for each in losses)) / len(losses),
            "kl": _kl(losses),
            "explained_variance": _explained_variance(samples),
            "learning_rate": learning_rate,
        }

    def _samples(self, rollout: Rollout) -> tuple[Samples, torch.Tensor]:
        """Estimates the advantages. Returns what there is to learn from, and the mean entropy."""
        policy, reward_hparams = self.policy, self.reward_hparams
        rewards = self.scaler(rollout) if reward_hparams.normalize_rewards else rollout.rewards
        acting, waiting, ends = rollout.present, rollout.waiting, rollout.ends
        with policy.inference:
            if policy.values_while_acting or self._critic is None:
                outputs = rollout.outputs
            else:
                outputs = rollout.apply(self._critic)
            values = policy.values_from(outputs, rollout.states, waiting)
            end_values = policy.values(ends.inputs, ends.memory, ends.states, ends.waiting)
            log_probs, entropy = policy.distribution.log_probs_and_entropy(
                policy.action_outputs(rollout.outputs), rollout.action_masks, rollout.actions
            )
        advantages = rl_math.generalized_advantages(
            rewards * reward_hparams.reward_scale,
            values,
            rollout.bounded_next_values(values, end_values),
            rollout.terminated,
            rollout.truncated,
            discount=rollout.per_move(reward_hparams.discount),
            gae_lambda=rollout.per_move(self.hparams.gae_lambda),
        )
        if waiting is not None:
            acting, waiting = (x if acting is None else x & acting for x in (~waiting, waiting))
        weights = None if acting is None else acting.float()
        samples = Samples(
            inputs=rollout.inputs,
            memory=rollout.memory,
            starts=rollout.starts,
            action_masks=rollout.action_masks,
            actions=rollout.actions,
            log_probs=log_probs,
            values=values,
            advantages=advantages,
            returns=values + advantages,
            weights=weights,
            states=rollout.states,
            waiting=waiting,
        )
        return samples, entropy.mean() if acting is None else entropy[acting].mean()

    def _epochs(
        self, samples: Samples, shuffler: np.random.Generator
    ) -> Iterator[Iterable[Samples]]:
        """Yields the minibatches of each pass."""
        hparams, length = self.hparams, self._sequence_length
        steps = samples.values.shape[0] * samples.values.shape[1]
        # Of equal sizes, since a small remainder would get as large a step as the others.
        parts = min(steps // length, -(-steps * ranks.count() // hparams.batch_size))
        if parts == 1:
            whole = list(self._minibatches(samples, 1, None))
            yield from itertools.repeat(whole, hparams.num_epochs)
            return
        for _ in range(hparams.num_epochs):
            yield self._minibatches(samples, parts, shuffler)

    def _standardized_minibatches(
        self, samples: Samples, parts: int, shuffler: np.random.Generator | None
    ) -> Iterator[Samples]:
        return map(self._standardized, minibatches(samples, parts, shuffler, self._sequence_length))

    def _standardized(self, batch: Samples) -> Samples:
        """Standardises the advantages, for each separate network apart."""
        advantages, weights, copies = batch.advantages, batch.weights, self.policy.copies
        if self.hparams.normalize_advantages and len(advantages) * ranks.count() > 1:
            count, mean, variance = moments_of(
                advantages.reshape(-1, copies),
                None if weights is None else weights.reshape(-1, copies),
            )
            # Fewer than two agents may be present.
            unbiased = count / (count - 1 + (count <= 1) * 2)
            spread = variance.mul_(unbiased).sqrt_().add_(1e-8)
            advantages = (advantages - mean).div_(
                spread.clamp_(self.hparams.least_advantage_spread)
            )
        return batch._replace(advantages=advantages if weights is None else advantages * weights)

    def _descend(self, batch: Samples, clip_range: float, entropy_weight: float) -> Losses:
        total, losses = self._loss(batch, clip_range, entropy_weight)
        self.optimization.descend(total, copies=self.policy.copies)
        return losses

    def _minibatch_loss(
        self, batch: Samples, clip_range: float, entropy_weight: float
    ) -> tuple[torch.Tensor, Losses]:
        outputs, values = self._outputs_and_values(
            batch.inputs, batch.memory, batch.starts, batch.states, batch.waiting
        )
        return ppo_losses(
            outputs,
            values,
            batch,
            self.policy.distribution,
            self.hparams,
            clip_range=clip_range,
            entropy_weight=entropy_weight,
        )


@torch.no_grad()
def _explained_variance(samples: Samples) -> float | None:
    """Returns the share of the returns' variance that the values foresaw, if they vary."""
    both = torch.stack([samples.advantages, samples.returns]).flatten(1)
    if samples.weights is not None:
        both = both[:, samples.weights.flatten() > 0]
    missed, total = both.var(1).tolist() if both.shape[1] > 1 else (0, 0)
    return 1 - missed / total if total else None


def _kl(losses: list[Losses]) -> float:
    kl = rl_math.approximate_kl(torch.cat([each.log_ratios for each in losses]))
    ranks.average([kl])
    return kl.item()
