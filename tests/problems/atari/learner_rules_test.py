"""What a learner gets, on the native batch and on the random-skip one."""

import contextlib
import functools

import numpy as np
from absl.testing import parameterized

from t2rl.envs.batched import Step
from t2rl.errors import UsageError
from t2rl.problems.atari import register_game
from tests import support

BOTH_PATHS = ("NoFrameskip-v4", "-v4")
NOOP, RIGHT = np.array([[0]]), np.array([[2]])


def opened(game, mode, num_envs=1, training=True, **hparams):
    problem = register_game(game, mode)().configure(**hparams)
    return contextlib.closing(problem.make_batched_env(num_envs, training=training))


@functools.cache
def whole_game(game, mode, action, training=True):
    """Returns the steps, lives and frame numbers of one game, from its reset to the next."""
    with opened(game, mode, training=training, max_noops=0) as env:
        steps = [env.reset(0)]
        infos = [dict(env.games.infos)]
        while steps[-1].game_over is None or not steps[-1].game_over[0]:
            steps.append(env.step(np.array([[action]])))
            infos.append(dict(env.games.infos))
            assert len(steps) < 1000, "The game did not end."
    lives, frames = ([info[key][0] for info in infos] for key in ("lives", "episode_frame_number"))
    return steps, np.array(lives), np.array(frames)


def ends(steps: list[Step]):
    return [number for number, step in enumerate(steps) if step.terminated[0]]


@parameterized.parameters(*BOTH_PATHS)
class LivesTest(support.TestCase):
    """Breakout, with the bat held right. The ball is served only because FIRE is sent."""

    def test_each_life_ends_one_episode_and_the_game_goes_on(self, mode):
        steps, lives, frames = whole_game("breakout", mode, 2)
        self.assertEqual(lives[ends(steps)].tolist(), [4, 3, 2, 1, 5])
        self.assertEqual(np.flatnonzero(np.diff(frames) <= 0).tolist(), [len(steps) - 2])

    def test_evaluation_ends_only_with_the_game(self, mode):
        steps, _, _ = whole_game("breakout", mode, 2, training=False)
        self.assertEqual(ends(steps), [len(whole_game("breakout", mode, 2)[0]) - 1])

    def test_observations_overlap_except_at_a_real_reset(self, mode):
        steps, _, _ = whole_game("breakout", mode, 2)
        *stacks, next_game = (step.observations[0, 0] for step in steps)
        stacks = np.array([*stacks, steps[-1].final_observations[0, 0]])
        np.testing.assert_array_equal(stacks[1:, :-1], stacks[:-1, 1:])
        for first in (stacks[0], next_game):
            self.assertEqual(first.any(axis=(1, 2)).tolist(), [False, False, False, True])


@parameterized.parameters(*BOTH_PATHS)
class TrapsTest(support.TestCase):
    def test_scores_are_unclipped_and_go_on_over_lives(self, mode):
        steps, lives, _ = whole_game("ms_pacman", mode, 3)
        scores = np.array([step.scores[0] for step in steps[1:]])
        # A dot is worth 10.
        self.assertEqual(set(scores), {0, 10})
        self.assertEqual([step.rewards[0, 0] for step in steps[1:]], (scores / 10).tolist())
        self.assertEqual(lives[ends(steps)].tolist(), [2, 1, 3])

    def test_evaluation_rewards_are_unclipped(self, mode):
        with opened("ms_pacman", mode, training=False) as env:
            env.reset(0)
            rewards = {env.step(np.array([[3]])).rewards[0, 0] for _ in range(120)}
        self.assertEqual(rewards, {0, 10})

    def test_the_frame_limit_truncates(self, mode):
        with opened("pong", mode, max_game_frames=24) as env:
            steps = [env.reset(0)]
            while not steps[-1].truncated[0] and len(steps) < 20:
                steps.append(env.step(RIGHT))
        self.assertBetween(len(steps) - 1, 6, 6 if mode == "NoFrameskip-v4" else 12)
        self.assertEqual((ends(steps), steps[-1].game_over.tolist()), ([], [True]))
        np.testing.assert_array_equal(
            steps[-1].final_observations[0, 0, :-1], steps[-2].observations[0, 0, 1:]
        )

    def test_misuse_is_an_error_and_no_hang(self, mode):
        with opened("pong", mode) as env:
            with self.assertRaisesRegex(UsageError, "Call reset"):
                env.step(NOOP)
            env.reset(0)
            for wrong in ([[77]], [[6]], [[-1]], [[0.5]], [0]):
                with self.assertRaisesRegex(UsageError, "from 0 to 5|one for each game"):
                    env.step(wrong)
            self.assertFalse(env.step([[5]]).terminated[0])
        with self.assertRaisesRegex(UsageError, "closed"):
            env.step(NOOP)

    def test_a_seed_of_any_integer_type_decides_the_games(self, mode):
        with opened("pong", mode.replace("v4", "v0"), num_envs=2) as env:

            def play(seed):
                env.reset(seed)
                steps = [env.step(np.full((2, 1), 2 + number % 2)) for number in range(20)]
                return [
                    np.array([step.observations[i] for step in steps]).tobytes() for i in (0, 1)
                ]

            first, other, again = play(5), play(6), play(np.int64(5))
        self.assertTrue(first == again)
        self.assertLen({*first, *other}, 4)


class ResumingTest(support.TestCase):
    def test_the_native_batch_has_no_state(self):
        with opened("pong", "-v5") as env:
            env.reset(0)
            self.assertIsNone(env.state_dict())

    def test_random_skip_games_go_on_exactly_even_in_a_worker(self):
        with opened("breakout", "-v0") as env, opened("breakout", "-v0", emulator_workers=1) as new:
            env.reset(0)
            # To the first lost life of the second game, so that FIRE is due.
            endings = 0
            while endings < 6:
                endings += env.step(RIGHT).terminated[0]
            self.assertTrue(new.load_state_dict(env.state_dict()))
            for _ in range(50):
                np.testing.assert_equal(tuple(new.step(RIGHT)), tuple(env.step(RIGHT)))


class RecordingTest(support.TestCase):
    def test_a_film_is_the_whole_game_that_evaluation_sees_in_colour(self):
        problem = register_game("breakout")().configure(max_noops=0)
        seen = []

        def act(step):
            seen.append(step.observations[0, 0])
            return RIGHT

        film = np.array(list(problem.record_episode(act, seed=0)))
        steps, _, _ = whole_game("breakout", "NoFrameskip-v4", 2, training=False)
        self.assertEqual(film.shape, (len(steps), 210, 160, 3))
        evaluated = np.array([step.observations[0, 0] for step in steps[:-1]], dtype=int)
        self.assertLessEqual(np.abs(evaluated - seen).max(), 1)
        # The top row of bricks is red.
        self.assertEqual(film[0, 58, 80].tolist(), [200, 72, 72])
        self.assertLessEqual(
            np.abs(evaluated[30] - problem.prepare_observation(film[27:31])).max(), 1
        )
