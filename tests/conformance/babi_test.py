"""The published bAbI files, in every archive of the reference folder."""

import functools

from t2rl import registry
from t2rl.errors import UsageError
from t2rl.problem import DatasetSplit
from t2rl.problems.babi import policy, sample, sources, stories, tasks
from tests import support
from tests.problems.babi import solver

MAJORITY = [18.7, 18.7, 18.5, 17.1, 18.9, 49.7, 48.8, 33.6, 63.8, 43.7]
MAJORITY += [18.7, 15.2, 15.4, 16.2, 21.3, 23.6, 52.0, 46.9, 8.1, 18.0]


@functools.cache
def all_tasks(place):
    return registry.problem("babi_qa_concat_all_tasks_1k").configure(data_dir=place).data


class BabiTest(support.TestCase):
    def test_the_rules_answer_all_but_the_ambiguous_questions(self):
        archives = list(self.reference("babi").glob("*.tar.gz"))
        self.assertNotEmpty(archives)
        for archive in archives:
            wrong = {}
            for task in tasks.NUMBERS:
                told = [[q] for split in all_tasks(archive).splits.values() for q in split[task]]
                self.assertLen(told, 2000)
                wrong[task] = len(solver.mistakes(told))
            self.assertEqual(
                {task: count for task, count in wrong.items() if count}, {5: 4, 16: 11}
            )

    def test_the_majority_answer_scores_as_published(self):
        data = all_tasks(self.reference())
        self.assertEqual(data.source.label, "official")
        right = [
            sum(each.is_answered_by(data.majority_answer(task)) for each in asked) / 10
            for task, asked in data.splits[DatasetSplit.TEST].items()
        ]
        self.assertEqual(right, MAJORITY)

    def test_the_sample_speaks_the_language_of_each_task(self):
        data = all_tasks(self.reference())
        for task in tasks.NUMBERS:
            real = [question for split in data.splits.values() for question in split[task]]
            made = stories.parse(sample.generate(task, 1000, seed="words"), "sample")
            ours = policy.vocabularies_of([question for story in made for question in story])
            self.assertCountEqual(ours["words"], policy.vocabularies_of(real)["words"], task)

    def test_the_first_sample_is_tensor2tensors(self):
        problem = registry.problem("babi_qa_concat_task1_1k")
        self.assertEqual(
            next(problem.generate_samples(self.reference(), None, DatasetSplit.TRAIN)),
            {
                "context": "Mary moved to the bathroom . John went to the hallway .",
                "inputs": "Where is Mary ?",
                "targets": "bathroom",
            },
        )

    def test_the_large_subset_loads_and_its_missing_file_is_named(self):
        data = (
            registry.problem("babi_qa_concat_task1_10k").configure(data_dir=self.reference()).data
        )
        sizes = [len(data.questions(split)) for split in DatasetSplit.ALL]
        self.assertEqual((sizes, data.source.label), ([9000, 1000, 1000], "official"))
        archive = self.reference("babi", "tasks_1-20_v1-2_en.tar.gz")
        with self.assertRaisesRegex(
            UsageError, "lacks en-10k/qa3_three-supporting-facts_train.txt"
        ):
            sources.find(archive, "en-10k", [tasks.file_name(3, "train")])

    def test_bare_files_of_the_small_subset_do_not_pass_for_the_large(self):
        folder, names = self.scratch(), [tasks.file_name(1, part) for part in ("train", "test")]
        for name, content in sources.find(self.reference(), "en", names).contents.items():
            (folder / name).write_bytes(content)
        with self.assertRaisesRegex(UsageError, "files of en, and this problem needs en-10k"):
            registry.problem("babi_qa_concat_task1_10k").configure(data_dir=folder).data_source()

    def test_the_names_are_tensor2tensors(self):
        listed = self.reference("t2t_problem_names.txt").read_text().split()
        ours = [name for name in registry.list_problems() if name.startswith("babi")]
        self.assertCountEqual(ours, [name for name in listed if name.startswith("babi")])
