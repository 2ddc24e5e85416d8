"""Agents for registered problems, without a run directory."""

import torch

from t2rl.trainer.plan import resolve
from t2rl.trainer.request import make_request


def plan_of(problem, hparams):
    return resolve(make_request(problem=problem, hparams=hparams, device="cpu"))


def agent_of(problem_name, hparams):
    plan = plan_of(problem_name, hparams)
    torch.manual_seed(0)
    problem = plan.make_problem()
    policy = plan.agent_class.make_policy(problem, plan.model)
    return plan.agent_class(problem, policy, plan.run_hparams.train_steps)


def advance_to(agent, step):
    return [agent.advance() for _ in iter(lambda: agent.step >= step, True)]
