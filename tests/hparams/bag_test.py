import copy
import pickle

from absl.testing import parameterized

from t2rl.hparams import HParams, pprint_hparams
from tests import support


def mixed():
    return HParams(i=1, f=1.0, s="x", b=True, l=[1, 2], fl=[0.5], n=None)


class EntriesTest(support.TestCase):
    def test_entries_are_attributes_in_insertion_order(self):
        hparams = HParams(b=1, a="x")
        self.assertEqual((hparams.b, hparams.a), (1, "x"))
        self.assertEqual(list(hparams.values()), ["b", "a"])
        self.assertIn("a", hparams)
        self.assertNotIn("c", hparams)
        hparams.values()["b"] = 2
        self.assertEqual(hparams.b, 1)
        self.assertEqual(HParams().parse("").values(), {})

    def test_text_forms_are_sorted(self):
        hparams = HParams(b=1, a="x")
        self.assertEqual(str(hparams), "[('a', 'x'), ('b', 1)]")
        self.assertEqual(repr(hparams), "HParams([('a', 'x'), ('b', 1)])")
        self.assertEqual(pprint_hparams(hparams), "\n{'a': 'x',\n 'b': 1}")

    def test_assignment_is_unchecked_and_adds_an_entry(self):
        hparams = HParams(size=1)
        hparams.size, hparams.sise = "large", 2
        self.assertEqual(hparams.values(), {"size": "large", "sise": 2})

    def test_reading_a_misspelt_name_suggests_the_right_one(self):
        with self.assertRaisesRegex(AttributeError, "Did you mean size"):
            _ = HParams(size=1).sise

    @parameterized.parameters("i", "n", "values", "parse", "_types")
    def test_a_taken_name_is_reserved(self, name):
        with self.assertRaisesRegex(ValueError, "reserved"):
            mixed().add_hparam(name, 1)

    def test_a_list_cannot_start_empty(self):
        with self.assertRaisesRegex(ValueError, "empty"):
            HParams(l=[])

    def test_a_deleted_name_can_return_with_another_type(self):
        hparams = HParams(a=1)
        hparams.del_hparam("a")
        hparams.del_hparam("a")
        self.assertNotIn("a", hparams)
        hparams.add_hparam("a", "x")
        self.assertEqual(hparams.parse("a=12").a, "12")

    def test_copies_are_independent(self):
        hparams = HParams(a=1)
        for twin in (
            copy.copy(hparams),
            copy.deepcopy(hparams),
            pickle.loads(pickle.dumps(hparams)),
        ):
            twin.add_hparam("b", 2)
            self.assertEqual(twin.parse("a=3").values(), {"a": 3, "b": 2})
            self.assertEqual(hparams.values(), {"a": 1})


class TypesTest(support.TestCase):
    @parameterized.parameters(
        ("f", 2, 2.0), ("n", "1", "1"), ("l", (3, 4, 5), [3, 4, 5]), ("fl", [1], [1.0])
    )
    def test_set_hparam_accepts_what_loses_nothing(self, name, value, stored):
        hparams = mixed()
        hparams.set_hparam(name, value)
        self.assertEqual(repr(getattr(hparams, name)), repr(stored))

    @parameterized.parameters(
        ("s", 2.2, "Could not cast"),
        ("i", False, "Could not cast"),
        ("i", 2.2, "Could not cast"),
        ("i", "2", "Could not cast"),
        ("f", True, "Could not cast"),
        ("f", 10**400, "Could not cast"),
        ("b", 1, "Could not cast"),
        ("l", [2, 3.3], "Could not cast"),
        ("i", [1.0], "Must not pass a list"),
        ("n", [1], "Must not pass a list"),
        ("l", 1.0, "Must pass a list"),
    )
    def test_set_hparam_refuses_the_rest(self, name, value, message):
        with self.assertRaisesRegex(ValueError, message):
            mixed().set_hparam(name, value)

    def test_an_unknown_name_is_a_key_error(self):
        with self.assertRaises(KeyError):
            mixed().set_hparam("z", 1)
        with self.assertRaises(KeyError):
            mixed().override_from_dict({"z": 1})
        with self.assertRaises(KeyError):
            mixed().parse_json('{"z": 1}')

    def test_get_returns_the_stored_value_or_the_default(self):
        self.assertEqual(mixed().get("f", 3), 1.0)
        self.assertEqual(mixed().get("fl", [1, 2, 3]), [0.5])
        self.assertEqual(mixed().get("z", 3), 3)
        self.assertIsNone(mixed().get("z"))

    @parameterized.parameters(
        ("i", 2.0), ("f", False), ("s", ["a"]), ("b", "x"), ("fl", 123.0), ("fl", ["a"])
    )
    def test_get_refuses_a_default_of_another_type(self, name, default):
        with self.assertRaises(ValueError):
            mixed().get(name, default)

    def test_a_dict_sets_every_pair_or_none(self):
        hparams = HParams(a=1, b=2, l=[1])
        self.assertIs(hparams.override_from_dict({"a": 3, "l": [4, 5]}), hparams)
        with self.assertRaises(ValueError):
            hparams.override_from_dict({"a": 9, "b": "x"})
        self.assertEqual(hparams.values(), {"a": 3, "b": 2, "l": [4, 5]})


class JsonTest(support.TestCase):
    def test_layout_options(self):
        hparams = HParams(aaa=123)
        self.assertEqual(hparams.to_json(), '{"aaa": 123}')
        self.assertEqual(hparams.to_json(indent=2), '{\n  "aaa": 123\n}')
        self.assertEqual(hparams.to_json(separators=(";", "=")), '{"aaa"=123}')
        self.assertEqual(HParams(b=1, a=2).to_json(sort_keys=True), '{"a": 2, "b": 1}')

    def test_round_trip(self):
        changed = mixed().parse("i=5,f=0.1,s=é,b=false,l=[7]")
        self.assertEqual(mixed().parse_json(changed.to_json()).values(), changed.values())

    def test_functions_are_left_out_at_any_depth(self):
        hparams = HParams(function=len)
        self.assertEqual((hparams.to_json(), hparams.function("ab")), ("{}", 2))
        nested = HParams(a={"f": len, "b": [1, len]})
        self.assertEqual(nested.to_json(), '{"a": {"b": [1]}}')
