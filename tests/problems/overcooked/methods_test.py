import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from absl.testing import parameterized

from t2rl import registry
from t2rl.agents.fused.update import FusedUpdate
from t2rl.agents.ppo import PPO
from t2rl.errors import UsageError
from t2rl.problems.overcooked.env.kitchen_env import KitchenEnv
from t2rl.problems.overcooked.kitchen import state
from t2rl.problems.overcooked.partners.actor_files import decode_player
from t2rl.problems.overcooked.partners.players import NOBODY, RANDOM, SCRIPTED
from t2rl.problems.overcooked.partners.population import read_population
from t2rl.problems.overcooked.training.fcp import FCP
from t2rl.problems.overcooked.training.matchmaker import Matchmaker, rank_chances
from t2rl.problems.overcooked.training.methods import cole, e3t, hsp, mep, trajedi
from t2rl.problems.overcooked.training.partnered_env import PartneredEnv
from tests import support
from tests.agents.by_name import plan_of
from tests.parallel import ray_test
from tests.problems.overcooked.training_test import SIMPLE, TINY_FCP, TINY_PPO, Killed, RunTestCase

_TINY = TINY_FCP | {"num_envs": 6, "partner_steps": 160, "local_eval_frequency": 10**6}
TINY = {
    "mep": _TINY | {"train_steps": 3 * 160 + 1200},
    "trajedi": _TINY | {"train_steps": 3 * 160 + 480},
    "hsp": _TINY
    | {"train_steps": 6 * 160 + 480, "num_biased_partners": 2, "num_spare_candidates": 1},
    "cole": _TINY
    | {"train_steps": 160 + 1680, "num_partners": 0, "pool_capacity": 2, "snapshot_rounds": 1},
    "e3t": _TINY | {"train_steps": 160 + 1200, "num_partners": 0},
}


def cohort_of(kind, **options):
    values = registry.hparams("ppo_overcooked").values() | TINY_PPO
    return kind(SIMPLE, values, runs=3, steps=800, seed=0, device="cpu", **options)


def problem_and_learner(method, hparams=""):
    plan = plan_of(f"overcooked_simple_{method}", f"{method},hidden_sizes=[4]{hparams}")
    problem = plan.make_problem(None)
    return problem, PPO.make_policy(problem, plan.model)


class MEPTest(support.TestCase):
    def test_an_action_earns_its_surprise_to_the_mean_of_the_members(self):
        cohort = cohort_of(mep.EntropyCohort, weight=0.5)
        cohort._ppo.policy.network.layers.head.weight.data *= 100
        rollout = cohort._ppo.collector.rollout(3)
        files = [cohort._encoded(cohort._policy_state(run)) for run in range(3)]
        members = [decode_player("member", each, SIMPLE).actor for each in files]
        logits = torch.stack([each(rollout.inputs.flatten(0, 1))[..., :6] for each in members])
        allowed = rollout.action_masks.flatten(0, 1)
        chances = logits.masked_fill(~allowed, -torch.inf).softmax(-1).mean(0)
        taken = chances.gather(-1, rollout.actions.flatten(0, 1)[..., None]).reshape(3, 4, 3)
        bonus = cohort.review(rollout).rewards - rollout.rewards
        torch.testing.assert_close(bonus, -0.5 * taken.log())
        self.assertIsInstance(cohort._ppo._update, FusedUpdate)

    def test_the_highest_score_has_rank_1_and_ties_leave_no_gap(self):
        chances = rank_chances(np.array([9.0, 1, 9, 5]), 2)
        np.testing.assert_allclose(chances, np.array([1, 9, 1, 4]) / 15)

    def test_the_pair_with_the_lowest_running_score_is_drawn_most(self):
        matchmaker = mep.HardestFirst([RANDOM, SCRIPTED], mep.PriorityHParams())
        seating, generator = np.array([[0, -1], [0, -1], [-1, 1]]), np.random.default_rng(0)
        matchmaker.review(seating, np.array([80.0, 120, 20]), generator)
        matchmaker.review(seating[:1], np.array([0.0]), generator)
        np.testing.assert_allclose(matchmaker.state_dict()["scores"][[0, 3]], [95, 20])
        seats, partners = matchmaker.draw(generator, 8000)
        # The two unplayed pairs take the mean, and share rank 2.
        np.testing.assert_allclose(np.bincount(2 * partners + seats) / 1000, [1, 2, 2, 3], atol=0.1)


