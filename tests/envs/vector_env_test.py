import dataclasses
import sys
import threading

import gymnasium
import numpy as np
from absl.testing import parameterized

from t2rl import usr_dir
from t2rl.envs.failures import ClosedError, EnvError, WorkerError
from t2rl.envs.seeding import EpisodeSeeds
from t2rl.envs.vector_env import Each, Same, VectorEnv
from t2rl.errors import UsageError
from tests import support
from tests.envs.toy_envs import Harbour


class InProcessTest(support.TestCase):
    num_workers = 0

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.envs = VectorEnv(lambda: Harbour(), 3, num_workers=cls.num_workers)
        cls.addClassCleanup(cls.envs.close)

    def setUp(self):
        super().setUp()
        self.envs.reset(seed=0)

    def actions_taken(self):
        return self.envs.get("metrics", "actions")

    def test_one_action_goes_to_all_and_a_list_to_each(self):
        self.envs.step(None)
        self.envs.step(["a", "b", "c"])
        self.assertEqual(self.actions_taken(), {0: [None, "a"], 1: [None, "b"], 2: [None, "c"]})

    def test_a_dict_steps_only_those_named(self):
        results = self.envs.step({2: "c", np.int64(0): "a"})
        self.assertEqual(list(results), [0, 2])
        self.assertEqual(results[2], ({"actions": ["c"]}, {"tick": 1}, False))
        self.envs.step({2: "c"})
        self.assertEqual(self.envs.step({}), {})
        self.assertEqual(self.envs.get("tick"), {0: 1, 1: 0, 2: 2})

    def test_a_list_or_dict_can_be_one_action(self):
        self.envs.step(Same([1, 2, 3]))
        self.envs.step(Same({0: 5}))
        self.assertEqual(self.actions_taken(), {index: [[1, 2, 3], {0: 5}] for index in range(3)})

    def test_each_finishes_and_resets_by_itself(self):
        self.envs.step(0)
        self.envs.step({1: 0})
        self.envs.step({1: 0})
        self.assertEqual(self.envs.finished, [False, True, False])
        self.assertEqual(self.envs.reset(1, keep_seed=True), {1: None})
        self.assertEqual(self.envs.finished, [False] * 3)
        self.assertEqual(self.envs.get("tick"), {0: 1, 1: 0, 2: 1})
        self.assertEqual(self.envs.get("kept_seed"), {0: False, 1: True, 2: False})

    def test_results_and_actions_are_copies(self):
        action = [1]
        first = self.envs.step(Same(action))
        action.append(2)
        self.envs.step(7)
        self.assertEqual(first[0][0], {"actions": [[1]]})
        self.assertEqual(self.actions_taken()[0], [[1], 7])

    def test_seeds_follow_the_index_and_the_episode(self):
        seeds = EpisodeSeeds(5, 3)
        self.envs.reset(seed=5)
        self.envs.reset([2])
        self.assertEqual(self.envs.get("seed"), {0: seeds(0, 0), 1: seeds(1, 0), 2: seeds(2, 1)})

    def test_reads_and_sets_dotted_names(self):
        self.envs.set("configs.ports", [4, 5, 6])
        self.envs.set("configs.ports", {1: 9})
        self.assertEqual(self.envs.get("configs.ports", indices=[2, 1]), {1: 9, 2: 6})

    def test_each_can_be_asked_for_a_different_slice(self):
        rows = self.envs.get("snapshot_list", "ports", Each({0: np.s_[1, :2], 2: np.s_[3, 1:]}))
        self.assertEqual({i: row.tolist() for i, row in rows.items()}, {0: [3, 4], 2: [10, 11]})

    def test_calls_methods_and_functions(self):
        self.assertEqual(self.envs.call("price", 2, each=Each([1, 2, 3])), {0: 2, 1: 4, 2: 6})
        self.assertEqual(self.envs.call(lambda env, n: env.tick + n, 4, indices=1), {1: 4})

    def test_large_values_travel_both_ways(self):
        for size in (10, 300_000, 2_000_000, 10):
            values = np.arange(size, dtype=np.int32)
            results = self.envs.call("price", values, each=2, indices=[0, 2])
            np.testing.assert_array_equal(results[2], values * 2)

    def test_a_local_class_comes_back_as_itself(self):
        @dataclasses.dataclass
        class Order:
            count: int

        self.assertEqual(self.envs.step(Order(4))[1][0], {"actions": [Order(4)]})

    def test_an_exception_has_its_index_and_traceback_and_spares_the_rest(self):
        with self.assertRaisesRegex(EnvError, "Environment 1 raised KeyError") as caught:
            self.envs.step(["a", "sink", "c"])
        self.assertEqual(caught.exception.index, 1)
        self.assertRegex(str(caught.exception), r'toy_envs.py", line \d+, in step')
        self.assertEqual(list(caught.exception.results), [0, 2])
        self.assertEqual(self.envs.get("tick"), {0: 1, 1: 0, 2: 1})

    def test_a_misspelt_attribute_is_an_error(self):
        with self.assertRaisesRegex(EnvError, "AttributeError.*tikc"):
            self.envs.get("tikc")

    def test_wrong_addresses_are_refused_before_anything_steps(self):
        for actions in ([1, 2], {0: 1, 3: 1}, {-1: 1}, {"vessel": 1}, {True: 1}):
            with self.subTest(str(actions)), self.assertRaisesRegex(UsageError, "Same"):
                self.envs.step(actions)
        with self.assertRaisesRegex(UsageError, "no value for environment 1"):
            self.envs.call("price", Each({0: 1}), indices=[0, 1])
        self.assertEqual(self.envs.get("tick"), {0: 0, 1: 0, 2: 0})


