"""Answers from DI-engine's recorded replies: one Python dict literal a line."""

import ast
import pathlib
from collections.abc import Iterator, Mapping, Sequence

from t2rl import files
from t2rl.errors import UsageError
from t2rl.problems.tabmwp.solvers.base import Query, Solver, SolverError

_MAX_MEGABYTES = 1024
_MAX_LINE_CHARACTERS = 1_000_000

_Key = tuple[str, tuple[str, ...]]


class ReplaySolver(Solver):
    """Looks a reply up by the ids of its question and shots. The first record of each counts."""

    def __init__(self, path: pathlib.Path) -> None:
        super().__init__()
        self._path = path
        self._outputs: dict[_Key, str] = {}
        text = files.read_text(path, max_megabytes=_MAX_MEGABYTES)
        for number, line in enumerate(
            text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1
        ):
            if line.strip():
                self._outputs.setdefault(*_parse(line.strip(), f"{path}, line {number}"))
        if not self._outputs:
            raise UsageError(f"{path} holds no recorded replies.")

    def recorded(self) -> tuple[set[str], set[str]]:
        shots = {shot for _, shot_pids in self._outputs for shot in shot_pids}
        return {pid for pid, _ in self._outputs}, shots

    def replies(self, queries: Sequence[Query]) -> Iterator[Mapping[int, str]]:
        for index, query in enumerate(queries):
            if (query.pid, query.shot_pids) not in self._outputs:
                raise SolverError(
                    f"{self._path} has no reply to problem {query.pid} with the shots "
                    f"{', '.join(query.shot_pids)}. A recording must cover every ordered choice "
                    "of num_shots candidates; otherwise use another solver."
                )
            yield {index: self._outputs[query.pid, query.shot_pids]}


def _parse(line: str, where: str) -> tuple[_Key, str]:
    if len(line) > _MAX_LINE_CHARACTERS:
        raise UsageError(f"{where} is over the limit of {_MAX_LINE_CHARACTERS:,} characters.")
    entry = None
    match files.parse_python(line, where).body:
        case [ast.Expr(ast.Dict() as literal)]:
            try:
                entry = {
                    str(key).lower(): value for key, value in ast.literal_eval(literal).items()
                }
            except (ValueError, TypeError, RecursionError):
                entry = None
    match entry:
        case {"pid": str() | int() as pid, "shot_pids": [*shot_pids], "output": str(output)}:
            return (str(pid), tuple(map(str, shot_pids))), output
    raise UsageError(
        f"{where} must be a dict of literals with pid, a list shot_pids, and the text output."
    )
