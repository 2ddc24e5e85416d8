"""One run, from its directory to its summary."""

import contextlib
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from t2rl import console
from t2rl.agent import Policy
from t2rl.context import DataSource
from t2rl.errors import UsageError
from t2rl.problem import Problem
from t2rl.trainer import checkpoints, interruption, loop, results
from t2rl.trainer.plan import Plan
from t2rl.trainer.run_directory import RunDirectory, StoredRun


def execute(plan: Plan, command: Sequence[str]) -> dict[str, Any]:
    """Starts, resumes or extends the run, evaluates it, and returns its summary."""
    directory = RunDirectory(plan.output_dir)
    with interruption.immediate(), directory.claimed() as stored:
        if stored and (differences := stored.differences(plan)):
            raise UsageError(
                f"{directory.path} holds a run with other settings:\n  "
                + "\n  ".join(differences)
                + "\nUse another --output_dir, or give --output_dir alone to continue that run."
            )
        console.say(
            f"{plan.problem_name} with {plan.hparams_set} on {plan.context.device}. "
            f"Run directory: {directory.path}"
        )
        with opened_problem(plan, stored) as problem:
            data = checked_data(problem)
            return _train_and_evaluate(plan, problem, data, directory, stored, command)


@contextlib.contextmanager
def opened_problem(plan: Plan, stored: StoredRun | None) -> Iterator[Problem]:
    """Yields the plan's problem, with the plan's seed and threads in force."""
    usual_threads = torch.get_num_threads()
    torch.set_num_threads(plan.run_hparams.num_threads or usual_threads)
    loop.seed_everything(plan.context.seed)
    try:
        with contextlib.closing(plan.make_problem(stored.data if stored else None)) as problem:
            yield problem
    finally:
        torch.set_num_threads(usual_threads)


def checked_data(problem: Problem) -> DataSource | None:
    """Finds the problem's data, says what must be said of it, and refuses a change of it."""
    data, stored = problem.data_source(), problem.context.stored_data
    if data and stored and data.fingerprint != stored.fingerprint:
        raise UsageError(
            f"The data has changed since this run began (it was {stored.label}, and is now "
            f"{data.label}). Point --data_dir at the same files, or use another --output_dir."
        )
    for note in data.notes if data else ():
        console.say(f"Note: {note}")
    return data


def make_policy(plan: Plan, problem: Problem, state: Mapping[str, Any] | None) -> Policy:
    """Builds the plan's policy on its device, with saved weights if there are any."""
    if state is None:
        return plan.agent_class.make_policy(problem, plan.model).to(plan.context.device)
    policy = plan.agent_class.make_policy_for(problem, plan.model, state).to(plan.context.device)
    try:
        policy.load_state_dict(state)
    except RuntimeError as error:
        raise UsageError(
            "The checkpoint does not fit this model. Keep the problem, the model and the "
            f"sizes that it was trained with. {error}"
        ) from error
    return policy


def _train_and_evaluate(
    plan: Plan,
    problem: Problem,
    data: DataSource | None,
    directory: RunDirectory,
    stored: StoredRun | None,
    command: Sequence[str],
) -> dict[str, Any]:
    checkpoint = directory.checkpoints.latest()
    step = checkpoint["step"] if checkpoint else 0
    state = loop.LoopState(**checkpoint["loop"]) if checkpoint else loop.LoopState()
    reason = loop.stop_reason(problem, step, state)
    summary = directory.summary()
    if reason and stored and summary and summary["step"] == step:
        if stored.hparams == plan.hparams():
            console.say(f"The run is complete at step {step:,}: it reached {reason}.")
            return summary
        console.say("Training is complete. Evaluating again with the new settings.")

    policy = make_policy(plan, problem, checkpoint["policy"] if checkpoint else None)
    if plan.warm_start_from and not checkpoint:
        policy.warm_start(_weights_at(plan.warm_start_from))
    agent = plan.agent_class(problem, policy, plan.run_hparams.train_steps)
    with contextlib.closing(agent):
        trainer = loop.Loop(problem, policy, agent, directory)
        if checkpoint:
            console.say(f"Resuming from step {step:,}.")
            trainer.restore(checkpoint)
        # A summary marks the run as complete, so it goes before the settings change.
        directory.summary_path.unlink(missing_ok=True)
        directory.begin(plan, data, command, stored)
        del checkpoint
        trainer.run()
    if (reason := trainer.stop_reason()) != "train_steps":
        console.say(f"Stopped at step {agent.step:,}: validation reached {reason}.")

    # As t2rl-eval does, so that the two agree.
    loop.seed_everything(plan.context.seed)
    evaluation = problem.evaluate(policy.eval())
    summary = results.summarise(plan, data, evaluation, agent.step, trainer.state.train_seconds)
    results.write(directory.path, plan, summary, evaluation, directory.metrics_path)
    return summary


def _weights_at(path: pathlib.Path) -> Mapping[str, Any]:
    """Reads the policy of a run directory or checkpoint, or a bare state dict."""
    state = RunDirectory(path).checkpoints.latest() if path.is_dir() else checkpoints.read(path)
    if state is None:
        raise UsageError(f"--warm_start_from={path} has no checkpoints/ with a checkpoint in it.")
    return state.get("policy", state) if "format_version" in state else state
