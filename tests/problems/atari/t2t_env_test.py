import gym
import gymnasium
import numpy as np
from absl.testing import parameterized

from t2rl import registry
from t2rl.errors import UsageError
from t2rl.problems.atari import T2TGymEnv
from tests import support

COUNTER = "AtariTestCounter-v0"


class Counter(gymnasium.Env):
    """Red is the number of steps taken, green the last action, and blue a fixed pattern."""

    action_space = gymnasium.spaces.Discrete(4)
    observation_space = gymnasium.spaces.Box(0, 255, (2, 6, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.picture(0), {}

    def step(self, action):
        self.steps += 1
        return self.picture(action), [-5.0, 0.4, 0.6, 5.0][action], False, False, {}

    def picture(self, action):
        picture = np.full((2, 6, 3), [self.steps % 256, action, 0], np.uint8)
        picture[..., 2] = [[0, 10, 20, 30, 255, 255], [1, 10, 20, 30, 255, 255]]
        return picture


gymnasium.register(COUNTER, Counter, max_episode_steps=10)


class T2TEnvCase(support.TestCase):
    def batch(self, env_id=COUNTER, **arguments):
        env = T2TGymEnv(env_id, **arguments)
        self.addCleanup(env.close)
        env.start_new_epoch(0)
        return env


class PlayingTest(T2TEnvCase):
    def test_pong_by_name(self):
        env = registry.problem("gym_pong_deterministic-v4_random", batch_size=2)
        self.addCleanup(env.close)
        env.start_new_epoch(0)
        self.assertEqual(env.reset().shape, (2, 105, 80, 3))
        observations, rewards, dones = env.step([2, 3])
        self.assertIn(observations[0], env.observation_space)
        # The middle of the court, which is orange-brown.
        self.assertEqual(observations[0, 30, 40].tolist(), [144, 72, 17])
        self.assertEqual((rewards.tolist(), dones.tolist()), ([0, 0], [False, False]))
        self.assertEqual((env.frame_height, env.frame_width, env.num_channels), (105, 80, 3))
        self.assertEqual((env.num_actions, env.num_rewards), (6, 3))

    def test_rewards_are_clipped_and_rounded(self):
        env = self.batch(batch_size=4)
        env.reset()
        self.assertEqual(env.step([0, 1, 2, 3])[1].tolist(), [-1, 0, 1, 1])

    def test_only_the_named_environments_reset(self):
        env = self.batch(batch_size=3)
        env.reset()
        env.step([0, 0, 0])
        self.assertEqual(env.reset([1]).shape, (1, 1, 3, 3))
        self.assertEqual(env.reset([]).shape, (0, 1, 3, 3))
        self.assertEqual(env.step([0, 0, 0])[0][:, 0, 0, 0].tolist(), [2, 1, 2])

    @parameterized.parameters((-1, 10), (3, 3), (12, 12), (None, 20))
    def test_step_limit_and_no_reset_at_it(self, limit, first_done):
        env = self.batch(rl_env_max_episode_steps=limit)
        env.reset()
        steps = [env.step([0]) for _ in range(19)]
        self.assertEqual([step[2][0] for step in steps], [n >= first_done for n in range(1, 20)])
        self.assertEqual(steps[-1][0][0, 0, 0, 0], 19)

    @parameterized.parameters(
        ({}, [[5, 25, 255]]),
        ({"resize_height_factor": 1, "resize_width_factor": 3}, [[10, 180], [10, 180]]),
        ({"resize_width_factor": 4}, [[95]]),
        ({"grayscale": True}, [[1, 3, 29]]),
        ({"should_derive_observation_space": False}, Counter.observation_space.shape),
    )
    def test_resizing(self, arguments, expected):
        env = self.batch(**arguments)
        (picture,) = env.reset()
        self.assertIn(picture, env.observation_space)
        found = picture.shape if isinstance(expected, tuple) else picture[..., -1].tolist()
        self.assertEqual(found, expected)

    def test_noops_run_from_one_to_the_most_and_follow_the_seed(self):
        def noops(seed):
            env = self.batch(batch_size=40, max_num_noops=3).configure(seed=seed)
            return env.reset()[:, 0, 0, 0].tolist()

        self.assertEqual(set(noops(0)), {1, 2, 3})
        self.assertEqual(noops(0), noops(0))
        self.assertNotEqual(noops(0), noops(1))

    def test_maxskip_takes_four_steps(self):
        env = self.batch(maxskip_envs=True)
        env.reset()
        observations, rewards, _ = env.step([1])
        self.assertEqual((observations[0, 0, 0, 0], rewards[0]), (4, 1))

    def test_sticky_actions_keep_one_in_four(self):
        env = self.batch(sticky_actions=True, store_rollouts=False)
        env.reset()
        taken = [0]
        for _ in range(600):
            taken.append(int(env.step([1 - taken[-1]])[0][0, 0, 0, 1]))
        self.assertAlmostEqual(np.mean(np.diff(taken) == 0), 0.25, delta=0.05)

    def test_new_like_of_a_subclass_with_fixed_arguments(self):
        class GreyCounter(T2TGymEnv):
            base_env_name = COUNTER

            def __init__(self):
                super().__init__(grayscale=True, store_rollouts=False)

        env = GreyCounter()
        self.assertEqual(env.reset().shape, (1, 1, 3, 1))
        twin = env.new_like(batch_size=2, resize_width_factor=1)
        self.assertIsInstance(twin, GreyCounter)
        self.assertEqual(twin.reset().shape, (2, 1, 6, 1))
        self.assertEqual(env.step([0])[0].shape, (1, 1, 3, 1))

    def test_an_id_of_old_gym_with_a_four_value_step(self):
        class Old(gym.Env):
            action_space = gym.spaces.Discrete(1)
            observation_space = gym.spaces.Box(0, 255, (2, 6, 3), np.int64)

            def reset(self):
                return np.full((2, 6, 3), 7)

            def step(self, action):
                return np.full((2, 6, 3), 8), 5, False, {}

        gym.envs.register("AtariTestOld-v0", Old, max_episode_steps=2)
        env = self.batch("AtariTestOld-v0")
        self.assertEqual(env.reset().tolist(), [[[[7] * 3] * 3]])
        self.assertEqual([env.step([0])[2][0] for _ in range(2)], [False, True])

    @parameterized.parameters(
        (lambda env: T2TGymEnv(), "names no environment"),
        (lambda env: T2TGymEnv(COUNTER, batch_size=0), "batch_size=0"),
        (lambda env: T2TGymEnv(COUNTER, rl_env_max_episode_steps=0), "episode_steps=0"),
        (lambda env: T2TGymEnv(COUNTER, resize_height_factor=3).frame_height, "Nothing is left"),
        (lambda env: T2TGymEnv("Pongg-v4").action_space, "Pongg"),
        (lambda env: T2TGymEnv("CartPole-v1").action_space, "should_derive_observation_space"),
        (lambda env: T2TGymEnv(COUNTER).reset(), "start_new_epoch"),
        (lambda env: env.start_new_epoch("1"), "whole number"),
        (lambda env: env.start_new_epoch(0), "already started"),
        (lambda env: env.step([0, 0]), "Call reset"),
        (lambda env: env.reset([2]), "from 0 to 1"),
        (lambda env: env.reset([True, False]), "flatnonzero"),
        (lambda env: (env.reset(), env.step([0, -1])), "from 0 to 3"),
        (lambda env: (env.reset(), env.step([0])), "one for each"),
        (lambda env: env.current_epoch_rollouts("train"), "generate_data"),
    )
    def test_mistakes(self, mistake, message):
        with self.assertRaisesRegex(UsageError, message):
            mistake(self.batch(batch_size=2))


class RolloutsTest(T2TEnvCase):
    def played(self, *lengths):
        env = self.batch()
        env.reset()
        for frames in lengths:
            for number in range(frames - 1):
                env.step([number % 4])
            env.reset()
        return env

    def test_a_frame_holds_the_reward_before_it_and_the_action_after(self):
        env = self.batch(rl_env_max_episode_steps=2)
        seen = [env.reset(), env.step([3])[0], env.step([1])[0]]
        self.assertEmpty(env.current_epoch_rollouts())
        env.reset()
        (rollout,) = env.current_epoch_rollouts()
        self.assertEqual(
            [frame[1:] for frame in rollout],
            [(0, 0.0, False, 3), (1, 5.0, False, 1), (0, 0.4, True, 0)],
        )
        for frame, (picture,) in zip(rollout, seen, strict=True):
            np.testing.assert_array_equal(frame.observation.decode(), picture)
            np.testing.assert_array_equal(frame.observation, picture)

    def test_a_new_epoch_is_empty(self):
        env = self.played(2, 5)
        self.assertLen(env.current_epoch_rollouts(minimal_rollout_frames=3), 1)
        env.start_new_epoch(1)
        env.reset()
        self.assertEmpty(env.current_epoch_rollouts())

    def test_saving_splits_ten_to_one_and_loads_back(self):
        env, folder = self.played(9, 12, 1), self.scratch()
        env.generate_data(folder)
        loaded = env.new_like()
        loaded.start_new_epoch(0, folder)
        for split, lengths in (("train", [9, 11]), ("eval", [1, 1]), (None, [9, 11, 1, 1])):
            self.assertEqual(list(map(len, loaded.current_epoch_rollouts(split))), lengths)
            self.assertEqual(
                loaded.current_epoch_rollouts(split), env.current_epoch_rollouts(split)
            )
        with self.assertRaisesRegex(UsageError, "is saved"):
            loaded.reset()

    def test_generate_data_plays_nothing(self):
        folder = self.scratch()
        T2TGymEnv(COUNTER).generate_data(folder)
        self.assertEmpty(list(folder.iterdir()))

    def test_an_unfitting_or_damaged_file_is_refused(self):
        env, folder = self.played(3), self.scratch()
        env.generate_data(folder)
        with self.assertRaisesRegex(UsageError, r"\(1, 3, 3\) uint8, not \(1, 3, 1\)"):
            env.new_like(grayscale=True).start_new_epoch(0, folder)
        (path,) = folder.iterdir()
        path.write_bytes(path.read_bytes()[:-100])
        with self.assertRaisesRegex(UsageError, "Cannot load rollouts"):
            env.new_like().start_new_epoch(0, folder)
