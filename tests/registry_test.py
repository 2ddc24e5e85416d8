from unittest import mock

from absl.testing import parameterized

from t2rl import problems, registry
from t2rl.hparams import HParams
from t2rl.problem import Problem
from t2rl.registry import Registries
from tests import support


class EmptyRegistriesTestCase(support.TestCase):
    def setUp(self):
        super().setUp()
        for kind in registry.HELP_HEADINGS.values():
            # The built-in names must be in place before they are set aside.
            list(kind)
            self.enter_context(mock.patch.dict(kind._entries, clear=True))


class EnvProb:
    def initialize(self, batch_size=1):
        self.batch_size = batch_size


class ProblemsTest(EmptyRegistriesTestCase):
    def test_every_form_of_the_decorator_returns_its_class(self):
        classes = [type(f"Maze{letter}", (Problem,), {}) for letter in "ABC"]
        self.assertIs(registry.register_problem(classes[0]), classes[0])
        self.assertIs(registry.register_base_problem()(classes[1]), classes[1])
        self.assertIs(registry.register_problem("Verbatim-C")(classes[2]), classes[2])
        self.assertEqual([each.name for each in classes], ["maze_a", "maze_b", "Verbatim-C"])
        self.assertEqual(registry.list_problems(), ["Verbatim-C", "maze_a", "maze_b"])
        self.assertEqual(registry.list_base_problems(), problems.available())

    def test_each_look_up_makes_a_new_instance(self):
        maze = registry.register_problem(type("Maze", (Problem,), {}))
        self.assertIs(registry.base_problem("maze"), maze)
        self.assertIsInstance(problems.problem("maze"), maze)
        self.assertIsNot(registry.problem("maze"), registry.problem("maze"))

    def test_suffixes_reach_the_instance_which_keeps_the_base_name(self):
        registry.register_problem(type("Maze", (Problem,), {}))
        for name, flags in (("maze_rev", (True, False)), ("maze_copy", (False, True))):
            problem = registry.problem(name)
            self.assertEqual(
                (problem.name, problem.was_reversed, problem.was_copy), ("maze", *flags)
            )

    @parameterized.parameters("MazeRev", "MazeCopy")
    def test_a_name_cannot_end_in_a_suffix(self, name):
        with self.assertRaisesRegex(KeyError, "cannot end in _rev or _copy"):
            registry.register_problem(type(name, (Problem,), {}))

    def test_a_typo_is_reported_against_problems(self):
        registry.register_problem(type("Maze", (Problem,), {}))
        with self.assertRaisesRegex(KeyError, r"registry problems\. Did you mean maze\?"):
            registry.problem("mase")

    def test_a_constructors_key_error_is_not_disguised(self):
        registry.register_problem("maze")(lambda **suffixes: {}["inner"])
        with self.assertRaisesRegex(KeyError, "^'inner'$"):
            registry.problem("maze")

    def test_an_env_problem_is_initialised_with_the_arguments(self):
        registry.register_env_problem(EnvProb)
        self.assertEqual(registry.list_env_problems(), ["env_prob"])
        for look_up in (registry.env_problem, registry.problem):
            instance = look_up("env_prob", batch_size=100)
            self.assertIsInstance(instance, EnvProb)
            self.assertEqual((instance.name, instance.batch_size), ("env_prob", 100))


