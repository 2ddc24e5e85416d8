import math

import numpy as np
import torch
from absl.testing import absltest
from gymnasium import spaces

from t2rl.errors import IncompatibleError
from t2rl.models.multi_input import MultiInput
from t2rl.policies.distributions import distribution_for
from t2rl.policies.normalization import RunningMoments, inputs_for

T = torch.tensor


class DistributionsTest(absltest.TestCase):
    def test_masked_choices_have_their_renormalised_odds(self):
        choice = distribution_for(spaces.Discrete(3), 1, 0.0)
        outputs, masks = T([[1.0, 100.0, 3.0]]).log(), T([[True, False, True]])
        self.assertAlmostEqual(choice.log_probs(outputs, masks, T([2])).exp().item(), 0.75, 6)
        entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
        self.assertAlmostEqual(choice.entropy(outputs, masks).item(), entropy, 6)
        draws = choice.sample(outputs.expand(20_000, 3), masks, np.random.default_rng(0))
        np.testing.assert_allclose(draws.bincount() / 20_000, [0.25, 0, 0.75], atol=0.01)

    def test_independent_choices_multiply(self):
        choices = distribution_for(spaces.MultiDiscrete([2, 5]), 1, 0.0)
        outputs = torch.zeros(1, choices.num_outputs)
        self.assertAlmostEqual(choices.log_probs(outputs, None, T([[1, 4]])).exp().item(), 0.1, 6)
        self.assertAlmostEqual(choices.entropy(outputs, None).item(), math.log(10), 6)

    def test_each_of_several_choices_has_its_own_mask(self):
        choices = distribution_for(spaces.MultiDiscrete([2, 3]), 1, 0.0)
        outputs, masks = torch.zeros(1, choices.num_outputs), T([[0, 1, 1, 0, 1]]).bool()
        self.assertAlmostEqual(choices.entropy(outputs, masks).item(), math.log(2), 6)
        draws = choices.sample(outputs.expand(100, -1), masks, np.random.default_rng(0))
        self.assertEqual(draws.unique(dim=0).tolist(), [[1, 0], [1, 2]])

    def test_gaussian_agrees_with_torchs(self):
        gaussian = distribution_for(spaces.Box(-1, 1, (2,)), 1, -0.5)
        means, actions = T([[[0.3, -1.0]]]), T([[[1.0, 0.5]]])
        normal = torch.distributions.Normal(means, math.exp(-0.5))
        torch.testing.assert_close(
            gaussian.log_probs(means, None, actions), normal.log_prob(actions).sum(-1)
        )
        torch.testing.assert_close(gaussian.entropy(means, None), normal.entropy().sum(-1))

    def test_continuous_actions_are_stretched_only_between_two_bounds(self):
        space = spaces.Box(np.float32([10, 10, 0]), np.float32([20, 20, np.inf]))
        actions = distribution_for(space, 1, 0.0).to_env(T([[0.5, -3.0, 7.0]]))
        self.assertEqual(actions.tolist(), [[17.5, 10, 7]])

    def test_float64_actions_stay_within_bounds_that_float32_cannot_hold(self):
        space = spaces.Box(-0.1, 0.3, (2,), np.float64)
        self.assertEqual(
            distribution_for(space, 1, 0.0).to_env(T([-9.0, 9.0])).tolist(), [-0.1, 0.3]
        )

    def test_bounds_go_with_the_weights(self):
        trained, wider, narrower = (
            distribution_for(spaces.Box(0, high, (1,)), 1, 0.0) for high in (100, 200, 60)
        )
        outputs = T([[-0.5], [2.0]])
        for each in (wider, narrower):
            each.load_state_dict(trained.state_dict())
        self.assertEqual(wider.to_env(outputs).tolist(), [[25], [100]])
        self.assertEqual(narrower.to_env(outputs).tolist(), [[25], [60]])
        wider.adopt_env_limits()
        self.assertEqual(wider.to_env(outputs).tolist(), [[25], [150]])

    def test_only_a_mean_beyond_two_bounds_overshoots(self):
        space = spaces.Box(np.float32([10, 10, 10, 0]), np.float32([20, 20, 20, np.inf]))
        overshoot = distribution_for(space, 1, 0.0).overshoot(T([[0.5, -3.0, 2.0, 7.0]]))
        self.assertEqual(overshoot.tolist(), [[0, 4, 1, 0]])

    def test_other_spaces_are_refused(self):
        with self.assertRaisesRegex(IncompatibleError, "ActionWrapper"):
            distribution_for(spaces.Box(0, 3, (2,), int), 1, 0.0)


class NormalizationTest(absltest.TestCase):
    def test_moments_of_pieces_are_those_of_the_whole(self):
        samples = torch.randn(100, 3, generator=torch.Generator().manual_seed(0)) * 5 + 7
        moments = RunningMoments((3,))
        for piece in samples.split([1, 60, 39]):
            moments.update(piece)
        torch.testing.assert_close(moments.mean, samples.mean(0))
        torch.testing.assert_close(moments.variance, samples.var(0, correction=0))

    def test_inputs_of_each_kind_of_space(self):
        def prepared(space, observations):
            inputs = inputs_for(space, None, normalize=True)
            inputs.observe(observations)
            return inputs(observations).tolist()

        self.assertEqual(prepared(spaces.Discrete(3, start=1), T([2])), [[0, 1, 0]])
        self.assertEqual(prepared(spaces.Box(0, 255, (2,), np.uint8), T([[0, 255]])), [[0, 1]])
        self.assertEqual(prepared(spaces.Box(0, 9, ()), T([2.0, 6.0])), [[-1], [1]])
        self.assertEqual(prepared(spaces.Box(0, 1, (1,), bool), T([[False], [True]])), [[-1], [1]])

    def test_absent_agents_leave_the_moments_alone(self):
        moments = RunningMoments((1,))
        moments.update(T([[[1.0], [99.0]], [[3.0], [99.0]]]), T([[True, False], [True, False]]))
        self.assertEqual(
            [x.item() for x in (moments.count, moments.mean, moments.variance)], [2, 2, 1]
        )

    def test_a_tree_is_joined_in_a_row_unless_the_model_takes_trees(self):
        pixels = spaces.Box(0, 255, (1, 1), np.uint8)
        space = spaces.Dict(door=spaces.Discrete(2), view=spaces.Tuple([pixels]))
        seen = {"view": (T([[[255]]], dtype=torch.uint8),), "door": T([0])}
        self.assertEqual(inputs_for(space, None, normalize=True)(seen).tolist(), [[1, 0, 1]])
        torch.testing.assert_close(
            inputs_for(space, MultiInput, normalize=True)(seen), seen | {"door": T([[1.0, 0.0]])}
        )
