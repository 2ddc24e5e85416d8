"""Each agent's update, as a multiple of the time that its matrix products take alone."""

import functools
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from absl import app
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.agents import agent_of
from benchmarks.reporting import report
from t2rl.agents.fused import layers
from t2rl.agents.fused.products import planned

_PLAIN, _COMPILED = ",fused=false,compile=false", ",compile=true"
_TWINS = ("sac", f"sac{_PLAIN}", f"sac{_COMPILED}", "td3", f"td3{_PLAIN}", "crossq,compile=false")
_UPDATES = (
    ("overcooked_simple_sp", "ppo_overcooked", "_update"),
    *(
        ("cart_pole", name + path, "_update")
        for name in ("ppo_cart_pole", "dqn", "pqn")
        for path in ("", _PLAIN)
    ),
    ("cart_pole", f"ppo_cart_pole{_COMPILED}", "_update"),
    *(
        ("pendulum", f"{name},learning_starts=100", update)
        for name in _TWINS
        for update in ("_update_critics", "_update_actor")
    ),
)
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_ROUNDS, _CALLS = 10, 10


class _Products(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[Any, tuple[Any, ...]]] = []

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := function.overloadpacket.__name__) in _PRODUCTS:
            self._calls.append((torch.bmm if "bmm" in name else torch.mm, args[-2:]))
        return function(*args, **kwargs or {})

    def __enter__(self) -> Any:
        self._calls.clear()
        return super().__enter__()

    def planned(self, *matrices: Any) -> Callable[[], None]:
        """Has one of the kernels' own products noted, since they may not go through torch."""
        return functools.partial(self._by_kernel, planned(*matrices))

    def _by_kernel(self, product: Callable[[], object]) -> None:
        count = len(self._calls)
        product()
        self._calls[count:] = [(product, ())]

    @torch.no_grad()
    def repeat(self) -> None:
        for function, factors in self._calls:
            function(*factors)


def _one_update(problem_name: str, hparams: str, name: str) -> Callable[[], object]:
    agent = agent_of(problem_name, hparams)
    with mock.patch.object(agent, name, wraps=getattr(agent, name)) as update:
        while not update.called:
            agent.advance()
    arguments = update.call_args.args
    return lambda: getattr(agent, name)(*arguments)


def main(_: list[str]) -> None:
    torch.set_num_threads(1)
    for problem, hparams, name in _UPDATES:
        update, seconds = _one_update(problem, hparams, name), [0.0, 0.0]
        # Compiled code hides its products, which are those of the plain update.
        products = _Products()
        with mock.patch.object(layers, "planned", products.planned):
            plain = _one_update(problem, hparams.replace(_COMPILED, _PLAIN), name)
        with products:
            plain()
        for _round in range(_ROUNDS):
            for index, timed in enumerate((update, products.repeat)):
                started = time.process_time()
                for _call in range(_CALLS):
                    timed()
                seconds[index] += time.process_time() - started
        title = f"{hparams} {name[1:]}, {1e6 * seconds[0] / _ROUNDS / _CALLS:,.0f} us"
        report(title, seconds[0] / seconds[1], at_most=2.5, unit="times its products")


if __name__ == "__main__":
    app.run(main)
