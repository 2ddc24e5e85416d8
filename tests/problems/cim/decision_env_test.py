import contextlib
import functools
import io

import numpy as np
from absl.testing import parameterized

from t2rl.envs.failures import EnvError
from t2rl.envs.vector_env import Each, VectorEnv
from t2rl.errors import BadNameError, UsageError
from t2rl.problems.cim.decision_env import Action, ActionType, CimEnv, DecisionEvent
from t2rl.problems.cim.simulator import ActionError
from tests import support
from tests.problems.cim.networks import MILL, TOWN, write_shuttle
from tests.trainer.manual_test import blocks

LOAD, DISCHARGE = ActionType.LOAD, ActionType.DISCHARGE
NOISY = "toy.4p_ssdd_l0.8"


def load_all(event):
    return Action(event.vessel_idx, event.port_idx, event.action_scope.load, LOAD)


def finish(env, decide=lambda event: None):
    metrics, event, done = env.step(None)
    while not done:
        metrics, event, done = env.step(decide(event))
    return metrics


class ShuttleCase(support.TestCase):
    def make(self, changes=None, **options):
        return CimEnv(write_shuttle(self.scratch(), changes), **{"durations": 12, **options})


class DecisionTest(ShuttleCase):
    def test_an_episode_from_start_to_end(self):
        env = self.make()
        steps = [None, Action(0, TOWN, 30, LOAD), Action(0, MILL, 20, DISCHARGE), None]
        metrics, events, dones = zip(*map(env.step, steps), strict=True)
        self.assertEqual(
            events,
            (
                DecisionEvent(3, TOWN, 0, (40, 0), 0),
                DecisionEvent(6, MILL, 0, (0, 20), 10),
                DecisionEvent(9, TOWN, 0, (10, 0), 0),
                None,
            ),
        )
        self.assertEqual(dones, (False, False, False, True))
        totals = [list(each.values()) for each in metrics]
        self.assertEqual(totals, [[40, 0, 0], [70, 10, 30], [100, 10, 50], [120, 30, 50]])
        self.assertEqual((env.tick, env.metrics), (11, metrics[-1]))
        self.assertEqual(env.step(None), (None, None, True))

    @parameterized.named_parameters(
        ("too_many", Action(0, TOWN, 41, LOAD), "Cannot load 41 .* load=40, discharge=0"),
        ("none_aboard", Action(0, TOWN, 1, DISCHARGE), "Cannot discharge 1"),
        ("too_many_in_all", [Action(0, TOWN, 30, LOAD)] * 2, "Cannot load 30 .* load=10"),
        ("another_port", Action(0, MILL, 1, LOAD), "decision is for vessel 0 at port 1"),
        ("negative", Action(0, TOWN, -1, LOAD), "whole number, 0 or more"),
        ("fraction", Action(0, TOWN, 1.5, LOAD), "whole number"),
        ("nan", Action(0, TOWN, float("nan"), LOAD), "whole number"),
        ("no_action", 3, "An action is Action"),
    )
    def test_a_refused_action_leaves_the_episode_usable(self, action, message):
        env = self.make()
        env.step(None)
        with self.assertRaisesRegex(ActionError, message):
            env.step(action)
        metrics, event, _ = env.step(Action(0, TOWN, np.float64(30), LOAD))
        self.assertEqual(event, DecisionEvent(6, MILL, 0, (0, 20), 10))
        self.assertEqual(metrics["operation_number"], 30)

    def test_a_list_of_actions_is_applied_in_turn(self):
        env = self.make()
        env.step(None)
        metrics, event, _ = env.step([Action(0, TOWN, 40, LOAD), Action(0, TOWN, 25, DISCHARGE)])
        self.assertEqual((metrics["operation_number"], event.action_scope.discharge), (65, 15))

    def test_a_list_is_refused_whole_where_the_port_stays_overfull(self):
        env = self.make({"ports.town.capacity": 25}, enforce_port_capacity=True)
        env.step(None)
        with self.assertRaisesRegex(ActionError, "discharge=5"):
            env.step([Action(0, TOWN, 20, LOAD), Action(0, TOWN, 6, DISCHARGE)])
        self.assertEqual(env.metrics["operation_number"], 0)
        env.step([Action(0, TOWN, 20, LOAD), Action(0, TOWN, 5, DISCHARGE)])

    def test_the_first_step_takes_no_action(self):
        with self.assertRaisesRegex(ActionError, r"starts with step\(None\)"):
            self.make().step(Action(0, TOWN, 0, LOAD))

    def test_it_describes_its_topology(self):
        env = self.make()
        self.assertEqual(env.summary["node_mapping"]["ports"], {"mill": MILL, "town": TOWN})
        self.assertEqual((env.agent_idx_list, env.configs["total_containers"]), ([0, 1], 100))


