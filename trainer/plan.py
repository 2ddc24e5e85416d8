"""Resolves a request into classes and checked values."""

import contextlib
import dataclasses
import functools
import importlib.util
import io
import pathlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from t2rl import registry, usr_dir
from t2rl.agent import Agent
from t2rl.errors import IncompatibleError, T2RLError, UsageError, quoted, suggest, whole_number
from t2rl.hparams import Field, HParams, calls, declared_fields, groups_of
from t2rl.hparams.bag import cast, flattened
from t2rl.hparams.groups import dropped_groups_of, is_built_in
from t2rl.hparams.merging import merge
from t2rl.io import console, files
from t2rl.io.files import PathLike
from t2rl.problem import Problem
from t2rl.runtime import ranks
from t2rl.runtime.context import Context, DataSource, build_groups
from t2rl.runtime.devices import choose_device
from t2rl.trainer import transfer
from t2rl.trainer.request import UNREGISTERED, Request
from t2rl.trainer.run_hparams import RunHParams

TRACKERS = ("wandb", "mlflow")
_MAX_SEED = 2**32 - 1
_FLAGS_TAKEN_FOR_HPARAMS = ("--output_dir", "--data_dir", "--random_seed", "--device")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that defines a run."""

    problem_name: str
    hparams_set: str
    problem_class: type[Problem]
    agent_class: type[Agent]
    model: type
    context: Context
    output_dir: pathlib.Path
    usr_dir: pathlib.Path | None
    accept_code_change: bool = False
    # The data folder, if only someone else's run names it.
    read_only_dir: pathlib.Path | None = None
    # What a resumed run has in place of defaults that have changed since it began.
    kept_defaults: Mapping[str, object] = dataclasses.field(default_factory=dict)
    # A stored run's policy is to act in another problem than the one that it learnt in.
    is_moved: bool = False
    trackers: tuple[str, ...] = ()
    # The text that names the registered callbacks, and those that were passed as objects.
    callbacks: str = ""
    callback_objects: tuple[object, ...] = ()

    @property
    def run_hparams(self) -> RunHParams:
        return self.context.read(RunHParams)

    @property
    def warm_start_from(self) -> pathlib.Path | None:
        return self.context.warm_start_from

    @functools.cached_property
    def fields(self) -> dict[str, Field]:
        return declared_fields(self.context.groups)

    def make_problem(self, stored_data: DataSource | None = None) -> Problem:
        """Returns a new problem with the run's settings."""
        _, was_reversed, was_copy = registry.parse_problem_name(self.problem_name)
        suffixes = {"was_reversed": was_reversed, "was_copy": was_copy}
        problem = self.problem_class(**(suffixes if any(suffixes.values()) else {}))
        problem.context = dataclasses.replace(self.context, stored_data=stored_data)
        return problem

    def require_data_parallel(self) -> None:
        if not self.agent_class.is_data_parallel:
            raise UsageError(
                f"The agent {self.run_hparams.agent} trains in one process. Start it without "
                "torchrun or --worker_gpu; t2rl-sweep runs several seeds side by side."
            )

    def hparams(self) -> dict[str, Any]:
        """Returns every value but the secrets, sorted, as JSON data."""
        return {name: plain(value) for name, value in sorted(self._values(secret=False).items())}

    def secrets(self) -> list[str]:
        return [str(value) for value in self._values(secret=True).values() if value]

    def settings(self) -> dict[str, object]:
        """Returns what defines the run besides its hyperparameters, as JSON data."""
        return {
            "problem": self.problem_name,
            "hparams_set": self.hparams_set,
            "agent": self.run_hparams.agent,
            "model": self.run_hparams.model,
            "seed": self.context.seed,
            "device": self.context.device,
            "data_dir": plain(self.context.data_dir),
            "usr_dir": plain(self.usr_dir),
            "warm_start_from": plain(self.warm_start_from),
        }

    def _values(self, *, secret: bool) -> dict[str, object]:
        values = self.context.values()
        return {n: values[n] for n, f in self.fields.items() if f.declaration.secret == secret}


def plain(value: object) -> Any:
    """Returns a hyperparameter's value as JSON data."""
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, pathlib.Path) else value


def folder_name(problem_name: str) -> str:
    return re.sub(r"[^\w.-]", "_", problem_name)


