"""The frozen language models that answer prompts."""

from t2rl.problems.tabmwp.solvers.base import Query, Solver, SolverError, SolverHParams


def make_solver(hparams: SolverHParams, device: str) -> Solver:
    """Returns the solver that `hparams.solver` names, importing only its library."""
    if hparams.solver == "openai":
        from t2rl.problems.tabmwp.solvers.openai_server import OpenAISolver

        return OpenAISolver(hparams)
    if hparams.replay_file:
        from t2rl.problems.tabmwp.solvers.replay import ReplaySolver

        return ReplaySolver(hparams.replay_file)
    from t2rl.problems.tabmwp.solvers.local import LocalSolver

    return LocalSolver(hparams, device)


__all__ = ["Query", "Solver", "SolverError", "SolverHParams", "make_solver"]
