"""Text problems as a user would write them."""

import pathlib
import random

from t2rl.data_generators import problem, text_problems
from t2rl.utils import registry

WORDS = ["red", "green", "blue", "grün"]


@registry.register_problem
class ToyShout(text_problems.Text2TextProblem):
    is_generate_per_split = False
    approx_vocab_size = 300

    @property
    def dataset_splits(self):
        return [
            {"split": problem.DatasetSplit.TRAIN, "shards": 9},
            {"split": problem.DatasetSplit.EVAL, "shards": 1},
        ]

    def generate_samples(self, data_dir, tmp_dir, dataset_split):
        for _ in range(200):
            text = " ".join(random.choices(WORDS, k=random.randint(1, 2)))
            yield {"inputs": text, "targets": text.upper()}


@registry.register_problem
class ToyNumbers(ToyShout):
    vocab_type = text_problems.VocabType.CHARACTER

    def generate_samples(self, data_dir, tmp_dir, dataset_split):
        return ({"inputs": str(number), "targets": f"#{number}"} for number in range(100))


@registry.register_problem
class ToyAlphabet(ToyNumbers):
    has_inputs = False

    def generate_samples(self, data_dir, tmp_dir, dataset_split):
        return [{"targets": text} for text in ("abcdef", "uvwxyz", "uvwxyz")] * 20


@registry.register_problem
class ToyPick(text_problems.QuestionAndContext2TextProblem):
    is_generate_per_split = True
    vocab_type = text_problems.VocabType.TOKEN
    inputs_prefix = "pick "

    def generate_samples(self, data_dir, tmp_dir, dataset_split):
        tokens = ["<pad>", "<EOS>", "<EOQ>", "pick", "first", "last", *WORDS]
        pathlib.Path(data_dir, self.vocab_filename).write_text("\n".join(tokens))
        pairs = [(one, other) for one in WORDS for other in WORDS]
        return [
            {"inputs": question, "context": " ".join(pair), "targets": answer}
            for pair in pairs
            for question, answer in zip(("first", "last"), pair, strict=True)
        ]