def absolute(path: PathLike | None) -> pathlib.Path | None:
    return files.user_path(path).resolve() if path else None


def resolve(
    request: Request,
    *,
    base_values: Mapping[str, object] | None = None,
    vet: Callable[[Plan], None] | None = None,
    resumed: Mapping[str, object] | None = None,
    spare: Collection[str] = (),
) -> Plan:
    """Looks up every name and checks every value.

    Args:
        request: The flags.
        base_values: A stored run's hparams, to stand in for the set's.
        vet: Sees the plan, and may refuse it, before any of its values is acted on.
        resumed: The `first_settings` of the stored run that this continues, unless `base_values`
            are given. A name that they predate has its `earlier` value, unless it is given.
        spare: Names that may go unread, since they were another problem's.
    """
    usr_dir.import_usr_dir(request.t2rl_usr_dir)
    try:
        values = request.set_values or base_values
        return _resolve(request, values, base_values or resumed, vet, spare)
    except IncompatibleError as error:
        fitting = [name for name in registry.list_hparams() if _fits(request, name)]
        cure = f" Sets that work with {request.problem}: {', '.join(fitting)}." if fitting else ""
        raise IncompatibleError(f"{error}{cure}") from error


def _fits(request: Request, hparams_set: str) -> bool:
    try:
        with console.silenced(), contextlib.redirect_stdout(io.StringIO()):
            _resolve(dataclasses.replace(request, hparams_set=hparams_set, overrides=()))
    except (Exception, SystemExit):
        # Nobody asked for this set, so its faults must not hide the error that is being explained.
        return False
    return True


def _resolve(
    request: Request,
    base_values: Mapping[str, object] | None = None,
    resumed: Mapping[str, object] | None = None,
    vet: Callable[[Plan], None] | None = None,
    spare: Collection[str] = (),
) -> Plan:
    problem_name, problem_class = find_problem(request)
    # Asked of an instance, since an environment's defaults can depend on its spaces.
    unconfigured = _probe(problem_class, *request.overrides)
    kept: dict[str, object] = {}
    is_older = _earlier_values(declared_fields(groups_of(problem_class)), resumed)
    if resumed and is_older and not base_values:
        # The default model and set may have changed since an older run began.
        kept = _kept_model(unconfigured, resumed)
        request = request.over(Request(hparams_set=str(resumed["hparams_set"])))
    if not hasattr(unconfigured, "headline_metric"):
        raise UsageError(f"{problem_name} has no headline_metric. Set it in its class.")
    source: Mapping[str, object] = {}
    if request.warm_start_from and (not base_values or request.set_values):
        # A resumed run has its shape already, and its source may be gone.
        source = resumed or transfer.source_of(request.warm_start_from)
    hparams_set = request.hparams_set or _default_set(unconfigured, source)
    if not hparams_set:
        raise UsageError(f"{problem_name} has no default_hparams_set. Name a set with --hparams.")
    hparams_set = problem_class.hparams_set_variants.get(hparams_set, hparams_set)
    set_function = None
    if base_values is None:
        hparams_set = registry.Registries.hparams.spelling(hparams_set)
        set_function = registry.Registries.hparams.untransformed(hparams_set)
        base_values = _set_values(hparams_set) | kept
        unconfigured = _probe(problem_class, base_values, *request.overrides, same=unconfigured)

    first_model = {"model": source["model"]} if source.get("model") else {}
    given = merge(declared_fields([RunHParams]), base_values, first_model, *request.overrides)
    agent_name, model_name = (cast(n, given.get(n) or "", str).strip() for n in ("agent", "model"))
    if not agent_name:
        raise UsageError(
            f"The set {hparams_set} names no agent. Derive it from a built-in set, or add "
            f"`agent`, one of: {', '.join(registry.list_agents())}."
        )
    usual_model = str(base_values.get("model") or getattr(unconfigured, "default_model", "") or "")
    if not (model_name or usual_model):
        raise UsageError(f"{problem_name} has no default_model. Name a model with --model.")
    names = {
        "agent": registry.Registries.agents.spelling(agent_name),
    }
    agent_class = registry.agent(names["agent"])
    names["model"], model = _find_model(model_name or usual_model, request)
    groups = (RunHParams, *groups_of(problem_class, agent_class, model))
    fields = declared_fields(groups)

    left_behind = _left_behind(usual_model, model, fields, set_function)
    base_values = {n: v for n, v in flattened(base_values).items() if n not in left_behind}
    kept |= _earlier_values(fields, resumed)
    base_values |= kept | transfer.shape_in(source, fields, model)
    values = merge(fields, base_values, *request.overrides) | names
    seed = whole_number("random_seed", request.random_seed or 0, 0, _MAX_SEED)
    folder = folder_name(problem_name)
    output_dir = files.user_path(request.output_dir or f"runs/{folder}/{hparams_set}-seed{seed}")
    callbacks = request.callbacks or ()
    callbacks = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    plan = Plan(
        problem_name=problem_name,
        hparams_set=hparams_set,
        problem_class=problem_class,
        agent_class=agent_class,
        model=model,
        context=Context(
            groups=build_groups(groups, values),
            dropped_groups=dropped_groups_of(problem_class, agent_class),
            seed=seed,
            device=choose_device(request.device or "auto"),
            asked_device=(request.device or "auto").strip().lower(),
            data_dir=absolute(request.data_dir),
            output_dir=output_dir.absolute(),
            warm_start_from=absolute(request.warm_start_from),
        ),
        output_dir=output_dir,
        accept_code_change=bool(request.accept_code_change),
        kept_defaults=kept,
        trackers=_trackers(request.tracker),
        callbacks=_callback_text(callbacks),
        callback_objects=tuple(each for each in callbacks if not isinstance(each, str)),
        usr_dir=absolute(request.t2rl_usr_dir)
        or usr_dir.path_defining(problem_class, agent_class, model, set_function),
    )
    if ranks.launched_count() > 1:
        plan.require_data_parallel()
    if vet:
        vet(plan)
    agent_class.check_fit(plan.make_problem(), model)
    for name in (name for name in values if name not in fields and name not in spare):
        of_the_set = name in base_values and not suggest(name, fields)
        raise (IncompatibleError if of_the_set else UsageError)(
            f"Unknown hyperparameter {quoted(name)}: nothing in the problem {problem_name}, the "
            f"agent {names['agent']} or the model {names['model']} reads it."
            f"{suggest(name, [*fields, *_FLAGS_TAKEN_FOR_HPARAMS])}{_other_reader(name)} "
            "--hparams_help lists those that are read."
            + " An argument of the environment goes in --env_kwargs."
            * ("env_kwargs" in fields)
        )
    return plan