class TrajeDiTest(support.TestCase):
    def test_the_loss_has_a_window_over_time_within_an_episode(self):
        own, other = -torch.rand(2, 5, 1, 2, generator=torch.Generator().manual_seed(0))
        own.requires_grad_()
        terms = []
        for episode in (range(3), range(3, 5)):
            own_sum, other_sum = (sum(x[u] for u in episode) for x in (own, other))
            for t in episode:
                near, far = (
                    sum(0.5 ** (abs(t - u) + 1) * x[u] for u in episode) for x in (own, other)
                )
                terms.append(
                    (other_sum - own_sum + near).exp().detach() * near
                    + (far.exp() - near / 2).detach() * own_sum
                )
        expected = torch.stack(terms).mean()
        loss = trajedi.diversity_loss(own, other, torch.tensor([0, 0, 0, 1, 0], dtype=bool), 0.5)
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(*(torch.autograd.grad(x, own)[0] for x in (loss, expected)))

    def test_the_fused_update_goes_on_as_autograd_does_after_a_diversity_step(self):
        heads = []
        for fused, weight in ((True, 1.0), (False, 1.0), (True, 0.0)):
            values = registry.hparams("ppo_overcooked").values() | TINY_PPO | {"fused": fused}
            hparams = trajedi.TrajeDiHParams(diversity_weight=weight)
            cohort = trajedi.DiverseCohort(
                SIMPLE, values, runs=2, steps=800, seed=0, device="cpu", hparams=hparams
            )
            for _ in range(2):
                cohort.advance()
            heads.append(cohort._ppo.policy.network.layers.head.weight)
        torch.testing.assert_close(heads[0], heads[1], atol=1e-4, rtol=0)
        self.assertGreater((heads[0] - heads[2]).abs().max(), 1e-3)


class HSPTest(support.TestCase):
    def test_each_pick_is_furthest_from_the_earlier_ones_and_the_unable_come_last(self):
        features = np.array([[0.0], [1], [4], [10], [99]])
        orders = {
            tuple(hsp.most_distant(features, features[:, 0] < 99, 5, seed)) for seed in range(20)
        }
        self.assertEqual({each[:2] for each in orders}, {(0, 3), (1, 3), (2, 3), (3, 0)})
        self.assertEqual({each[-1] for each in orders}, {4})
        self.assertIn((2, 3, 0, 1, 4), orders)


class COLETest(support.TestCase):
    def test_a_snapshot_joins_by_merit_or_on_the_third_try_and_inherits_the_payoffs(self):
        problem, learner = problem_and_learner("cole", ",pool_capacity=3,snapshot_rounds=1")
        pool, generator = cole.GrowingPool(problem, learner), np.random.default_rng(0)
        seating = np.array([[-1, -1], [0, -1], [-1, 0]])
        pool.review(seating, np.array([100.0, 30, 50]), generator)
        self.assertEqual(pool.payoffs[:2, :2].tolist(), [[0, 20], [20, 100]])
        head = pool.players[1].actor.network.layers.head.weight
        torch.testing.assert_close(head, learner.network.layers.head.weight)
        # The untrained member does worse with the pool, so it has rank 2.
        share = (pool.draw(generator, 5000)[1] == 0).mean()
        self.assertAlmostEqual(share, 2**1.5 / (1 + 2**1.5), delta=0.02)
        sizes = []
        for _ in range(3):
            pool.review(np.array([[-1, -1], [0, -1], [-1, 1]]), np.array([7.0, 0, 0]), generator)
            sizes.append(len(pool.players))
        self.assertEqual(sizes, [2, 2, 3])
        self.assertEqual(pool.payoffs[2].tolist(), [2.5, 12.5, 7])
        pool.review(seating, np.array([500.0, 900, 900]), generator)
        self.assertLen(pool.players, 3)
        self.assertIn(500, pool.payoffs.diagonal())

    def test_the_self_play_kitchens_are_twins_beside_the_partnered_ones(self):
        matchmaker = Matchmaker([RANDOM])
        matchmaker.self_play_fraction = 0.5
        inner = KitchenEnv(SIMPLE, 9)
        env = PartneredEnv(inner, matchmaker)
        env.reset(0)
        self.assertEqual((env.crew.seating == NOBODY).sum(1).tolist(), [2] * 4 + [1] * 5)
        env.step(np.array([state.EAST, state.WEST] * 4 + [state.EAST])[:, None])
        facings = inner.kitchens.state.cooks[..., state.FACING]
        self.assertEqual(facings[:4].tolist(), [[state.EAST, state.WEST]] * 4)


