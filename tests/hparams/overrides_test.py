import math
import random

from absl.testing import parameterized

from t2rl.errors import UsageError
from t2rl.hparams import HParams, parse_values
from tests import support

START = {"i": 1, "f": 1.0, "s": "x", "b": True, "l": [1, 2], "fl": [0.5], "sl": ["a"], "n": None}


class ParseTest(support.TestCase):
    @parameterized.parameters(
        ("", {}),
        ("i = 2", {"i": 2}),
        ("i=2 ,f=3", {"i": 2, "f": 3.0}),
        ("i=1_000", {"i": 1000}),
        ("i=1e3", {"i": 1000}),
        ("s=a b", {"s": "a b"}),
        ("s=None", {"s": "None"}),
        ("s=a ,i=2", {"s": "a ", "i": 2}),
        ("f=inf", {"f": math.inf}),
        ("s=relu4, f=-2.0e10", {"s": "relu4", "f": -2e10}),
        ("s=,f=0,", {"s": "", "f": 0.0}),
        ('s=2.3",f=+2,', {"s": '2.3"', "f": 2.0}),
        ("f=1.5,s=/a=b/c/d,i=10,", {"f": 1.5, "s": "/a=b/c/d", "i": 10}),
        *((f"b={word}", {"b": True}) for word in ("true", "True", "1", "2")),
        *((f"b={word}", {"b": False}) for word in ("false", "False", "0")),
        ("l=[1 2  3]", {"l": [1, 2, 3]}),
        ("l=[3,,4]", {"l": [3, 4]}),
        ("sl=[],l=[-34]", {"sl": [], "l": [-34]}),
        ("sl=[_12,3'4\"],l=[+3]", {"sl": ["_12", "3'4\""], "l": [3]}),
        ("l[0]=5", {"l": [5, 2]}),
        ("n=3", {"n": 3}),
        ("n=path", {"n": "path"}),
    )
    def test_what_changes(self, text, changes):
        # As text, so that 3 is not taken for 3.0.
        self.assertEqual(repr(HParams(**START).parse(text).values()), repr(START | changes))

    @parameterized.parameters(
        *((text, "Could not parse") for text in ("i=", "i=poipoi", "i=1.0", "i=1e-1", "i=1e999")),
        *((text, "Could not parse") for text in ("f=12x", "f=relu", "l=[1.0]", "fl=[12x]")),
        ("i=5,f=x", "Could not parse"),
        ("b=TRUE", "Could not parse"),
        ("b=yep", "Could not parse hparam 'b'"),
        *((text, "Malformed") for text in ("prompt_pg", "_x=1", "i=2,,f=1", " i=2", "l=[1")),
        ('s="a,b"', "Malformed"),
        ("s=a[0]", "Malformed"),
        ("f=2,i=[123]", "Must not pass a list"),
        ("i[0]=1", "Must not pass a list"),
        ("l=123", "Must pass a list"),
        ("l[2]=1", "out of range"),
        ("xyz=123", "Unknown hyperparameter"),
        ("x=[123]", "Unknown hyperparameter"),
    )
    def test_a_mistake_changes_nothing(self, text, message):
        hparams = HParams(**START)
        with self.assertRaisesRegex(ValueError, message):
            hparams.parse(text)
        self.assertEqual(hparams.values(), START)

    def test_names_may_hold_dots(self):
        hparams = HParams(**{"a.b": 1, "d..": "x"}).parse("a.b=2,d..=y")
        self.assertEqual((getattr(hparams, "a.b"), getattr(hparams, "d..")), (2, "y"))


class ParseValuesTest(support.TestCase):
    TYPES = {"arr": int, "x": int, "y": int, "b": bool, "c": str, "d": float}

    @parameterized.parameters(
        ("arr[0]=10,arr[5]=20", {"arr": {0: 10, 5: 20}}),
        ("x=10,arr[1]=20,y=30", {"x": 10, "arr": {1: 20}, "y": 30}),
        ("b[1]=true,c[2]=abc,d[3]=3.14", {"b": {1: True}, "c": {2: "abc"}, "d": {3: 3.14}}),
    )
    def test_indexed_clauses(self, text, expected):
        self.assertEqual(parse_values(text, self.TYPES), expected)

    def test_an_untyped_name_is_refused_or_skipped(self):
        types = {"arr[1]": int, "x": int}
        with self.assertRaisesRegex(ValueError, "Unknown hyperparameter type for arr"):
            parse_values("arr[1]=1,x=2", types)
        self.assertEqual(parse_values("arr[1]=1,x=2", types, ignore_unknown=True), {"x": 2})

    @parameterized.parameters(
        ("arr[1]=[1,2,3]", "Assignment of a list to a list index"),
        ("x=1,x=1", "Multiple assignments to variable 'x'"),
        ("arr[0]=10,arr[0]=20", r"Multiple assignments to variable 'arr\[0\]'"),
        ("arr=[100],arr[0]=10", "Multiple assignments to variable 'arr'"),
        ("arr[0]=10,arr=[100]", "Multiple assignments to variable 'arr'"),
    )
    def test_conflicts(self, text, message):
        with self.assertRaisesRegex(ValueError, message):
            parse_values(text, self.TYPES)


class PropertyTest(support.TestCase):
    def test_written_values_are_read_back(self):
        draw = random.Random(0)

        def word(letters, least):
            return "".join(draw.choices(letters, k=draw.randint(least, 6)))

        def written(value):
            if isinstance(value, list):
                return f"[{draw.choice([',', ', ', ' ']).join(map(str, value))}]"
            return str(value)

        for _ in range(500):
            values = {
                "i": draw.randint(-(10**20), 10**20),
                "f": draw.gauss(0, 1) * 10 ** draw.randint(-30, 30),
                "s": word("aé=/'\"] .0", 0).lstrip(),
                "b": draw.random() < 0.5,
                "l": [draw.randint(-9, 9) for _ in range(draw.randint(0, 4))],
                "sl": [word("aé=/'", 1) for _ in range(draw.randint(0, 4))],
            }
            chosen = dict(draw.sample(list(values.items()), draw.randint(1, len(values))))
            text = draw.choice([",", ", "]).join(
                name + draw.choice(["=", " = "]) + written(value) for name, value in chosen.items()
            )
            text += draw.choice(["", ","])
            self.assertEqual(HParams(**START).parse(text).values(), START | chosen, text)

    def test_any_text_keeps_the_types_or_is_refused_whole(self):
        draw = random.Random(1)
        pieces = ["i=", "f=", "s=", "b=", "l=[", "l[", "]=", *"[],= .-e1209\n\0²٣", "nan", "true"]
        accepted = 0
        for _ in range(2000):
            text = draw.choice(pieces[:6]) + "".join(draw.choices(pieces, k=draw.randint(0, 6)))
            hparams = HParams(**START)
            try:
                hparams.parse(text)
                accepted += 1
            except UsageError:
                self.assertEqual(hparams.values(), START, text)
            for name, value in hparams.values().items():
                self.assertIs(type(value), type(START[name]), text)
        self.assertBetween(accepted, 100, 1900)

    def test_a_long_malformed_text_gets_a_short_message(self):
        for text in ("a" * 10**6, "i" + " " * 10**6, "s=" + " " * 10**6 + "[", "i=" + "9" * 10**6):
            with self.assertRaises(UsageError) as caught:
                HParams(**START).parse(text)
            self.assertLess(len(str(caught.exception)), 400)
