"""Suggests the values of a search's next trial, with Optuna's TPE."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from t2rl import registry
from t2rl.errors import UsageError
from t2rl.hparams import RangedHParams

_RANDOM_TRIALS = 5
_SIGNIFICANT_DIGITS = 3

# Where a trial lies, in the sampler's own terms: a choice's index, or a number.
Point = dict[str, float]


def specs_of(name: str) -> list[dict[str, Any]]:
    """Returns the parameter specs of a registered range."""
    ranges = RangedHParams()
    registry.ranged_hparams(name)(ranges)
    if not (specs := ranges.to_parameter_specs()):
        raise UsageError(f"The range {name} is empty. Call set_float or the like on its argument.")
    return specs


def suggest(
    specs: Sequence[Mapping[str, Any]], history: Sequence[tuple[Point, float | None]], seed: int
) -> Point:
    """Returns the next point. In `history` higher is better, and None is a failure."""
    # Imported late, since a sweep of seeds alone need not wait for it.
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = {spec["parameterName"]: _distribution(spec) for spec in specs}
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for point, score in history:
        # As the worst of all, a failure steers the search away from values that diverge.
        value = -math.inf if score is None else score
        study.add_trial(optuna.trial.create_trial(params=point, distributions=space, value=value))
    return study.ask(space).params


def values_at(specs: Sequence[Mapping[str, Any]], point: Point) -> dict[str, Any]:
    return {spec["parameterName"]: _value(spec, point[spec["parameterName"]]) for spec in specs}


def _choices(spec: Mapping[str, Any]) -> list[Any]:
    return spec.get("categoricalValues") or sorted(spec["discreteValues"])


def _distribution(spec: Mapping[str, Any]) -> Any:
    from optuna import distributions

    if spec["type"] == "CATEGORICAL":
        return distributions.CategoricalDistribution(range(len(_choices(spec))))
    if spec["type"] == "DISCRETE":
        return distributions.IntDistribution(0, len(_choices(spec)) - 1)
    is_log = "LOG" in spec.get("scaleType", "")
    if spec["type"] == "INTEGER":
        return distributions.IntDistribution(spec["minValue"], spec["maxValue"], log=is_log)
    return distributions.FloatDistribution(spec["minValue"], spec["maxValue"], log=is_log)


def _value(spec: Mapping[str, Any], position: float) -> Any:
    if spec["type"] in ("CATEGORICAL", "DISCRETE"):
        return _choices(spec)[int(position)]
    low, high = spec["minValue"], spec["maxValue"]
    if "REVERSE" in spec.get("scaleType", ""):
        position = low + high - position
    if spec["type"] == "INTEGER":
        return position
    # Short enough to type, and no coarser than a narrow range such as 0.99 to 0.999 needs.
    size = min(abs(position), high - low) or 1
    digits = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(size))
    return min(max(round(position, digits), low), high)
