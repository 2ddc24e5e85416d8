"""Every later release must open what the archives here hold."""

import os
import tarfile
from unittest import mock

from absl.testing import parameterized

import t2rl
from t2rl import registry, usr_dir
from t2rl.problems.atari import T2TGymEnv
from t2rl.problems.overcooked.scoring import eval_set
from t2rl.prompting.solvers import local
from t2rl.trainer.commands import compare_command, sweep_command
from t2rl.trainer.store import checkpoints, run_directory
from tests import small_runs, support
from tests.parallel.sweep_case import here_and_now
from tests.stored import make
from tests.text.case import PROBLEMS
from tests.trainer.toy_case import ToyTestCase

ARCHIVES = [path.name for path in sorted(make.FOLDER.glob("stored-*.tar.xz"))]


class StoredFormatsTest(ToyTestCase):
    def unpack(self, name):
        with tarfile.open(make.FOLDER / name) as archive:
            archive.extractall(self.folder, filter="data")
        self.enter_context(mock.patch.dict(os.environ, T2RL_CACHE_DIR="cache"))
        self.enter_context(mock.patch("matplotlib.figure.Figure.savefig"))
        self.enter_context(mock.patch("t2rl.io.videos.preview", return_value=b""))
        usr_dir.import_usr_dir(PROBLEMS)
        self.addCleanup(support.forget_usr_dirs, PROBLEMS)

    def test_the_newest_archive_has_every_agent_in_the_present_formats(self):
        self.unpack(ARCHIVES[-1])
        self.assertIn("study", self.names("."), "Add an archive with tests.stored.make.")
        for name in small_runs.RUNS:
            self.assertIn(name, self.names("runs"), "Add an archive with tests.stored.make.")
            record = self.read(f"runs/{name}/run.json")
            state = run_directory.RunDirectory(f"runs/{name}").checkpoints.latest()
            self.assertEqual(record["format_version"], run_directory.FORMAT_VERSION)
            self.assertEqual(state["format_version"], checkpoints.FORMAT_VERSION)

    @parameterized.product(archive=ARCHIVES, name=[*small_runs.RUNS, "text"])
    def test_a_run_loads_with_its_weights_and_trains_on(self, archive, name):
        self.unpack(archive)
        run = f"runs/{name}"
        if not (self.folder / run).exists():
            self.skipTest("The agent is newer than the archive.")
        if expected := self.read("weights.json").get(name):
            self.assertAlmostEqual(make.sum_of_weights(run) / expected, 1, places=5)
        before, lines = self.read(f"{run}/summary.json"), self.read(f"{run}/metrics.jsonl")
        after = t2rl.train(output_dir=run, train_steps=before["step"] + 1, device="cpu")
        self.assertIn(f"Resuming from step {before['step']:,}", self.stderr.getvalue())
        self.assertGreater(after["step"], before["step"])
        self.assertContainsSubset(before["eval"], after["eval"])
        self.assertEqual(self.read(f"{run}/metrics.jsonl")[: len(lines)], lines)

    @parameterized.parameters(ARCHIVES)
    def test_the_reply_cache_still_answers(self, archive):
        self.unpack(archive)
        hparams = self.read("runs/prompt_pg/hparams.json") | {"max_incomplete_share": 1}
        with mock.patch.object(local.LocalSolver, "log_likelihoods", side_effect=AssertionError):
            again = t2rl.train("tabmwp_tq_a", hparams, output_dir="again", device="cpu")["eval"]
        before = self.read("runs/prompt_pg/summary.json")["eval"]
        self.assertAlmostEqual(again["log_likelihood"], before["log_likelihood"], places=3)

    def test_replies_that_the_first_cache_holds_cut_short_are_not_scored(self):
        self.unpack("stored-1.tar.xz")
        scores = t2rl.evaluate("runs/prompt_pg", device="cpu")["eval"]
        self.assertEqual((scores["accuracy"], scores["cut_short"]), (None, 5))

    @parameterized.parameters(ARCHIVES)
    def test_a_population_serves_a_new_run(self, archive):
        self.unpack(archive)
        (population,) = self.folder.glob("runs/fcp/pool/**/train-*.yml")
        problem = registry.problem("overcooked_simple_fcp").configure(population=population)
        self.assertLen(problem.partners, 3)

    @parameterized.parameters(ARCHIVES)
    def test_shards_rollouts_and_a_sweep_are_read_and_not_made_again(self, archive):
        self.unpack(archive)
        self.assertLen(list(registry.problem("toy_shout").dataset("train", "cache/data")), 180)
        env = T2TGymEnv("CartPole-v1", should_derive_observation_space=False)
        env.start_new_epoch(0, "rollouts")
        self.assertEqual(sum(map(len, env.current_epoch_rollouts())), 3)
        results = self.read("sweep/results.json")["trials"]
        self._printed(sweep_command, "t2rl-sweep", [*make.SWEEP, "--autotune_max_trials=1"])
        self.assertEqual(self.read("sweep/results.json")["trials"], results)
        self.assertEmpty(list(self.folder.rglob("seed0.log")))

    @parameterized.parameters(ARCHIVES)
    def test_a_study_opens_and_takes_one_more_seed(self, archive):
        self.unpack(archive)
        if not (self.folder / "study").exists():
            self.skipTest("Studies are newer than the archive.")
        before = self.read("study/comparison.json")["methods"]
        scores = {method: own["cart_pole"]["0"] for method, own in before.items()}
        self.assertEqual(t2rl.read_runs("study").set_index("method")["return"].to_dict(), scores)
        with here_and_now() as pool:
            self._printed(compare_command, "t2rl-compare", [*make.STUDY, "--seeds=2"])
        self.assertEqual([request.random_seed for _, (request, _) in pool.calls.values()], [1, 1])
        after = self.read("study/comparison.json")["methods"]
        for method in ("ppo", "brief"):
            self.assertEqual(after[method]["cart_pole"], {"0": scores[method], "1": mock.ANY})

    @parameterized.parameters(ARCHIVES[1:])
    def test_an_evaluation_set_is_found_and_a_participant_goes_on(self, archive):
        self.unpack(archive)
        found = eval_set.find_eval_set(make.SIMPLE, None, self.folder / "kitchen")
        self.assertEqual(found.identity, self.read("kitchen/identity.json"))
        self.assertLen(found.players, 4)
        with make.study_with_people() as host:
            (person,) = host.screen()["unfinished"]
            host.handle({"type": "join", "participant": person["participant"]})
            self.assertEqual(host.game.frame()["step"], 10)