class OtherKindsTest(EmptyRegistriesTestCase):
    def test_models_are_classes_or_functions(self):
        first, second = type("MyModel1", (), {}), type("MyModel1", (), {})

        @registry.register_model
        def model_fn():
            pass

        registry.register_model(first)
        registry.register_model("model2")(second)
        for name, value in (("my_model1", first), ("model2", second), ("model_fn", model_fn)):
            self.assertIs(registry.model(name), value)
            self.assertEqual(value.REGISTERED_NAME, name)

    def test_an_optimizer_has_only_its_explicit_name(self):
        @registry.register_optimizer("my_other_optimizer")
        def another_optimizer(learning_rate, hparams):
            pass

        Registries.optimizers["assigned"] = another_optimizer
        self.assertEqual(registry.list_optimizers(), ["assigned", "my_other_optimizer"])
        self.assertIs(registry.optimizer("assigned"), another_optimizer)

    @parameterized.parameters(("SGD", "sgd"), ("RMSProp", "rms_prop"))
    def test_a_camel_case_optimizer_is_found_with_a_warning(self, camel, snake):
        function = registry.register_optimizer(snake)(lambda learning_rate, hparams: None)
        with self.assertWarnsRegex(UserWarning, snake):
            self.assertIs(registry.optimizer(camel), function)

    def test_an_optimizer_takes_exactly_two_arguments(self):
        for function in (
            lambda a: None,
            lambda a, b, c: None,
            lambda *args: None,
            lambda **kwargs: None,
            lambda a, b, **kwargs: None,
        ):
            with self.assertRaisesRegex(ValueError, "must take .* arguments"):
                registry.register_optimizer("bad")(function)
        self.assertEmpty(registry.list_optimizers())

    def test_a_range_takes_exactly_one_argument(self):
        for function in (lambda: None, lambda a, b: None, lambda *args: None):
            with self.assertRaisesRegex(ValueError, "must take a single argument"):
                registry.register_ranged_hparams("bad")(function)

    def test_a_set_and_a_range_can_share_a_name(self):
        registry.register_hparams("a")(lambda: 3)
        ranges = registry.register_ranged_hparams("a")(lambda ranges: None)
        self.assertEqual(registry.hparams("a"), 3)
        self.assertIs(registry.ranged_hparams("a"), ranges)

    def test_a_set_is_fresh_each_time(self):
        registry.register_hparams("a")(lambda: HParams(size=1))
        registry.hparams("a").size = 2
        self.assertEqual(registry.hparams("a").size, 1)

    def test_a_set_that_returns_nothing_fails_at_look_up(self):
        registry.register_hparams("a")(lambda: None)
        with self.assertRaisesRegex(TypeError, "is None"):
            registry.hparams("a")

    def test_sets_are_listed_by_prefix(self):
        for name in ("ppo_b", "dqn", "ppo_a"):
            registry.register_hparams(name)(lambda: 1)
        self.assertEqual(registry.list_hparams("ppo"), ["ppo_a", "ppo_b"])

    @parameterized.parameters(
        ("model", "models", lambda: 1),
        ("agent", "agents", lambda: 1),
        ("optimizer", "optimizers", lambda learning_rate, hparams: 1),
        ("hparams", "hparams", lambda: 1),
        ("ranged_hparams", "ranged_hparams", lambda ranges: 1),
    )
    def test_unknown_duplicate_and_listed_names(self, kind, plural, function):
        register = getattr(registry, f"register_{kind}")
        register("second")(function)
        register("first")(function)
        self.assertEqual(getattr(registry, f"list_{plural}")(), ["first", "second"])
        with self.assertRaisesRegex(KeyError, f"already registered in registry {plural}"):
            register("first")(function)
        with self.assertRaisesRegex(KeyError, f"never registered in registry {plural}.* first"):
            getattr(registry, kind)("frist")


class HelpTest(EmptyRegistriesTestCase):
    def test_names_are_grouped_by_prefix(self):
        self.assertEqual(
            registry.display_list_by_prefix(["b_x", "a_z", "a", "a_y"], starting_spaces=1),
            " a:\n   * a\n   * a_y\n   * a_z\n b:\n   * b_x",
        )

    def test_help_string_has_a_heading_for_each_kind(self):
        registry.register_hparams("ppo_a")(lambda: 1)
        text = registry.help_string()
        self.assertStartsWith(text, "Registry contents:")
        self.assertIn("  HParams:\n    ppo:\n      * ppo_a", text)
        for heading in ("Models", "RangedHParams", "Problems", "Optimizers", "Env Problems"):
            self.assertIn(f"  {heading}:", text)
