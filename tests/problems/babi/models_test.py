import torch
from absl.testing import parameterized

from t2rl import registry
from t2rl.problems.babi import match_transformer, memory_network, policy, stories
from t2rl.problems.babi.story_model import Concatenated, Stories

LINES = ["1 Mary went to the garden.", "2 Where is Mary?\tgarden\t1", "3 John left."]
LINES += ["4 Mary went back to the big office.", "5 Where is Mary?\toffice\t4", "1 Who?\tJohn"]
QUESTIONS = [each for story in stories.parse(LINES, "test") for each in story]


def untrained(model):
    torch.manual_seed(0)
    problem = registry.problem("babi_qa_concat_task1_1k")
    return policy.StoryPolicy(
        problem, registry.model(model), policy.vocabularies_of(QUESTIONS)
    ).eval()


class ModelsTest(parameterized.TestCase):
    @parameterized.parameters("match_transformer", "memory_network", "transformer")
    def test_padding_changes_no_answer(self, model):
        reader = untrained(model)
        for question, together in zip(QUESTIONS, reader.read(QUESTIONS), strict=True):
            (alone,) = reader.read([question])
            self.assertAlmostEqual(alone.loss, together.loss, places=4)
            if model != "transformer":
                self.assertEqual(together.attention.shape[1], question.known)
                torch.testing.assert_close(alone.attention, together.attention)

    def test_neither_the_answer_nor_the_support_reaches_the_model(self):
        reader = untrained("match_transformer")
        hidden = [each._replace(answer="", support=()) for each in QUESTIONS]
        logits = [reader.predict(reader.encode(asked))[0] for asked in (QUESTIONS, hidden)]
        torch.testing.assert_close(*logits, rtol=0, atol=0)

    def test_unknown_words_still_match(self):
        reader = untrained("match_transformer")
        asked = [
            stories.Question(["Ann left.", "Bob left."], 2, f"Is {x}?") for x in ("Ann", "Bob")
        ]
        first, second = reader.predict(reader.encode(asked))[0]
        self.assertGreater((first - second).abs().max(), 1e-3)

    def test_stick_breaking_gives_the_nearest_key_the_first_share(self):
        latest_first = torch.ones(3, 3).tril()
        shares = match_transformer.stick_breaking(torch.zeros(1, 3), latest_first)
        torch.testing.assert_close(shares, torch.tensor([[0.125, 0.25, 0.5]]))

    def test_an_edge_pairs_the_roles_of_shared_words(self):
        identities = torch.tensor([[[1, 2], [2, 3]]])
        first_and_second = torch.eye(2).expand(1, 2, 2, 2)
        edges = match_transformer.match_edges(first_and_second, Stories(identities, identities, 4))
        self.assertEqual(
            edges[0].tolist(), [[[1, 0, 0, 1], [0, 0, 1, 0]], [[0, 1, 0, 0], [1, 0, 0, 1]]]
        )

    def test_position_weights_tilt_with_the_place_of_a_word(self):
        weights = memory_network.position_weights(torch.tensor([True, True, False]), 2)
        self.assertEqual(weights.tolist(), [[1.25, 0.75], [0.75, 1.25], [0, 0]])

    def test_a_text_model_gets_the_question_and_then_the_story(self):
        words = torch.tensor([[[0, 0], [5, 0], [7, 8]], [[3, 4], [5, 6], [9, 0]]])
        ids, _ = Concatenated(lambda inputs, previous: inputs[:, None])(Stories(words, words, 10))
        self.assertEqual(ids.tolist(), [[7, 8, 2, 5, 2, 0, 0, 0, 0], [9, 2, 3, 4, 2, 5, 6, 2, 0]])
