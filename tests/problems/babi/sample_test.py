import collections

from absl.testing import parameterized

from t2rl.problems.babi import sample, stories, tasks
from tests.problems.babi import solver


def generated(task, seed="test"):
    return stories.parse(sample.generate(task, 500, seed=seed), "sample")


class SampleTest(parameterized.TestCase):
    @parameterized.parameters(*tasks.NUMBERS)
    def test_the_rules_give_every_answer_and_no_one_answer_nearly_does(self, task):
        told = generated(task)
        self.assertEmpty(solver.mistakes(told))
        answers = collections.Counter(each.answer for story in told for each in story)
        self.assertBetween(answers.total(), 500, 511)
        self.assertLess(max(answers.values()) / answers.total(), 0.7)

    @parameterized.parameters(1, 2, 4, 5, 6, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20)
    def test_the_supporting_facts_are_few_and_come_before_the_question(self, task):
        for question in (each for story in generated(task) for each in story):
            self.assertBetween(len(question.support), 1, 3)
            self.assertLess(max(question.support), question.known)

    def test_the_seed_decides_the_stories(self):
        self.assertEqual(generated(3), generated(3))
        self.assertNotEqual(generated(3), generated(3, "other"))

    def test_the_solver_finds_a_wrong_answer(self):
        lines = ["1 Mary went to the garden.", "2 Where is Mary?\toffice\t1"]
        self.assertLen(solver.mistakes(stories.parse(lines, "story")), 1)
