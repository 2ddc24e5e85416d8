import dataclasses
import itertools
import json
import pathlib
import shutil
import tempfile
from unittest import mock

import numpy as np
import pytest
import torch
from absl.testing import parameterized

import t2rl
from t2rl import registry
from t2rl.errors import UsageError
from t2rl.problems.overcooked import events
from t2rl.problems.overcooked.env.kitchen_env import KitchenEnv
from t2rl.problems.overcooked.kitchen import state
from t2rl.problems.overcooked.layout import load_layout
from t2rl.problems.overcooked.partners import biases, cross_play
from t2rl.problems.overcooked.partners.actor_files import decode_player, digest
from t2rl.problems.overcooked.partners.original_network import Architecture, OriginalActor
from t2rl.problems.overcooked.partners.players import RANDOM, SCRIPTED, Crew
from t2rl.problems.overcooked.scoring import measures
from t2rl.problems.overcooked.scoring.eval_set import EvalSet
from t2rl.problems.overcooked.simulator import Kitchens
from t2rl.problems.overcooked.training.biased_pairs import (
    RESPONDER,
    BestResponses,
    BiasedPairs,
    BiasedPairsEnv,
)
from t2rl.problems.overcooked.zero_shot import commands
from t2rl.trainer.commands import eval_command
from tests import support
from tests.problems.overcooked.training_test import SIMPLE, TINY_FCP, TINY_PPO, Killed, RunTestCase

TINY_SET = (
    "num_candidates=3,num_selected=2,least_score=-1,partner_steps=160,best_response_steps=80,"
    "partners_at_once=2,eval_episodes=1,partner_hparams=[num_envs=2,rollout_steps=40]"
)


class MeasuresTest(support.TestCase):
    def test_a_ratio_is_at_most_1_and_is_1_without_a_positive_divisor(self):
        ratios = measures.proximities(np.array([30.0, 90, 0, 5]), np.array([60.0, 60, 0, -10]))
        self.assertEqual(ratios.tolist(), [0.5, 1, 1, 1])

    def test_br_prox_drops_the_outer_quarters_and_its_interval_narrows_with_partners(self):
        ratios = np.array([1, 0, 0.2, 0.3, 1, 0.4, 0.7, 0.1]).reshape(1, 4, 2)
        value, low, high = measures.br_prox(ratios)
        self.assertAlmostEqual(value, 0.4)
        _, closer_low, closer_high = measures.br_prox(np.tile(ratios, (1, 20, 1)))
        self.assertTrue(low < closer_low < value < closer_high < high)

    def test_the_interval_covers_the_spread_between_seeds(self):
        ratios = np.broadcast_to(np.array([0.2, 0.8])[:, None, None], (2, 10, 4))
        np.testing.assert_allclose(measures.br_prox(ratios), [0.5, 0.2, 0.8])

    def test_a_comparison_knows_that_a_higher_br_prox_is_better(self):
        self.assertFalse(registry.problem("overcooked_simple_sp").is_better_lower("br_prox"))

    def test_br_div_keeps_the_subset_that_spans_the_most_volume(self):
        features = np.array([[1, 0, 0], [1, 0.1, 0], [0, 2, 0], [0, 0, 0.1], [0, 0, 3]])
        self.assertEqual(measures.most_diverse(features[[0, 2, 3, 4]], 3), [0, 1, 3])
        volume = np.exp(measures.log_br_div(features, np.array([[0, 2, 4], [0, 1, 2]])))
        np.testing.assert_allclose(volume, [36, 0], atol=1e-6)
        self.assertEqual(measures.most_diverse(features, 9), [0, 1, 2, 3, 4])

    def test_the_search_finds_what_trying_every_subset_does(self):
        for seed in range(5):
            features = np.random.default_rng(seed).random((11, 9))
            expected = measures.most_diverse(features, 5)
            with mock.patch.object(measures, "_MOST_SUBSETS", 0):
                self.assertEqual(measures.most_diverse(features, 5), expected)


