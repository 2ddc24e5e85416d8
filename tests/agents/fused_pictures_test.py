from unittest import mock

import gymnasium
import numpy as np
import torch
from absl.testing import parameterized

from t2rl.agents.fused import pictures
from t2rl.models.nature_cnn import SHORTCUT, NatureCNN
from t2rl.models.normed import NormedCNN
from tests.agents.by_name import advance_to, agent_of


def _model(kind=NatureCNN, shape=(4, 84, 84)):
    torch.manual_seed(0)
    return kind(gymnasium.spaces.Box(0, 255, shape, np.uint8), None, None)


def _sprites(count, shape):
    """Returns pictures of a few coloured squares on a grey ground."""
    generator = np.random.default_rng(0)
    scenes = np.full((count, *shape), 87, np.uint8)
    for scene in scenes:
        for _ in range(3):
            corner = [generator.integers(side) for side in shape]
            scene[tuple(slice(at, at + 5) for at in corner)] = generator.integers(256)
    return torch.from_numpy(scenes)


def _features_and_gradients(call, model, scenes):
    features = call(scenes)
    loss = (features * torch.linspace(-1, 1, features.numel()).view_as(features)).sum()
    return [features, *torch.autograd.grad(loss, list(model.parameters()))]


class DistinctPatchesTest(parameterized.TestCase):
    @parameterized.parameters(
        (NatureCNN, (4, 84, 84), 24),
        (NatureCNN, (50, 67, 3), 5),
        (NatureCNN, (1, 36, 36), 300),
        (NormedCNN, (2, 44, 60), 7),
    )
    def test_features_and_gradients_are_the_convolutions(self, kind, shape, count):
        model, scenes = _model(kind, shape), _sprites(count, shape)
        expected = _features_and_gradients(model, model, scenes)
        with mock.patch.object(torch.nn.Conv2d, "forward", side_effect=AssertionError):
            found = _features_and_gradients(pictures.by_distinct_patches(model), model, scenes)
        for own, other in zip(found, expected, strict=True):
            torch.testing.assert_close(own, other, rtol=0, atol=1e-4 * other.abs().max().item())

    def test_equal_windows_and_no_others_get_one_number(self):
        grids = np.random.default_rng(0).integers(-2, 2, (40, 30), dtype=np.int32)
        starts, offsets = np.arange(25), np.array([0, 1, 2, 5])
        numbers, windows = pictures._numbered(grids, starts, offsets, 256)
        spelled_out = grids[:, starts[:, None] + offsets]
        np.testing.assert_array_equal(windows[numbers], spelled_out)
        self.assertLen(windows, len(np.unique(spelled_out.reshape(-1, 4), axis=0)))

    def test_noise_floats_and_hooks_go_through_the_convolutions(self):
        model, scenes, calls = _model(), _sprites(3, (4, 84, 84)), []
        for each in (torch.randint_like(scenes, 256), scenes / 255):
            self.assertTrue(torch.equal(pictures.by_distinct_patches(model)(each), model(each)))
        model.convolutions[1].register_forward_hook(lambda *_: calls.append(1))
        pictures.by_distinct_patches(model)(scenes)
        self.assertLen(calls, 1)

    @parameterized.parameters(
        ("ppo_pixels,rollout_steps=4", False),
        ("pqn_atari,rollout_steps=4", False),
        ("dqn_atari,learning_starts=4,replay_size=50,batch_size=4", False),
        ("ppo_pixels,rollout_steps=4,fused=false", True),
    )
    def test_agents_share_patches_in_training_only_and_unless_told_not_to(self, hparams, convolves):
        pong = "gym_pong_no_frameskip-v4_random"
        agent = agent_of(pong, f"{hparams},num_envs=2,train_steps=800")
        self.addCleanup(agent.close)
        first = next(agent.policy.parameters()).clone()
        with mock.patch.object(pictures, "_numbered", wraps=pictures._numbered) as numbered:
            advance_to(agent, 16)
        self.assertEqual(numbered.called, not convolves)
        self.assertFalse(torch.equal(first, next(agent.policy.parameters())))
        self.assertIsNone(SHORTCUT.get())
