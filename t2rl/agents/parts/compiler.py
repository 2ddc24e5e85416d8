"""Decides which of an agent's losses go through torch.compile, and when."""

import collections
from collections.abc import Callable
from typing import Any

import torch

from t2rl.agent import State
from t2rl.agents.parts.acceleration import (
    AccelerationHParams,
    compiled_or_plain,
    uncached,
    warn_of_failure,
)
from t2rl.agents.parts.collector import Collector
from t2rl.envs import trees
from t2rl.io import console
from t2rl.policies.network import has_hooks
from t2rl.runtime.context import Context

# Compiling takes 15 to 70 seconds, and saves 0.3 to 3 milliseconds at each call.
_CALLS_THAT_REPAY = 50_000
# A run that is only being tried out should not wait for it.
_PLAIN_CALLS = 500
# A larger network's time goes to its products, which compiling does not shorten.
_MOST_WEIGHTS = 1_000_000


class Compiler:
    """Unless the run says yes or no, compiles a loss that will be called often enough to gain.

    Compiled code rounds differently. So the choice goes by counts and not by the clock, and is
    saved with them: the same seed gives the same run, with or without interruptions.
    """

    def __init__(self, context: Context, collector: Collector) -> None:
        self._wanted, self._collector = context.read(AccelerationHParams).compile, collector
        self._modules = list(collector.policy.modules())
        self._calls: collections.Counter[str] = collections.Counter()
        self._chosen: set[str] = set()
        self._has_failed = False

    def __call__(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        """Returns `loss`, in a form that may compile itself."""
        policy = self._collector.policy
        if self._wanted:
            asked = compiled_or_plain(loss, dynamic=False)
            return lambda *arguments: asked(*self._with_tensors(arguments))
        is_small = sum(each.numel() for each in policy.parameters()) <= _MOST_WEIGHTS
        if self._wanted is None and policy.device.type == "cpu" and is_small:
            return self._when_it_repays(loss)
        return loss

    def state_dict(self) -> State:
        calls, chosen = dict(self._calls), sorted(self._chosen)
        return {"calls": calls, "chosen": chosen, "has_failed": self._has_failed}

    def load_state_dict(self, state: State) -> None:
        self._calls, self._chosen = collections.Counter(state["calls"]), set(state["chosen"])
        self._has_failed = state["has_failed"]

    def _when_it_repays(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        ready: dict[str, Callable[..., Any]] = {}
        name = getattr(loss, "__name__", "loss")

        def call(*arguments: Any) -> Any:
            # Each size of batch is compiled apart, so an odd last one stays as it is.
            size = next((len(x) for x in trees.leaves(arguments) if _has_rows(x)), 0)
            if not self._is_chosen(key := f"{name} {size}"):
                return loss(*arguments)
            try:
                if key in ready:
                    # A module whose Python state changes would be compiled over and over.
                    with torch.compiler.set_stance("fail_on_recompile"):
                        return ready[key](*self._with_tensors(arguments))
                console.say("Compiling the update. The first time, that can take a minute.")
                ready[key], results = _compiled_whole(loss, self._with_tensors(arguments))
                return results
            except Exception as error:
                # If the fault is the function's own, this raises it.
                results, self._has_failed = loss(*arguments), True
                warn_of_failure(error)
                return results

        return call

    def _is_chosen(self, key: str) -> bool:
        # Hooks run as written, and only for as long as they are there.
        if self._has_failed or any(map(has_hooks, self._modules)):
            return False
        if key not in self._chosen:
            self._calls[key] += 1
            calls, done = self._calls[key], self._collector.steps
            left = self._collector.train_steps - done
            if calls > _PLAIN_CALLS and calls * left >= _CALLS_THAT_REPAY * done:
                self._chosen.add(key)
        return key in self._chosen

    def _with_tensors(self, arguments: tuple[Any, ...]) -> list[Any]:
        """Each new value of a float would be compiled anew."""
        device = self._collector.device
        return [torch.full((), x, device=device) if isinstance(x, float) else x for x in arguments]


def _has_rows(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() > 0


def _compiled_whole(loss: Callable[..., Any], arguments: list[Any]) -> tuple[Any, Any]:
    """Returns `loss` as one graph, and the results of its first call."""
    from torch._dynamo import config as tracing
    from torch._functorch import config as gradients

    def attempt() -> tuple[Any, Any]:
        compiled = torch.compile(uncached(loss), fullgraph=True, dynamic=False)
        return compiled, compiled(*arguments)

    with (
        # NumPy's random numbers stay NumPy's, and a later hook on any module is noticed.
        tracing.patch(trace_numpy=False, skip_nnmodule_hook_guards=False),
        # So that a backward pass that cannot be compiled fails here too.
        gradients.patch(force_non_lazy_backward_lowering=True),
    ):
        try:
            return attempt()
        except Exception:
            # Ctrl-C reaches the C++ compiler too, and must not change how the run rounds.
            return attempt()
