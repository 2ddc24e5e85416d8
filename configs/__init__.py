"""The registered hparams sets, one module a family."""

from typing import Any

from t2rl import registry
from t2rl.hparams import HParamGroup, HParams, declared_fields


def defaults_of(*groups: type[HParamGroup]) -> dict[str, Any]:
    """Returns the declared default of every hyperparameter in some groups."""
    return {name: field.default for name, field in declared_fields(groups).items()}


def agent_hparams(agent: str, **values: Any) -> HParams:
    """Returns a set with every hyperparameter of an agent, at its default unless given."""
    defaults = defaults_of(*registry.agent(agent).hparam_groups)
    return updated(HParams(agent=agent), **(defaults | values))


def updated(hparams: HParams, **values: Any) -> HParams:
    """Assigns or adds `values`, and returns the same set."""
    for name, value in values.items():
        setattr(hparams, name, list(value) if isinstance(value, tuple) else value)
    return hparams
