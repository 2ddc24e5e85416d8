"""Replays what the original Overcooked engines and networks recorded."""

import numpy as np

from t2rl.problems.overcooked import events, state
from t2rl.problems.overcooked.builtin_layouts import LAYOUTS
from t2rl.problems.overcooked.layout import load_layout
from t2rl.problems.overcooked.simulator import Kitchens
from tests import support


def visible_state(kitchens):
    """Returns the kitchens in the terms of a trace."""
    cooks, items, _ = kitchens.state
    layout = kitchens.layout
    cells = np.zeros((kitchens.count, layout.width * layout.height, 4), int)
    cells[:, kitchens.tables.slot_cells[2:]] = items[:, 2:]
    return {
        "pos": np.stack(np.divmod(cooks[..., state.CELL], layout.height), -1),
        "facing": cooks[..., state.FACING].copy(),
        "held": items[:, :2, :3].copy(),
        "cells": cells.reshape(-1, layout.width, layout.height, 4),
        "obs": kitchens.observe("ppo"),
        "mask": kitchens.masks(),
    }


class OvercookedConformanceTest(support.TestCase):
    def found(self, pattern):
        paths = sorted(self.reference("overcooked").glob(pattern))
        self.assertNotEmpty(paths)
        return paths

    def layout_of(self, name, rules):
        folder = "old" if rules == "classic" else "new"
        path = self.reference("overcooked", "layouts", folder, f"{name}.layout")
        return load_layout(path if path.exists() else name, rules)

    def test_every_trace_replays_exactly(self):
        for path in self.found("traces/*.npz"):
            with self.subTest(path.name), np.load(path) as trace:
                rules = str(trace["rules"])
                actions = trace["actions"]
                kitchens = Kitchens(self.layout_of(str(trace["layout"]), rules), len(actions))
                seen, outcomes = [visible_state(kitchens)], []
                for joint_action in actions.swapaxes(0, 1):
                    outcomes.append(kitchens.step(joint_action))
                    seen.append(visible_state(kitchens))
                ours = {key: np.stack([each[key] for each in seen], 1) for key in seen[0]}
                ours["sparse"], ours["shaped"], flags = (
                    np.stack(arrays, 1) for arrays in zip(*outcomes, strict=True)
                )
                if "events" in trace:
                    self.assertSequenceEqual(events.names(rules), trace["event_names"].tolist())
                    ours["events"] = events.counts(flags, rules)
                for key, array in ours.items():
                    np.testing.assert_array_equal(array, trace[key], err_msg=key)

    def test_every_layout_file_loads_and_equals_its_built_in_namesake(self):
        for path in self.found("layouts/*/*.layout"):
            with self.subTest(path.name):
                layout = load_layout(path)
                self.assertEqual(layout.rules, "classic" if path.parent.name == "old" else "multi")
                if path.stem in LAYOUTS:
                    self.assertEqual(layout, load_layout(path.stem, layout.rules))
