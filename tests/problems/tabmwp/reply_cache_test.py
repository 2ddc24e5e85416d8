import contextlib
import subprocess
import sys

from t2rl.problems.tabmwp.solvers import Query, Solver, SolverError, reply_cache
from t2rl.problems.tabmwp.solvers.reply_cache import CachedSolver, ReplyCache
from tests import support

# Writes numbered pairs, and prints each number once its pair is stored.
WRITER = """
import pathlib, sys
from t2rl.problems.tabmwp.solvers.reply_cache import ReplyCache
folder, name, count = sys.argv[1:]
cache = ReplyCache(pathlib.Path(folder))
for number in range(int(count)):
    cache.put({f"a{number}": name, f"b{number}": name * 9000})
    print(number, flush=True)
"""


class Echo(Solver):
    def __init__(self, model="m"):
        super().__init__()
        self.model, self.asked = model, []

    def identity(self):
        return {"model": self.model}

    def replies(self, queries):
        for index, query in enumerate(queries):
            if query.prompt == "fail":
                raise SolverError("Failed.")
            self.asked.append(query.prompt)
            yield {index: f"{self.model}:{query.prompt}"}

    def log_likelihoods(self, queries):
        yield {index: -len(query.target) / 3 for index, query in enumerate(queries)}


def queries(*texts):
    return [Query(prompt=text) for text in texts]


class ReplyCacheTest(support.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = self.scratch() / "new"
        self.cache = ReplyCache(self.folder)

    @contextlib.contextmanager
    def writer(self, name, count):
        command = [sys.executable, "-c", WRITER, self.folder, name, str(count)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=support.REPOSITORY) as process:
            try:
                yield process
            finally:
                process.kill()

    def pairs(self, count):
        found = self.cache.get([f"{half}{number}" for half in "ab" for number in range(count)])
        return [(found.get(f"a{number}"), found.get(f"b{number}")) for number in range(count)]

    def test_each_prompt_is_asked_once_of_each_model(self):
        first, again, other = Echo(), Echo(), Echo("n")
        odd = "'); DROP TABLE replies; --\0\ud800"
        for solver in (first, again, other):
            replies = CachedSolver(solver, self.cache).replies(queries("a", odd, "a"))
            self.assertEqual(replies, [f"{solver.model}:{text}" for text in ("a", odd, "a")])
        self.assertEqual([first.asked, again.asked, other.asked], [["a", odd], [], ["a", odd]])

    def test_likelihoods_are_kept_exactly_by_target_and_apart_from_replies(self):
        solver = CachedSolver(Echo(), self.cache)
        solver.replies(queries("a"))
        for target in ("", "x", "xx"):
            values = solver.log_likelihoods([Query(prompt="a", target=target)])
            self.assertEqual(values, [-len(target) / 3])

    def test_a_reply_with_its_likelihood_is_asked_once(self):
        solver = Echo()
        solver.gives_likelihood = True
        for _ in range(2):
            answers = CachedSolver(solver, self.cache).answers([Query(prompt="a", target="xyz")])
            self.assertEqual(answers, [("m:a", -1.0)])
        self.assertEqual(solver.asked, ["a"])

    def test_replies_before_a_failure_are_kept(self):
        solver = Echo()
        with self.assertRaises(SolverError):
            CachedSolver(solver, self.cache).replies(queries("a", "fail"))
        CachedSolver(solver, self.cache).replies(queries("a"))
        self.assertEqual(solver.asked, ["a"])

    def test_a_kill_loses_nothing_stored_and_leaves_nothing_half_written(self):
        with self.writer("x", 100_000) as process:
            for _ in range(20):
                process.stdout.readline()
            process.kill()
            stored = 20 + len(process.stdout.readlines())
        pairs, whole = self.pairs(stored + 2), ("x", "x" * 9000)
        self.assertEqual(pairs[:stored], [whole] * stored)
        self.assertContainsSubset(pairs[stored:], [whole, (None, None)])
        self.cache.put({"later": 1})
        self.assertEqual(self.cache.get(["later"]), {"later": 1})

    def test_parallel_writers_agree_on_one_value(self):
        with contextlib.ExitStack() as stack:
            writers = [stack.enter_context(self.writer(name, 40)) for name in "xyz"]
            self.assertEqual([each.wait(timeout=120) for each in writers], [0, 0, 0])
        self.assertContainsSubset(self.pairs(40), [(name, name * 9000) for name in "xyz"])

    def test_a_damaged_file_is_reported_and_left_alone(self):
        self.folder.mkdir()
        path = self.folder / reply_cache.FILE_NAME
        path.write_text("Not a database. " * 20)
        with self.assertRaisesRegex(SolverError, "move a damaged file aside"):
            self.cache.get(["a"])
        self.assertEqual(path.read_text(), "Not a database. " * 20)
