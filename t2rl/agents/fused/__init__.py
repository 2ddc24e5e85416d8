"""Acting and updates for the built-in models on a CPU, with gradients worked out by hand."""

import functools
from collections.abc import Callable

import numpy as np
import torch

from t2rl.agents.parts.acceleration import AccelerationHParams, FusedHParams
from t2rl.agents.parts.collector import Collector
from t2rl.env_problem import EnvProblem
from t2rl.hparams.groups import is_built_in
from t2rl.models.mlp import MLP, MLPHParams
from t2rl.models.nature_cnn import NatureCNN
from t2rl.models.normed import NormedMLP
from t2rl.optimizers import OptimizerHParams
from t2rl.policies.acting_policy import ActingPolicy
from t2rl.policies.actor_critic import ActorCritic
from t2rl.policies.distributions import Categorical, Gaussian
from t2rl.policies.network import has_hooks
from t2rl.runtime import ranks
from t2rl.runtime.context import Context

_ACTIVATIONS: dict[object, tuple[str, ...]] = {MLP: ("relu", "tanh"), NormedMLP: ("relu",)}
# A third of that path's work stays on one thread, whereas convolutions use them all.
_MOST_THREADS_FOR_PATCHES = 8


def fits(problem: EnvProblem, policy: ActorCritic) -> bool:
    """Says whether the kernels compute all that this run of PPO needs."""
    return (
        type(policy) is ActorCritic
        and policy.model is MLP
        and cover(policy, problem.context)
        and type(policy.distribution) in (Categorical, Gaussian)
        and not (policy.memory_size or policy.central_critic or problem.takes_turns)
    )


def cover(policy: ActingPolicy, context: Context) -> bool:
    """Says whether the run wants the kernels, and they compute its model and its optimiser."""
    if policy.model not in _ACTIVATIONS or not is_built_in(type(policy)):
        return False
    optimizer, acceleration = context.read(OptimizerHParams), context.read(AccelerationHParams)
    return (
        context.read(FusedHParams).fused
        and policy.device.type == "cpu"
        and ranks.count() == 1
        and all(each.requires_grad for each in policy.parameters())
        and not any(map(has_hooks, policy.modules()))
        and context.read(MLPHParams).activation in _ACTIVATIONS[policy.model]
        and optimizer.optimizer == "adam"
        and not (optimizer.weight_decay or acceleration.mixed_precision or acceleration.compile)
        and policy.heads == 1
    )


def cover_pictures(policy: ActingPolicy, context: Context) -> bool:
    """Says whether the run wants the kernels, and has a built-in model with a `nature_cnn`."""
    acceleration = context.read(AccelerationHParams)
    return (
        is_built_in(policy.model)
        and any(isinstance(each, NatureCNN) for each in policy.modules())
        and context.read(FusedHParams).fused
        and policy.device.type == "cpu"
        and torch.get_num_threads() <= _MOST_THREADS_FOR_PATCHES
        and not (acceleration.mixed_precision or acceleration.compile)
    )


def act_with(network: Callable[[np.ndarray], torch.Tensor], collector: Collector) -> None:
    """Has a collector act with a quicker form of its policy's network."""
    # Imported late, since it loads numba.
    from t2rl.agents.fused.layers import inputs_of

    collector.inputs = functools.partial(inputs_of, collector.policy)
    collector.unroll = lambda inputs, memory, *_: (network(inputs), memory)