class TwoWorkersTest(InProcessTest):
    num_workers = 2

    def test_workers_load_no_torch(self):
        self.assertEqual(self.envs.call(lambda _: "torch" in sys.modules, indices=0), {0: False})

    def test_a_result_that_cannot_be_sent_is_an_error_and_no_more(self):
        with self.assertRaisesRegex(WorkerError, "cannot pickle"):
            self.envs.call(lambda _: threading.Lock())
        self.assertEqual(self.envs.get("tick"), {0: 0, 1: 0, 2: 0})

    def test_an_argument_that_cannot_be_sent_is_refused(self):
        with self.assertRaisesRegex(UsageError, "cannot be sent"):
            self.envs.step([0, 0, threading.Lock()])
        self.assertEqual(self.envs.get("tick"), {0: 0, 1: 0, 2: 0})


class ConstructionTest(support.TestCase):
    def test_no_seed_repeats(self):
        seeds = EpisodeSeeds(0, 7)
        drawn = {seeds(index, episode) for index in range(7) for episode in range(3000)}
        self.assertLen(drawn, 21_000)
        self.assertBetween(min(drawn), 0, max(drawn))
        self.assertLess(max(drawn), 2**31)
        self.assertNoCommonElements(drawn, [EpisodeSeeds(1, 7)(index, 0) for index in range(7)])

    def test_a_step_without_a_reset_is_seeded(self):
        with VectorEnv(Harbour, 2, num_workers=0, seed=3) as envs:
            envs.step(None)
            self.assertEqual(envs.get("seed"), {i: EpisodeSeeds(3, 2)(i, 0) for i in range(2)})

    def test_attributes_are_found_and_set_beneath_wrappers(self):
        with VectorEnv(lambda: gymnasium.make("CartPole-v1"), 2, num_workers=0) as envs:
            envs.set("gravity", {1: 1.6})
            self.assertEqual(envs.get("unwrapped.gravity"), {0: 9.8, 1: 1.6})
            self.assertEqual(envs.get("_max_episode_steps"), {0: 500, 1: 500})

    @parameterized.parameters(
        ({"num_envs": 0}, "num_envs=0"),
        ({"num_envs": 2.0}, "num_envs=2.0"),
        ({"num_workers": -1}, "num_workers=-1"),
        ({"seed": -1}, "seed=-1"),
        ({"timeout_seconds": 0}, "timeout_seconds=0"),
        ({"make_env": "CartPole-v1"}, "class or function"),
        ({"make_env": lambda one=Harbour(): one}, "same object"),  # noqa: B008
        ({"make_env": lambda lock=threading.Lock(): 0, "num_workers": 1}, "cannot be sent"),  # noqa: B008
    )
    def test_bad_arguments_are_refused(self, arguments, message):
        with self.assertRaisesRegex(UsageError, message):
            VectorEnv(**{"make_env": Harbour, "num_envs": 2, "num_workers": 0, **arguments})

    @parameterized.parameters(0, 1)
    def test_closing_reaches_the_environments_once(self, num_workers):
        log = self.scratch() / "log"

        class Logged(Harbour):
            def close(self):
                with log.open("a") as file:
                    file.write("closed ")

        with VectorEnv(Logged, 2, num_workers=num_workers) as envs:
            pass
        envs.close()
        self.assertEqual(log.read_text(), "closed closed ")
        for actions in (0, {}):
            with self.assertRaisesRegex(ClosedError, "closed"):
                envs.step(actions)

    def test_workers_import_user_directories_and_take_generated_classes(self):
        folder = self.scratch() / "my envs"
        folder.mkdir()
        (folder / "__init__.py").write_text("from . import boats\n")
        (folder / "boats.py").write_text("class Boat:\n    def reset(self): return self.size\n")
        usr_dir.import_usr_dir(folder)
        (package,) = (name for name in sys.modules if name.endswith(".boats"))
        self.addCleanup(usr_dir.forget, folder)
        generated = type("Boat7", (sys.modules[package].Boat,), {"size": 7})
        with VectorEnv(generated, 2, num_workers=1) as envs:
            self.assertEqual(envs.reset(), {0: 7, 1: 7})