class BiasesTest(support.TestCase):
    def test_layouts_have_as_many_biases_as_in_zsc_eval(self):
        counts = {"random3_m": 72, "random1": 52, "unident_s": 52, "random0": 30}
        for name, count in (counts | {"random0_medium": 54, "small_corridor": 40}).items():
            layout = load_layout(name)
            every = biases.all_biases(layout)
            self.assertLen({biases.describe(each) for each in every}, count)
            known = {biases.SCORE, *events.names(layout.rules)}
            self.assertContainsSubset(itertools.chain(*every), known)

    @parameterized.parameters(False, True)
    def test_a_biased_cook_is_paid_for_its_own_events_and_its_responder_as_usual(self, strict):
        inner = KitchenEnv(SIMPLE, 4, strict_shaping=strict)
        env = BiasedPairsEnv(inner, 2, [{"score": 0.5, "delivery": -20}, {"score": 1, "STAY": 2}])
        crew, generator = Crew([SCRIPTED], inner.kitchens), np.random.default_rng(0)
        crew.take_seats(np.zeros((4, 2), int))
        rewards, counts, scores = 0, 0, 0
        for _ in range(120):
            step = env.step(env._by_agent(crew.act(generator)))
            rewards += step.rewards
            counts += events.counts(inner.outcome.events, "classic").astype(int)
            scores += inner.outcome.sparse.sum(1)
        # Run 1's second kitchen is the last, where the biased cook has seat 1.
        for row, run, kitchen, seat in ((0, 0, 0, 0), (1, 0, 1, 1), (1, 1, 3, 1)):
            own = dict(zip(events.names("classic"), counts[kitchen, seat], strict=True))
            expected = sum(weight * own[name] for name, weight in biases.SHAPING.items())
            expected += scores[kitchen] + 2 * own["STAY"] if run else scores[kitchen] / 2
            self.assertEqual(rewards[row, 2 * run], expected - 20 * own["delivery"] * (run == 0))
            self.assertEqual(rewards[row, 2 * run + 1], scores[kitchen])
        self.assertGreater(scores.min(), 0)
        np.testing.assert_array_equal(
            step.observations[1, 2], inner.kitchens.observe("compact")[3, 1]
        )

    def test_a_soup_on_order_repays_its_plating_while_it_lies_on_a_counter(self):
        inner = KitchenEnv(load_layout("random3_m"), 1, strict_shaping=True)
        env = BiasedPairsEnv(inner, 1, [{"score": 1}])
        # Both cooks turn to the middle counter. Two tomatoes are not on order.
        env.step(np.array([[state.NORTH, state.STAY]]))
        inner.kitchens.state.cooks[0, 1] += [5, state.SOUTH]
        inner.kitchens.state.items[0, :2] = [[state.SOUP, 3, 0, 20], [state.SOUP, 0, 2, 20]]
        rewards = [env.step(np.full((1, 2), state.INTERACT)).rewards[0].tolist() for _ in range(2)]
        self.assertEqual(rewards, [[-5, 0], [5, 0]])
        self.assertEqual(inner.outcome.events[0, 0], inner.outcome.events[0, 1])

    def test_events_are_counted_for_the_same_cook_in_both_seats(self):
        games = cross_play.watch(SIMPLE, [(SCRIPTED, RANDOM)], 1, 0)
        served = games.events[0, :, :, events.names("classic").index("delivery")]
        np.testing.assert_array_equal(20 * served, games.served[0])
        self.assertTrue((served[:, 0] > served[:, 1]).all())
        features = biases.features(games, "classic", np.array([True]))
        self.assertEqual(features.shape, (1, 2 * (17 - 4 + 1)))

    def test_a_pair_that_is_dropped_does_not_scale_the_features(self):
        counts = np.array([2.0, 4, 400]).reshape(3, 1, 1, 1)
        games = cross_play.Games(None, None, counts)
        features = biases.features(games, "multi", np.array([True, True, False]))
        np.testing.assert_allclose(features[:2, 0], [0.5, 1], atol=1e-3)

    def test_a_best_response_starts_from_its_responder_and_meets_its_own_partner(self):
        values = registry.hparams("ppo_overcooked").values() | TINY_PPO
        options = {"steps": 2, "seed": 0, "device": "cpu"}
        pairs = BiasedPairs(SIMPLE, values, [{"score": 1}] * 2, **options)
        # The biased cooks can only face south and east.
        pairs._ppo.policy.network.layers.head.bias.data[[0, 2], 0, [state.SOUTH, state.EAST]] = 99
        pairs.advance()
        files = [(each["final"], each[RESPONDER]) for each in pairs.graduates().actors]
        cohort = BestResponses(SIMPLE, values, files, **options)
        start = decode_player("start", files[1][1], SIMPLE).actor.state_dict()
        torch.testing.assert_close(cohort._policy_state(1), dict(start))
        cohort.advance()
        lineage = decode_player("best", cohort.actors(1)[-1], SIMPLE).lineage
        self.assertEqual([digest(each) in lineage for each, _ in files], [False, True])
        env = cohort._ppo.collector.env
        env.reset(0)
        env.step(np.full((2, 2), state.WEST))
        facings = env._env.kitchens.state.cooks[..., state.FACING]
        self.assertEqual(facings.tolist(), [[3, 1], [1, 3], [3, 2], [2, 3]])