class SeedTest(support.TestCase):
    def test_an_episode_repeats_only_when_asked(self):
        env = CimEnv(NOISY)
        first = finish(env)
        env.reset(keep_seed=True)
        self.assertEqual((env.seed, finish(env)), (4096, first))
        env.reset()
        self.assertNotEqual(finish(env), first)
        env.set_seed(4096)
        env.reset()
        self.assertEqual(finish(env), first)

    def test_resets_do_not_cycle(self):
        env, seeds = CimEnv(NOISY, durations=1), set()
        # MARO has 4,096 episodes in all.
        for _ in range(5000):
            env.reset()
            seeds.add(env.seed)
        self.assertLen(seeds, 5000)

    def test_environments_in_one_process_do_not_disturb_each_other(self):
        other = CimEnv(NOISY)
        mixed = finish(CimEnv(NOISY), lambda event: (other.step(None), load_all(event))[1])
        self.assertEqual(mixed, finish(CimEnv(NOISY), load_all))


class SnapshotTest(ShuttleCase):
    def test_values_come_by_frame_then_node_then_attribute_as_asked(self):
        env = self.make()
        finish(env)
        values = env.snapshot_list["ports"][[2, 0] : [TOWN, MILL] : ["full", "empty"]]
        self.assertEqual(values.tolist(), [0, 40, 20, 30, 0, 40, 0, 50])
        self.assertEqual(values.dtype, np.float64)
        self.assertEqual((len(env.snapshot_list), len(env.snapshot_list["ports"])), (12, 2))

    def test_the_current_frame_is_live_and_later_ones_are_zeros(self):
        env = self.make()
        env.step(None)
        ports = env.snapshot_list["ports"]
        self.assertEqual(ports[[3, 4, -1] : TOWN : "empty"].tolist(), [40, 0, 0])
        self.assertEqual(ports[3 : MILL : ["acc_booking", "acc_fulfillment"]].tolist(), [40, 30])
        env.step(Action(0, TOWN, 30, LOAD))
        self.assertEqual(ports[3 : TOWN : ["empty", "transfer_cost"]].tolist(), [10, 30])

    def test_stops_and_matrices(self):
        env = self.make()
        env.step(None)
        env.step(None)
        expected = {
            ("vessels", "past_stop_list"): [MILL, TOWN],
            ("vessels", "past_stop_tick_list"): [0, 3],
            ("vessels", "future_stop_list"): [TOWN, MILL, TOWN],
            ("vessels", "future_stop_tick_list"): [9, 12, 15],
            ("matrices", "full_on_vessels"): [0, 60],
            ("matrices", "vessel_plans"): [12, 9],
        }
        for (kind, name), values in expected.items():
            self.assertEqual(env.snapshot_list[kind][6::name].tolist(), values, name)
        self.assertEqual(env.snapshot_list["matrices"][5::"full_on_ports"].tolist(), [0, 50, 0, 0])

    def test_counters_add_up_over_a_coarse_frame(self):
        env = self.make(snapshot_resolution=5)
        finish(env)
        self.assertEqual(env.snapshot_list["ports"][:MILL:"shortage"].tolist(), [0, 40, 20])
        self.assertEqual(env.frame_index, 2)

    def test_only_the_latest_frames_are_kept_and_a_reset_forgets_them(self):
        env = self.make(max_snapshots=2)
        finish(env)
        ports = env.snapshot_list["ports"]
        self.assertEqual(env.snapshot_list.get_frame_index_list(), [10, 11])
        self.assertEqual(ports[[9, 10, 11] : MILL : "acc_booking"].tolist(), [0, 110, 120])
        env.reset()
        self.assertEmpty(ports[::"empty"])

    @parameterized.parameters(
        ("port", slice(0, 0, "empty"), "no snapshots of 'port'"),
        ("ports", slice(0, 0, "emptys"), "no attribute 'emptys'. Did you mean empty"),
        ("ports", slice(0, 2, "empty"), "run from 0 to 1"),
        ("ports", slice(0.5, 0, "empty"), "whole numbers"),
        ("ports", 0, "frames:indices:attributes"),
    )
    def test_a_bad_query_is_explained(self, kind, query, message):
        with self.assertRaisesRegex((UsageError, BadNameError), message):
            self.make().snapshot_list[kind][query]


