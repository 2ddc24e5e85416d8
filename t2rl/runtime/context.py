"""What a run hands to its problem, model and agent."""

import dataclasses
import pathlib
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from t2rl.errors import UsageError, suggest
from t2rl.hparams import Group, HParamGroup, PrefixedGroup, declared_fields, groups_of
from t2rl.hparams.groups import build_group, class_and_prefix, fields_of, most_specific, stands_for
from t2rl.hparams.merging import merge

G = TypeVar("G", bound=HParamGroup)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSource:
    """Which data a run uses.

    Attributes:
        label: `official`, `sample` or a path.
        fingerprint: Changes when the data does.
        parts: What the problem needs to find the same data again, such as file names.
        notes: What a reader of any score on this data must be told.
    """

    label: str
    fingerprint: str
    parts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """A run's settings.

    Attributes:
        groups: The hyperparameters, as one instance of each declared group.
        dropped_groups: Those that the problem or the agent leaves at their defaults on purpose.
        asked_device: `--device` as given, for machines that must settle `auto` themselves.
        data_dir: The folder that the user named, if any.
        output_dir: The run directory, absolute; None outside a run.
        warm_start_from: The run or checkpoint that the first weights came from. It may be gone.
        stored_data: The data that a resumed run began with, and must keep.
        trained_with: When a stored run is evaluated, its own settings without any override.
    """

    groups: Mapping[Group, HParamGroup] = dataclasses.field(default_factory=dict)
    dropped_groups: tuple[Group, ...] = ()
    seed: int = 0
    device: str = "cpu"
    asked_device: str = "cpu"
    data_dir: pathlib.Path | None = None
    output_dir: pathlib.Path | None = None
    warm_start_from: pathlib.Path | None = None
    stored_data: DataSource | None = None
    trained_with: "Context | None" = None

    def read(self, group: type[G] | PrefixedGroup[G]) -> G:
        """Returns the values of a group.

        Args:
            group: One that the problem, the agent or the model lists. Any other has its defaults,
                and in a run it is refused if a listed group has one of its names, since a value
                given for that name would not reach it.
        """
        for listed, values in self.groups.items():
            if listed is group or stands_for(listed, group):
                return cast(G, values)
        if self.output_dir and group not in self.dropped_groups:
            self._refuse_lookalike(group)
        return cast(G, build_group(group, {}))

    def values(self) -> dict[str, Any]:
        """Returns the value of every hyperparameter, secrets too, by its full name."""
        return {
            field.name: getattr(values, field.attribute)
            for group, values in self.groups.items()
            for field in fields_of(group)
        }

    def seed_for(self, purpose: str) -> int:
        """Returns a 31-bit seed that is unrelated to other purposes' and other runs' seeds.

        Args:
            purpose: Any word, such as `"evaluation"`.
        """
        sequence = np.random.SeedSequence([self.seed, zlib.crc32(purpose.encode())])
        return int(sequence.generate_state(1)[0] >> 1)

    def _refuse_lookalike(self, group: Group) -> None:
        kind, prefix = class_and_prefix(group)
        wanted = {(field.declared_in, field.attribute): field.name for field in fields_of(group)}
        for name, field in declared_fields(self.groups).items():
            if name in wanted.values() or (field.declared_in, field.attribute) in wanted:
                written = kind.__name__ + f".under({prefix!r})" * bool(prefix)
                raise UsageError(
                    f"{written} is read but not listed, so {name} would not reach it. Add it to "
                    "the hparam_groups of the problem or agent, or read the group that is listed."
                )


def build_groups(groups: Iterable[Group], values: Mapping[str, Any]) -> dict[Group, HParamGroup]:
    """Makes each group from those of the flat `values` that it declares."""
    return {group: build_group(group, values) for group in most_specific(groups)}


def configured_groups(owner: type, hparams: Mapping[str, Any]) -> dict[Group, HParamGroup]:
    """Makes all the groups of a class from values as users write them, refusing unread ones."""
    groups = groups_of(owner)
    fields = declared_fields(groups)
    values = merge(fields, {}, hparams)
    for name in values:
        if name not in fields:
            title = getattr(owner, "name", owner.__name__)
            raise UsageError(f"{title} reads no hparam {name!r}.{suggest(name, fields)}")
    return build_groups(groups, values)