def _trackers(given: object) -> tuple[str, ...]:
    names = {name.strip() for name in str(given or "").lower().split(",")} - {"", "none"}
    for name in sorted(names.difference(TRACKERS)):
        raise UsageError(
            f"Unknown tracker {quoted(name)}.{suggest(name, TRACKERS)} Give wandb, mlflow or none. "
            "TensorBoard's files are always written."
        )
    for name in sorted(names):
        # The folder that wandb writes to would be found too, as a package with no origin.
        if not getattr(importlib.util.find_spec(name), "origin", None):
            raise UsageError(
                f"--tracker={name} needs the package {name}. Install it with pip install "
                f"'.[{name}]', or give --tracker=none."
            )
    return tuple(sorted(names))


def _callback_text(given: Sequence[object]) -> str:
    text = calls.canonical("calls", [each for each in given if isinstance(each, str)])
    for call in calls.calls(text):
        registry.Registries.callbacks.spelling(call.name)
    return text


def _probe(
    problem_class: type[Problem], *layers: Mapping[str, object], same: Problem | None = None
) -> Problem:
    """Returns a problem with only the values that build its environment; `same` if it has them.

    A stored run's values must not come here, since nothing has vetted them yet.
    """
    groups = groups_of(problem_class)
    fields = {n: f for n, f in declared_fields(groups).items() if f.declaration.form}
    values = {n: value for n, value in merge(fields, {}, *layers).items() if n in fields}
    if same and all(same.context.values().get(n) == value for n, value in values.items()):
        return same
    problem = problem_class()
    if values:
        building = [group for group in groups if declared_fields([group]).keys() & values.keys()]
        problem.context = Context(groups=build_groups(building, values))
    return problem


