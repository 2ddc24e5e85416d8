"""What users type, and what they paste elsewhere."""

import csv
import random

import markdown
from absl.testing import parameterized

from t2rl.errors import T2RLError
from t2rl.evaluation import Table
from t2rl.io import files
from t2rl.trainer.compare import methods, scales, tables
from t2rl.trainer.compare.methods import Method
from tests import support


class TextTest(support.TestCase):
    @parameterized.parameters(
        ("ppo, sac,", [Method("ppo"), Method("sac")]),
        ("ppo(a=[1,2], b=x ),sac", [Method("ppo", {"a": ["1", "2"], "b": "x"}), Method("sac")]),
        ("ppo,a=[1,2],b=x,sac", [Method("ppo", {"a": ["1", "2"], "b": "x"}), Method("sac")]),
        ("PPO (a=1, fast): ppo(a=1)", [Method("ppo", {"a": "1"}, "PPO (a=1, fast)")]),
        ("'a, b':ppo", [Method("ppo", {}, "a, b")]),
        ("ppo(env_wrappers=my:Clip(1,2))", [Method("ppo", {"env_wrappers": "my:Clip(1,2)"})]),
    )
    def test_methods(self, text, expected):
        self.assertEqual(methods.parse_methods(text), expected)

    @parameterized.parameters("a=[1,2],b=[[3,4],[5]]", "a=1, 2,b=[3,4],[5]")
    def test_a_grid(self, text):
        expected = [{"a": a, "b": b} for a in "12" for b in (["3", "4"], ["5"])]
        self.assertEqual(methods.parse_grid(text), expected)

    def test_a_lone_number_counts_seeds(self):
        given = (3, " 3", "0", "3,", "3-4,3", [3], range(2))
        expected = [[0, 1, 2], [0, 1, 2], [0], [3], [3, 4], [3], [0, 1]]
        self.assertEqual(list(map(methods.parse_seeds, given)), expected)

    def test_any_text_is_read_or_refused_with_a_message(self):
        generator, pieces = random.Random(0), ["ppo", "a=", "1", *"()[],:=' -"]
        outcomes = set()
        for _ in range(500):
            text = "".join(generator.choices(pieces, k=generator.randint(1, 7)))
            for parse in (methods.parse_methods, methods.parse_grid, methods.parse_seeds):
                try:
                    outcomes.add((parse, type(parse(text))))
                except T2RLError:
                    outcomes.add((parse, None))
        self.assertLen(outcomes, 6)

    @parameterized.parameters(
        ("a.csv", "\ufeffGame,Random,Human\r\n\r\nPendulum-v1, -1.2e3,\u2212150,\r\n"),
        ("a.txt", "gym:Pendulum-v1;-1200;-150"),
        ("a.JSON", '{"gym:Pendulum-v1": [-1200, -150]}'),
        ("a.yaml", "Pendulum-v1: [-1.2e3, -150]"),
    )
    def test_reference_scores_are_read_as_people_save_them(self, name, text):
        (path := self.scratch() / name).write_text(text, newline="")
        inline = scales.read_references("gym:Pendulum-v1=[-1200, -150]")
        self.assertEqual(scales.read_references(str(path)), inline)
        self.assertEqual(list(inline.values()), [(-1200, -150)])

    @parameterized.parameters("a=[1]", "a=[1,nan]", "a=[1,2],A=[1,2]", "missing.csv")
    def test_faulty_reference_scores_are_refused(self, text):
        with self.assertRaisesRegex(T2RLError, "count as 0 and as 1"):
            scales.read_references(text)

    def test_users_text_stays_text_in_a_table(self):
        table = Table("", ["a_b", "c"], [["[x](y) <i>|*_z_*\n50% \\input{a}", "-1 [-2, 3]"]], "c")
        page = markdown.markdown(tables.as_markdown(table, []), extensions=["tables"])
        self.assertIn("<td>[x](y) &lt;i&gt;|*_z_* 50% \\input{a}</td>", page)
        self.assertContainsInOrder(
            [
                "% a \\end{document}\n",
                r"a\_b & c \\",
                r"{}[x](y) \textless{}i\textgreater{}\textbar{}*\_z\_* 50\% ",
                r"\textbackslash{}input\{a\}",
                r" & $-$1 [$-$2, 3] \\",
            ],
            tables.as_latex(table, ["a\n\\end{document}"]),
        )
        text = files.as_csv(["method", "score"], [{"method": "=1+1, x", "score": -1.5}])
        self.assertEqual(list(csv.reader(text.splitlines()))[1], ["'=1+1, x", "-1.5"])
