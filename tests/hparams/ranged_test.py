from absl.testing import parameterized

from t2rl.hparams import RangedHParams
from tests import support


class RangedHParamsTest(support.TestCase):
    def test_specs_are_ordered_by_kind(self):
        ranges = RangedHParams()
        ranges.set_int("n", 1, 4, scale=ranges.LINEAR_SCALE)
        ranges.set_float("lr", 0.1, 1.0, scale=ranges.LOG_SCALE)
        ranges.set_discrete("size", (8, 16), scale=ranges.REVERSE_LOG_SCALE)
        ranges.set_categorical("kind", ["a", "b"], length=2)
        self.assertEqual(
            [tuple(spec.values()) for spec in ranges.to_parameter_specs("hp_")],
            [
                ("hp_kind", "CATEGORICAL", ["a", "b"]),
                ("hp_size", "DISCRETE", [8, 16], "UNIT_REVERSE_LOG_SCALE"),
                ("hp_lr", "DOUBLE", 0.1, 1.0, "UNIT_LOG_SCALE"),
                ("hp_n", "INTEGER", 1, 4, "UNIT_LINEAR_SCALE"),
            ],
        )
        self.assertEqual(
            [list(spec) for spec in ranges.to_parameter_specs()[:3]],
            [
                ["parameterName", "type", "categoricalValues"],
                ["parameterName", "type", "discreteValues", "scaleType"],
                ["parameterName", "type", "minValue", "maxValue", "scaleType"],
            ],
        )

    def test_a_name_is_overwritten_only_by_its_own_kind(self):
        ranges = RangedHParams()
        ranges.set_int("n", 1, 4)
        with self.assertWarnsRegex(UserWarning, "Overwriting"):
            ranges.set_int("n", 2, 3)
        with self.assertRaisesRegex(ValueError, "another kind"):
            ranges.set_float("n", 0, 1)
        self.assertEqual([spec["minValue"] for spec in ranges.to_parameter_specs()], [2])

    @parameterized.parameters(
        ("set_int", (4, 1), "minimum above"),
        ("set_float", (0, 1, 2), "start above 0"),
        ("set_float", (0, 1, 9), "_SCALE"),
        ("set_categorical", ([],), "empty"),
    )
    def test_an_impossible_range_is_refused(self, method, arguments, message):
        with self.assertRaisesRegex(ValueError, message):
            getattr(RangedHParams(), method)("x", *arguments)