def _other_reader(name: str) -> str:
    """Names the general agent that has a hyperparameter, such as the one with a memory."""
    for agent in ("ppo", "dqn", "sac", "td3"):
        if name in declared_fields(groups_of(registry.agent(agent))):
            return f" The agent {agent} reads it."
    return ""


def _earlier_values(
    fields: Mapping[str, Field], resumed: Mapping[str, object] | None
) -> dict[str, object]:
    """Returns the `earlier` value of each name that a stored run predates.

    A run that holds that value also predates a default of None, which leaves it to the problem.
    """
    return {
        name: field.earlier
        for name, field in fields.items()
        if resumed and field.declaration.earlier is not ...
        if name not in resumed or (field.default is None and resumed[name] == field.earlier)
    }


def _kept_model(problem: Problem, resumed: Mapping[str, object]) -> dict[str, object]:
    """Returns an older run's model, if its problem now picks another from its observations."""
    is_picked = isinstance(getattr(type(problem), "default_model", None), property)
    has_changed = is_picked and resumed.get("model") != problem.default_model
    return {"model": resumed.get("model")} if has_changed else {}


def _left_behind(
    usual_model: str, model: object, fields: Mapping[str, Field], set_function: object
) -> set[str]:
    """Returns the names of the set's values that go with a model which the user has replaced."""
    try:
        usual = registry.model(usual_model)
        replaced = declared_fields(groups_of(usual) if usual is not model else ())
    except Exception:
        # The run does not use this model, so it may be missing or broken.
        return set()
    # A built-in set cannot mean a user's hparam that happens to have the same name.
    is_built_in_set = is_built_in(set_function)
    return {
        name
        for name in replaced
        if name not in fields or (is_built_in_set and not is_built_in(fields[name].declared_in))
    }


def _default_set(problem: Problem, source: Mapping[str, object]) -> str:
    """Returns the problem's set, unless a warm start's source has another kind of policy."""
    own, theirs = getattr(problem, "default_hparams_set", ""), str(source.get("hparams_set"))
    if own and theirs in registry.Registries.hparams:
        names = [str(each.get("agent")) for each in (_set_values(own), source)]
        if all(name in registry.Registries.agents for name in names):
            return theirs if transfer.policies_differ(*map(registry.agent, names)) else own
    return own


def _given(kind: str, name: str, request: Request) -> Any:
    if kind not in request.objects:
        raise UsageError(
            f"The {kind} {quoted(name)} was a Python object, which a run does not store. Pass it "
            f"again in Python, as in t2rl.load(output_dir, {kind}=...), or register it for the "
            "commands."
        )
    return request.objects[kind]


def _find_model(name: str, request: Request) -> tuple[str, Any]:
    if name.startswith(UNREGISTERED):
        return name, _given("model", name, request)
    return registry.Registries.models.spelling(name), registry.model(name)


def find_problem(request: Request) -> tuple[str, type[Problem]]:
    """Returns the name as a run records it, however it was typed, and the class."""
    if not (name := request.problem):
        raise UsageError("Name a problem with --problem. --registry_help lists them.")
    if name.startswith(UNREGISTERED):
        return name, _given("problem", name, request)
    is_known = name in registry.problem_registry(name)
    if not is_known and re.fullmatch(r"[A-Z][\w/.-]*-v\d+|[\w-]+/[\w.-]+-v\d+", name):
        name = f"gym:{name}"
    spec = registry.parse_problem_name(name)
    kind = registry.problem_registry(spec.base_name)
    found = kind[spec.base_name]
    if not (isinstance(found, type) and issubclass(found, Problem)):
        raise UsageError(f"{name} cannot be trained: it does not derive from t2rl.problem.Problem.")
    if spec.base_name != name and not found.supports_suffixes:
        raise UsageError(f"{spec.base_name} has no inputs and targets for _rev or _copy to act on.")
    return kind.spelling(spec.base_name) + name[len(spec.base_name) :], found


def _set_values(name: str) -> dict[str, object]:
    try:
        hparams = registry.hparams(name)
    except T2RLError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"The set {name} failed{usr_dir.describe_failure(error)}") from error
    if not isinstance(hparams, HParams):
        raise UsageError(f"The set {name} must return an HParams, not {type(hparams).__name__}.")
    return hparams.values()
