"""Mixed precision, compilation and CUDA graphs in training."""

import dataclasses
import textwrap
from collections.abc import Callable
from typing import Any

import torch

from t2rl.errors import UsageError
from t2rl.hparams import HParamGroup, hparam
from t2rl.hparams.groups import is_built_in
from t2rl.io import console
from t2rl.optimizers import RECORDABLE_OPTIMIZERS
from t2rl.runtime import ranks
from t2rl.runtime.context import Context
from t2rl.runtime.cuda_graphs import Graphed


@dataclasses.dataclass(frozen=True, kw_only=True)
class AccelerationHParams(HParamGroup):
    """How networks are run in training. Weights, losses and evaluation stay in float32."""

    mixed_precision: bool = hparam(False, "Run the networks in bfloat16.", may_change=True)
    compile: bool | None = hparam(
        None,
        "Compile the losses with torch.compile; none does so where a long run on a CPU gains.",
        may_change=True,
        earlier=False,
    )
    cuda_graph: bool | None = hparam(
        None,
        "On one GPU, replay updates as CUDA graphs; none does so unless they run your own code.",
        may_change=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FusedHParams(HParamGroup):
    """Whether an agent uses its kernels, where they cover the run."""

    fused: bool = hparam(
        True,
        "On a CPU, train the built-in models with compiled kernels instead of torch's.",
        earlier=False,
    )


def graphed(
    update: Callable[..., Any], context: Context, *code: Callable[..., Any]
) -> Callable[..., Any]:
    """Returns `update`, as a `Graphed` if the run asks for that.

    Args:
        update: One gradient step.
        context: The run's.
        *code: The agent's, policy's and model's classes. A graph would skip the hooks and Python
            state of a user's own.
    """
    wanted, device = context.read(AccelerationHParams).cuda_graph, torch.device(context.device)
    if wanted is False or device.type != "cuda":
        return update
    optimizers = {x for name, x in context.values().items() if name.split(".")[-1] == "optimizer"}
    if ranks.count() == 1 and optimizers <= RECORDABLE_OPTIMIZERS:
        if wanted or all(map(is_built_in, code)):
            return Graphed(update, device, is_required=bool(wanted))
        return update
    if wanted:
        raise UsageError("cuda_graph=true needs one GPU, and the optimizer adam or adam_w.")
    return update


def in_run_precision(function: Callable[..., Any], context: Context) -> Callable[..., Any]:
    """Returns a function that gives a float tensor or a tuple of them, in bfloat16 if asked."""
    if not context.read(AccelerationHParams).mixed_precision:
        return function
    device_type = torch.device(context.device).type

    def mixed(*arguments: Any) -> Any:
        with torch.autocast(device_type, torch.bfloat16):
            result = function(*arguments)
        if isinstance(result, tuple):
            return tuple(each.float() for each in result)
        return result.float()

    return mixed


def compiled_or_plain(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Returns `function` through torch.compile with some `options`, for as long as that works."""
    current = torch.compile(uncached(function), **options)

    def call(*arguments: Any) -> Any:
        nonlocal current
        try:
            return current(*arguments)
        except RuntimeError as error:
            # If the fault is the function's own, this raises it.
            results, current = function(*arguments), function
            warn_of_failure(error)
            return results

    return call


def uncached(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` with code of its own, since torch keeps only a few graphs for each code.

    What earlier runs in the process compiled then has no bearing on this one.
    """

    def own(*arguments: Any) -> Any:
        return function(*arguments)

    own.__code__ = own.__code__.replace()
    return own


def warn_of_failure(error: Exception) -> None:
    cause = "the model's Python cannot be traced whole, or changes between calls"
    if type(error).__name__ in ("InductorError", "BackendCompilerFailed"):
        cause = textwrap.shorten(str(error).partition("\n\n")[0], 200)
    console.warn(f"Training goes on without torch.compile: {cause}.")
