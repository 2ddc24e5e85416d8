import pickle

import numpy as np
from absl.testing import parameterized

from t2rl import registry
from t2rl.errors import UsageError
from t2rl.problems.atari import ATARI_GAMES, T2TGymEnv, register_game, scores
from tests import support


class NamesTest(support.TestCase):
    @parameterized.parameters(
        (("pong",), "gym_pong_no_frameskip-v4_random", "PongNoFrameskip-v4"),
        (("pong", "-v0"), "gym_pong-v0_random", "Pong-v0"),
        (("ms_pacman", "-v5"), "gym_ms_pacman-v5_random", "ALE/MsPacman-v5"),
        (
            ("up_n_down", "Deterministic-v4"),
            "gym_up_n_down_deterministic-v4_random",
            "UpNDownDeterministic-v4",
        ),
    )
    def test_register_game_gives_the_registered_class(self, arguments, name, env_id):
        problem_class = register_game(*arguments)
        self.assertIs(problem_class, registry.base_problem(name))
        self.assertEqual(problem_class.base_env_name, env_id)
        self.assertIs(pickle.loads(pickle.dumps(problem_class)), problem_class)

    @parameterized.parameters(
        (("Pong",), "not in ATARI_GAMES. Did you mean pong"),
        (("adventure",), "Game adventure not in ATARI_GAMES"),
        (("pong", "-v3"), "Unknown ATARI game mode: -v3"),
    )
    def test_register_game_refuses(self, arguments, message):
        with self.assertRaisesRegex(ValueError, message):
            register_game(*arguments)

    def test_a_subclass_trains_on_an_unlisted_game(self):
        class Adventure(T2TGymEnv):
            base_env_name = "AdventureNoFrameskip-v4"

        env = Adventure().make_batched_env(1, training=True)
        self.addCleanup(env.close)
        self.assertEqual(env.action_space.n, 18)
        self.assertEqual(env.reset(0).observations.shape, (1, 1, 4, 84, 84))

    def test_training_on_another_kind_of_id_names_the_cure(self):
        with self.assertRaisesRegex(UsageError, "--problem=gym:CartPole-v1"):
            T2TGymEnv("CartPole-v1").make_batched_env(1, training=True)


class ScoresTest(support.TestCase):
    def test_human_normalized_score_is_of_the_mean(self):
        # Random play scores -20.7 and the human 14.6.
        metrics = register_game("pong")().return_metrics(np.array([-20.7, 14.6]))
        self.assertAlmostEqual(metrics["human_normalized_score"], 0.5)

    def test_five_games_have_no_reference(self):
        self.assertEqual(
            [game for game in ATARI_GAMES if scores.human_normalized_score(game, 1.0) is None],
            ["air_raid", "carnival", "elevator_action", "journey_escape", "pooyan"],
        )