class UnderVectorEnvTest(support.TestCase):
    @parameterized.parameters(0, 2)
    def test_a_dict_step_advances_only_some(self, num_workers):
        path = write_shuttle(self.scratch())
        make = functools.partial(CimEnv, path, durations=12, snapshot_resolution=2)
        envs = self.enter_context(VectorEnv(make, 3, num_workers=num_workers))
        envs.step(None)
        results = envs.step({2: None, 0: Action(0, TOWN, 30, LOAD)})
        self.assertEqual({i: each[1].early_discharge for i, each in results.items()}, {0: 10, 2: 0})
        envs.step({2: None})
        self.assertEqual(envs.get("tick"), {0: 6, 1: 3, 2: 9})
        frames = envs.get("frame_index")
        self.assertEqual(frames, {0: 3, 1: 1, 2: 4})
        queries = Each({index: slice(frame, TOWN, "empty") for index, frame in frames.items()})
        self.assertEqual(envs.get("snapshot_list", "ports", queries), {0: 10, 1: 40, 2: 40})

        with self.assertRaisesRegex(EnvError, "Cannot load 99") as caught:
            envs.step({1: Action(0, TOWN, 99, LOAD), 2: None})
        self.assertEqual((caught.exception.index, list(envs.finished)), (1, [False, False, True]))
        self.assertEqual(envs.step({1: None})[1][1].tick, 6)

    def test_each_copy_plays_the_episode_of_a_seed_of_its_own(self):
        envs = self.enter_context(VectorEnv(lambda: CimEnv(NOISY), 3, num_workers=0, seed=1))
        results, final = envs.step(None), {}
        while not all(envs.finished):
            pending = {index: event for index, (_, event, done) in results.items() if not done}
            results = envs.step({index: load_all(event) for index, event in pending.items()})
            final |= {index: result[0] for index, result in results.items()}
        self.assertLen({metrics["order_requirements"] for metrics in final.values()}, 3)
        for index, seed in envs.get("seed").items():
            self.assertEqual(finish(CimEnv(NOISY, seed=seed), load_all), final[index])


class ManualTest(support.TestCase):
    def test_its_examples_run(self):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(blocks("cim.md", "python"), {})
        self.assertStartsWith(printed.getvalue(), "{'order_requirements': 200000, ")

    def test_its_topology_can_be_simulated(self):
        path = self.scratch() / "config.yml"
        path.write_text(blocks("cim.md", "yaml"), "utf-8")
        self.assertBetween(finish(CimEnv(path))["order_requirements"], 1800, 2200)
