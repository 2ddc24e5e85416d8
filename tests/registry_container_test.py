from t2rl.registry import Registry
from tests import support


def f():
    return "hello"


class RegistryContainerTest(support.TestCase):
    def test_it_is_a_mapping(self):
        names = Registry("things")
        self.assertEqual((names.name, len(names)), ("things", 0))
        names["a"] = f
        self.assertIs(names["a"], f)
        self.assertLen(names, 1)
        self.assertIs(names.register(f), f)
        self.assertEqual(list(names), ["a", "f"])
        self.assertEqual(list(names.keys()), ["a", "f"])
        self.assertIn("f", names)
        self.assertNotIn("g", names)
        names._clear()
        self.assertEmpty(names)

    def test_the_default_key_can_be_replaced(self):
        names = Registry("things", default_key_fn=lambda value: value().upper())
        names.register(f)
        self.assertEqual(list(names), ["HELLO"])

    def test_the_transformer_runs_on_every_read(self):
        names = Registry("things", value_transformer=lambda key, value: key + value())
        names.register(3)(lambda: 5)
        names.register(10)(lambda: 12)
        self.assertEqual((names[3], names[10]), (8, 22))
        self.assertEqual(list(names.values()), [8, 22])
        self.assertEqual(list(names.items()), [(3, 8), (10, 22)])

    def test_get_falls_back_only_for_an_unknown_key(self):
        names = Registry("things", value_transformer=lambda key, value: value())
        names["a"], names["broken"] = f, lambda: {}["inner"]
        self.assertEqual((names.get("a"), names.get("a", 3)), ("hello", "hello"))
        self.assertEqual((names.get("b"), names.get("b", 3)), (None, 3))
        with self.assertRaisesRegex(KeyError, "inner"):
            names.get("broken")

    def test_the_validator_runs_before_storing_and_on_set_after(self):
        calls = []
        names = Registry(
            "things",
            validator=lambda key, value: calls.append(("validator", key, value, key in names)),
            on_set=lambda key, value: calls.append(("on_set", key, value, key in names)),
        )
        names[None] = f
        self.assertEqual(calls, [("validator", "f", f, False), ("on_set", "f", f, True)])

    def test_a_name_is_taken_once(self):
        names = Registry("things")
        names["a_b"] = f
        for key, value in (("a_b", f), ("a-b", f), ("a_b", "not even callable")):
            with self.assertRaisesRegex(KeyError, f"'{key}' is already registered .* things"):
                names[key] = value

    def test_a_value_must_be_callable(self):
        with self.assertRaisesRegex(ValueError, "must be callable"):
            Registry("things")["a"] = 3

    def test_hyphens_and_underscores_are_alike_but_the_spelling_is_kept(self):
        names = Registry("things")
        names["cart_pole-v1"] = f
        self.assertIs(names["cart-pole_v1"], f)
        self.assertEqual(list(names), ["cart_pole-v1"])

    def test_an_unknown_name_gets_close_matches_and_not_the_whole_list(self):
        names = Registry("things")
        for name in ("breakout", *(f"game{number}" for number in range(100))):
            names[name] = f
        with self.assertRaisesRegex(KeyError, "never registered .* things") as caught:
            names["Brekout"]
        self.assertIn("Did you mean breakout?", str(caught.exception))
        self.assertNotIn("game", str(caught.exception))

    def test_a_short_list_is_given_where_nothing_is_close(self):
        names = Registry("things")
        names["b"] = names["a"] = f
        with self.assertRaisesRegex(KeyError, "Known names: a, b."):
            names["xyz"]

    def test_a_declared_name_is_listed_without_its_module(self):
        names = Registry("things")
        names.declare("lazy", "no_such_module")
        self.assertEqual(list(names), ["lazy"])
        with self.assertRaisesRegex(KeyError, "already registered"):
            names["lazy"] = f
        with self.assertRaises(ModuleNotFoundError):
            names["lazy"]

    def test_a_module_may_be_imported_before_its_names_are_declared(self):
        names = Registry("things")
        names.register(f)
        names.declare("f", __name__)
        self.assertIs(names["f"], f)
        with self.assertRaisesRegex(KeyError, "already registered"):
            names.declare("f", "another_module")

    def test_a_module_that_breaks_its_declaration_is_named(self):
        names = Registry("things")
        names.declare("lazy", "json")
        with self.assertRaisesRegex(KeyError, "json is declared to register 'lazy'"):
            names["lazy"]

    def test_a_scheme_makes_each_value_once_and_lists_none(self):
        names = Registry("things")
        names.add_scheme("gym", lambda rest: type(rest, (), {}))
        self.assertEqual(names["gym:Taxi-v3"].__name__, "Taxi-v3")
        self.assertIs(names["gym:Taxi-v3"], names["gym:Taxi-v3"])
        self.assertEmpty(names)