class E3TTest(support.TestCase):
    def test_the_partner_moves_a_tenth_of_the_way_and_slips_past_the_mask(self):
        problem, learner = problem_and_learner("e3t")
        follower = e3t.Follower(problem, learner)
        learner.network.layers.head.bias.data[state.STAY] = 1000
        follower.review(None, None, None)
        self.assertEqual(follower.players[0].actor.network.layers.head.bias[state.STAY], 100)
        env = PartneredEnv(KitchenEnv(SIMPLE, 2000), follower)
        env.reset(0)
        shares = np.bincount(env._actions[env.crew.seating == 0]) / 2000
        np.testing.assert_allclose(shares, 0.25 / 6 + 0.75 * np.eye(6)[state.STAY], atol=0.025)


class RunsTest(RunTestCase):
    def killed_run_ends_the_same(self, method):
        problem, hparams = f"overcooked_simple_{method}", TINY[method]
        straight, expected = self.train(problem, **hparams)
        folder, advance, summary, kills = self.scratch(), FCP.advance, None, 0

        def die_in_the_third_turn(agent):
            if next(vars(agent).setdefault("turns", iter(range(3)))) == 2:
                raise Killed
            return advance(agent)

        with mock.patch.object(FCP, "advance", die_in_the_third_turn):
            while not summary:
                try:
                    _, summary = self.train(problem, folder, **hparams)
                except Killed:
                    kills += 1
        self.assertGreater(kills, 1)
        self.assertEqual(summary["eval"], expected["eval"])
        self.assertEqual(support.untimed_metrics(folder), support.untimed_metrics(straight))
        for path in straight.rglob("*actor.pt"):
            self.assertEqual((folder / path.relative_to(straight)).read_bytes(), path.read_bytes())

    @pytest.mark.slow
    def test_every_method_resumes_exactly(self):
        self.quicken()
        for method in TINY:
            with self.subTest(method):
                self.killed_run_ends_the_same(method)

    def test_hsp_keeps_biased_cooks_beside_checkpoints_of_mep(self):
        self.quicken()
        folder, summary = self.train("overcooked_simple_hsp", **TINY["hsp"])
        population = read_population(folder / "pool/simple/hsp/s2/train-s8-hsp-1.yml")
        self.assertEmpty(population.missing())
        biased = [each.name for each in population.partners if each.is_biased]
        self.assertEqual(biased, ["hsp1_final", "hsp2_final"])
        self.assertEqual(summary["step"], TINY["hsp"]["train_steps"])
        self.assertLen(summary["episodes"]["score"], summary["eval"]["episodes"])
        self.assertNotIn("br_prox", summary["eval"])
        self.assertRegex(" ".join(summary["notes"]), "zero_shot build --layout=simple`")

    @pytest.mark.slow
    def test_workers_train_the_same_partners(self):
        self.skip_pictures()
        folders = [
            self.train("overcooked_simple_trajedi", **TINY["trajedi"], partner_workers=count)[0]
            for count in (None, 1)
        ]
        here, there = (next(x.rglob("trajedi2_final_actor.pt")).read_bytes() for x in folders)
        self.assertEqual(here, there)

    @parameterized.parameters(
        ("overcooked_simple_sp", "e3t", {}, "overcooked_simple_e3t"),
        ("overcooked_simple_cole", None, {"num_partners": 4}, "makes its own partners"),
        ("overcooked_simple_mep", None, {"num_partners": 0}, "Raise num_partners"),
        ("overcooked_simple_mep", None, {"num_biased_partners": 2}, "HSP has"),
    )
    def test_a_mistake_is_named_and_leaves_nothing(self, problem, hparams_set, hparams, message):
        folder = self.scratch() / "run"
        with self.assertRaisesRegex(UsageError, message):
            self.train(problem, folder, hparams_set, **hparams)
        self.assertFalse(folder.exists())


class RayTest(RunTestCase):
    start_cluster, stop = ray_test.RayTest.start_cluster, ray_test.RayTest.stop

    @pytest.mark.slow
    def test_a_cluster_trains_the_same_biased_cooks_and_population(self):
        self.skip_pictures()
        hparams = TINY["hsp"] | {"num_held_out_partners": 0, "num_validation_partners": 0}
        here, _ = self.train("overcooked_simple_hsp", **hparams)
        (address, environment), there = self.start_cluster(), self.scratch()
        hparams |= {"ray_address": address, "partner_workers": 1}
        program = f"import t2rl; t2rl.train('overcooked_simple_hsp', {hparams}, output_dir='.')"
        subprocess.run([sys.executable, "-c", program], cwd=there, env=environment, check=True)
        paths = list(here.rglob("*_actor.pt"))
        self.assertLen(paths, 2 + 2 * 3)
        for path in paths:
            self.assertTrue((there / path.relative_to(here)).read_bytes() == path.read_bytes())
