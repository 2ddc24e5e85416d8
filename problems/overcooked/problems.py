"""The generated classes: for each layout, self-play, all of FCP, and FCP with one stage."""

from t2rl import registry
from t2rl.problems.overcooked import CUSTOM, KINDS
from t2rl.problems.overcooked.builtin_layouts import LAYOUTS
from t2rl.problems.overcooked.co_play import CoPlayProblem
from t2rl.problems.overcooked.self_play import SelfPlayProblem


def _generate(layout: str, kind: str) -> None:
    name = f"overcooked_{layout}_{kind}"
    class_name = name.title().replace("_", "")
    members: dict[str, str | None] = {"layout_name": layout, "__module__": __name__}
    if kind == "sp":
        generated = type(class_name, (SelfPlayProblem,), members)
    else:
        stage = kind.partition("_")[2] or None
        generated = type(class_name, (CoPlayProblem,), members | {"stage": stage})
    # A module attribute, so that the class can be pickled by name.
    globals()[class_name] = registry.register_problem(name)(generated)


for _layout in (*LAYOUTS, CUSTOM):
    for _kind in KINDS:
        _generate(_layout, _kind)
