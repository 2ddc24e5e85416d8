"""Keeps every paid or computed result on disk."""

import contextlib
import hashlib
import json
import pathlib
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from t2rl.problems.tabmwp.solvers.base import Query, Solver, SolverError

# The format's version is in the name, so that releases can share a folder.
FILE_NAME = "replies-v1.sqlite"

_SECONDS_TO_WAIT_FOR_A_WRITER = 120


class ReplyCache:
    """A SQLite table from key to JSON. Transactions make it safe against kills and other runs."""

    def __init__(self, folder: pathlib.Path) -> None:
        self._path = folder / FILE_NAME

    def get(self, keys: Sequence[str]) -> dict[str, Any]:
        """Returns those of the keys that have a value."""
        with self._transaction() as database:
            select = "SELECT key, value FROM replies WHERE key = ?"
            rows = [database.execute(select, (key,)).fetchone() for key in keys]
        return {row[0]: json.loads(row[1]) for row in rows if row}

    def put(self, values: Mapping[str, Any]) -> None:
        """Stores all the values or none. A key keeps the first value that any run gave it."""
        rows = [(key, json.dumps(value)) for key, value in values.items()]
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO replies VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # The default journal, because WAL does not work on clusters' network disks.
            connection = sqlite3.connect(self._path, timeout=_SECONDS_TO_WAIT_FOR_A_WRITER)
            with contextlib.closing(connection), connection:
                connection.execute(
                    "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, value TEXT NOT NULL)"
                )
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise SolverError(
                f"The reply cache {self._path} cannot be used: {error}. Free some space, move a "
                "damaged file aside, or set reply_cache_dir to another folder."
            ) from error


class CachedSolver:
    """Asks a solver only what the cache lacks, and each thing once."""

    def __init__(self, solver: Solver, cache: ReplyCache) -> None:
        self.solver = solver
        self._cache = cache

    def replies(self, queries: Sequence[Query]) -> list[str | None]:
        """Returns a reply for each query, or None where the solver gave none."""
        subjects = [["reply", query.prompt] for query in queries]
        return self._results(self.solver.replies, queries, subjects)

    def log_likelihoods(self, queries: Sequence[Query]) -> list[float]:
        subjects = [["likelihood", query.prompt, query.lead, query.target] for query in queries]
        return self._results(self.solver.log_likelihoods, queries, subjects)

    def answers(self, queries: Sequence[Query]) -> list[tuple[str | None, float | None]]:
        """Returns each query's reply and, if the solver gives one, its likelihood."""
        if not self.solver.gives_likelihood:
            return [(reply, None) for reply in self.replies(queries)]
        # One entry, so that a kill cannot leave half of a pair to be computed another way.
        subjects = [["answer", query.prompt, query.lead, query.target] for query in queries]
        pairs = self._results(self.solver.answers, queries, subjects)
        return [(pair[0], pair[1]) if pair else (None, None) for pair in pairs]

    def _results(
        self,
        ask: Callable[[Sequence[Query]], Iterator[Mapping[int, Any]]],
        queries: Sequence[Query],
        subjects: Sequence[list[str]],
    ) -> list[Any]:
        identity = self.solver.identity()
        if identity is None:
            results = {index: value for group in ask(queries) for index, value in group.items()}
            return [results.get(index) for index in range(len(queries))]
        keys = [
            hashlib.sha256(json.dumps([identity, subject], sort_keys=True).encode()).hexdigest()
            for subject in subjects
        ]
        known = self._cache.get(keys)
        missing = {key: query for key, query in zip(keys, queries, strict=True) if key not in known}
        self.solver.usage["cache_hits"] += len(keys) - len(missing)
        if missing:
            missing_keys = list(missing)
            for group in ask(list(missing.values())):
                self._cache.put({missing_keys[index]: value for index, value in group.items()})
            # Read back, so that parallel runs agree on whichever value came first.
            known |= self._cache.get(missing_keys)
        return [known.get(key) for key in keys]
