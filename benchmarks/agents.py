"""Agents for registered problems, without a run directory."""

import time
from typing import Any

from t2rl.trainer.plan import resolve
from t2rl.trainer.request import make_request

# So long that no schedule ends within a timing.
_STEPS = 10**7


def agent_of(problem_name: str, hparams: str) -> Any:
    plan = resolve(make_request(problem=problem_name, hparams=hparams, device="cpu"))
    problem = plan.make_problem()
    return plan.agent_class(problem, plan.agent_class.make_policy(problem, plan.model), _STEPS)


def seconds_to(agent: Any, step: int) -> float:
    """Trains up to a step, and returns the CPU time that took."""
    started = time.process_time()
    while agent.step < step:
        agent.advance()
    return time.process_time() - started