class EvalSetTest(RunTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.built = pathlib.Path(cls.enter_context(tempfile.TemporaryDirectory()))
        with mock.patch.object(cross_play, "HORIZON", 60):
            commands.build("simple", TINY_SET, data_dir=cls.built)

    def setUp(self):
        super().setUp()
        self.data_dir = shutil.copytree(self.built, self.scratch() / "data")
        (self.folder,) = self.data_dir.glob("overcooked/simple-*")
        self.manifest = self.folder / "eval_set.json"

    def score(self, *agents, layout="simple"):
        return commands.score(agents, layout, eval_set=self.folder)

    def set_best_scores(self, scores):
        content = json.loads(self.manifest.read_text())
        for partner, own in zip(content["partners"], scores, strict=True):
            partner["best_scores"] = own
        self.manifest.write_text(json.dumps(content))

    def test_each_score_is_divided_by_that_of_its_own_partner_and_seat(self):
        self.set_best_scores([[10, 20], [40, 50], [100, 100], [80, 200]])
        metrics = EvalSet(self.folder, SIMPLE).metrics([np.full((4, 2), 10.0)])
        self.assertAlmostEqual(metrics["br_prox"], (0.1 + 0.125 + 0.2 + 0.25) / 4)
        self.assertAlmostEqual(metrics["br_prox_mid"], (0.1 + 0.5) / 2)
        self.assertAlmostEqual(metrics["br_prox_final"], (0.125 + 0.2) / 2)

    def test_an_agent_of_the_partners_build_scores_as_any_other(self):
        found, moves = EvalSet(self.folder, SIMPLE), []
        for build in (found.players[0].build, None):
            agent = dataclasses.replace(found.players[0], lineage=frozenset(), build=build)
            with (
                mock.patch.object(cross_play, "HORIZON", 5),
                mock.patch.object(
                    Kitchens, "step", autospec=True, side_effect=Kitchens.step
                ) as spy,
            ):
                found.play(agent)
            moves.append([call.args[1] for call in spy.call_args_list])
        np.testing.assert_array_equal(*moves)

    def test_a_killed_build_keeps_its_cohorts_and_ends_the_same(self):
        self.quicken()
        self.enter_context(mock.patch("t2rl.problems.overcooked.env.kitchen_env.HORIZON", 400))
        folder = self.scratch() / "set"
        with mock.patch.object(BestResponses, "advance", side_effect=Killed):
            self.assertRaises(Killed, commands.build, "simple", TINY_SET, eval_set=folder)
        with self.assertRaisesRegex(UsageError, "no finished evaluation set"):
            commands.score(["random"], "simple", eval_set=folder)
        with self.assertRaisesRegex(UsageError, "holds a set with num_candidates=3"):
            commands.build("simple", TINY_SET.replace("=3", "=4"), eval_set=folder)
        with mock.patch.object(BiasedPairs, "advance", side_effect=AssertionError):
            commands.build("simple", TINY_SET, eval_set=folder)
        self.assertEqual((folder / "eval_set.json").read_text(), self.manifest.read_text())

    def test_a_run_finds_the_set_and_agrees_with_the_score_command(self):
        self.quicken()
        self.set_best_scores([[10, 10]] * 4)
        run, hparams = self.scratch(), TINY_PPO | {"eval_episodes": 1, "local_eval_frequency": 80}
        summary = t2rl.train(
            "overcooked_simple_sp", hparams, train_steps=80, output_dir=run, data_dir=self.data_dir
        )
        scored = self.score(run)
        self.assertIn(scored.pop("eval_set"), " ".join(summary["notes"]))
        self.assertContainsSubset(scored.items(), [*summary["eval"].items(), ("agents", 1)])
        self.assertEqual(summary["episodes"], {"score": [summary["eval"]["score"]]})
        self.assertEqual(summary["baselines"]["best_response"]["br_prox"], 1)
        self.assertContainsSubset(["score", "br_prox"], summary["baselines"]["random"])
        self.assertGreater(self.score("scripted")["br_prox"], summary["eval"]["br_prox"])

    @pytest.mark.slow
    def test_an_actor_of_the_originals_gets_a_report(self):
        path, folder = self.scratch() / "their_actor.pt", self.scratch() / "report"
        torch.save(OriginalActor((5, 4, 20), Architecture(recurrent_layers=1)).state_dict(), path)
        flags = [f"--predictions={path}", f"--report_dir={folder}", f"--data_dir={self.data_dir}"]
        eval_command.main(["t2rl-eval", "--problem=overcooked_simple_sp", *flags])
        self.assertIn("br_prox", json.loads((folder / "summary.json").read_text())["eval"])
        page = (folder / "report.html").read_text()
        for title in ("with biased partners", "skill level", "each partner does", "worst pairing"):
            self.assertIn(title, page)

    def test_an_agent_that_is_or_has_met_a_cook_of_the_set_is_refused(self):
        self.quicken()
        with self.assertRaisesRegex(UsageError, "not be zero-shot"):
            self.score(next(self.folder.glob("best_responses/*")))
        hparams = TINY_FCP | {"population": self.folder / "partners.yml", "train_steps": 80}
        hparams |= {"num_held_out_partners": 0, "num_validation_partners": 0}
        with self.assertRaisesRegex(UsageError, "not be zero-shot"):
            self.train(**hparams, eval_set=self.folder)
        run, _ = self.train(**hparams)
        with self.assertRaisesRegex(UsageError, "not be zero-shot"):
            self.score(shutil.copy(run / "actor.pt", self.scratch()))
        for source in (run, next(run.glob("checkpoints/*.pt"))):
            flags = {"warm_start_from": source, "output_dir": self.scratch(), "device": "cpu"}
            with self.assertRaisesRegex(UsageError, "not be zero-shot"):
                t2rl.train("overcooked_simple_sp", {"eval_set": self.folder}, **flags)
        others = run / "others.yml"
        others.write_text("nobody: {}")
        with self.assertRaisesRegex(UsageError, "not be zero-shot"):
            t2rl.evaluate(run, hparams={"population": others, "eval_set": self.folder})
        others.write_text("pupil: {model_path: {actor: actor.pt}}")
        with self.assertRaisesRegex(UsageError, "not be zero-shot"):
            self.train(**hparams | {"population": others}, eval_set=self.folder)

    def test_another_kitchen_a_changed_actor_and_a_bad_manifest_are_refused(self):
        with self.assertRaisesRegex(UsageError, "another kitchen"):
            self.score("random", layout="random1")
        with self.assertRaisesRegex(UsageError, "build --layout=random1 --rules=hsp`"):
            commands.score(["random"], "random1", rules="hsp")
        with self.assertRaisesRegex(UsageError, "holds other files"):
            commands.build("simple", eval_set=self.data_dir)
        for path in self.folder.glob("candidates/*_mid_w0_actor.pt"):
            shutil.copy(str(path).replace("_mid_w0", "_final_w1"), path)
        self.assertRaisesRegex(UsageError, "has changed", self.score, "random")
        self.set_best_scores([[1]] * 4)
        self.assertRaisesRegex(UsageError, "damaged", self.score, "random")
        self.manifest.write_text('{"format_version": 2}')
        self.assertRaisesRegex(UsageError, "later t2rl", self.score, "random")

    @pytest.mark.slow
    def test_a_users_kitchen_keeps_its_set_when_its_file_is_renamed(self):
        path = self.scratch() / "mine.layout"
        path.write_text('{"grid": "XPXXX\\nO1 2S\\nT   X\\nXDXXX"}')
        built = commands.build(path, f"{TINY_SET},partner_workers=1")
        path = path.rename(path.with_name("other.layout"))
        hparams = TINY_PPO | {"layout_file": path, "eval_episodes": 1, "train_steps": 80}
        _, summary = self.train("overcooked_custom_sp", **hparams, local_eval_frequency=80)
        self.assertIn(built.identity, " ".join(summary["notes"]))
