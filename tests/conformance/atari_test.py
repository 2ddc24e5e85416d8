import csv

from t2rl import registry
from t2rl.problems.atari import ATARI_GAMES, T2TGymEnv, scores
from tests import support


class AtariConformanceTest(support.TestCase):
    def test_names_are_tensor2tensors_and_v5(self):
        names = self.reference("t2t_problem_names.txt").read_text().split()
        expected = [name for name in names if name.startswith("gym_")]
        self.assertLen(expected, 360)
        expected += [f"gym_{game}-v5_random" for game in ATARI_GAMES]
        self.assertCountEqual(
            [name for name in registry.list_problems() if name.startswith("gym_")], expected
        )
        for name in expected:
            problem = registry.problem(name)
            self.assertIsInstance(problem, T2TGymEnv)
            self.assertEqual(problem.name, name)
            self.assertEqual(registry.default_name(type(problem)), name)
            # This also finds the game that the id names.
            self.assertEqual(problem.agent_observation_space.shape, (4, 84, 84))

    def test_reference_scores(self):
        with self.reference("atari_human_random.csv").open() as file:
            expected = {
                row["game"]: (float(row["random"]), float(row["human"]))
                for row in csv.DictReader(file)
            }
        self.assertEqual(scores.REFERENCE_SCORES, expected)
