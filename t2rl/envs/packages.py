"""Finds the package that an environment comes from, or says how to install it."""

import functools
import importlib
import importlib.metadata
import importlib.util
import pathlib
import re
import types
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs import registration

from t2rl.errors import UsageError, suggest
from t2rl.io import console

_EXTRA_OF_MODULE = {
    "Box2D": "box2d",
    "gymnasium_robotics": "robotics",
    "minatar": "minatar",
    "minigrid": "minigrid",
    "mpe2": "mpe",
    "mujoco": "mujoco",
}
_MODULE_OF_IDS = {
    "MinAtar/": "minatar",
    "MiniGrid-|BabyAI-": "minigrid",
    "Fetch|Hand[A-Z]|AdroitHand|(Point|Ant)Maze_|FrankaKitchen": "gymnasium_robotics",
}
_REGISTERING_FILES = ("__init__.py", "*/__init__.py", "*regist*.py", "*/*regist*.py")


def explained(error: BaseException) -> str:
    """Returns an error's text or, if it comes of a missing extra, how to install that."""
    cause: BaseException | None = error
    while cause:
        module = str(cause.name).partition(".")[0] if isinstance(cause, ImportError) else ""
        if module in _EXTRA_OF_MODULE and isinstance(cause, ModuleNotFoundError):
            extra = _EXTRA_OF_MODULE[module]
            return f"{module} is not installed. In t2rl's checkout, run: pip install '.[{extra}]'"
        cause = cause.__cause__
    return str(error)


def spec_of(env_id: str) -> registration.EnvSpec:
    """Returns the spec of `Id` or `module:Id`, importing the installed package that registers it.

    An id without a version means the latest.
    """
    module, _, bare = env_id.strip().rpartition(":")
    try:
        for each in [module] if module else _registering_modules(bare):
            importlib.import_module(each)
        if _versioned(bare) not in gymnasium.registry:
            # Gymnasium no longer calls these itself.
            namespace = bare.partition("/")[0]
            for plug_in in importlib.metadata.entry_points(group="gymnasium.envs", name=namespace):
                plug_in.load()()
        return gymnasium.spec(_versioned(bare))
    except ImportError as error:
        raise UsageError(f"Gymnasium cannot make {env_id}: {explained(error)}") from error
    except gymnasium.error.Error as error:
        hint = "" if "Did you mean" in str(error) else suggest(bare, gymnasium.registry)
        if re.search(r"_v\d+$", bare):
            hint = " Name a PettingZoo game as in --problem=pettingzoo:mpe2.simple_spread_v4."
        elif not isinstance(error, gymnasium.error.DeprecatedEnv | gymnasium.error.VersionNotFound):
            hint += (
                f" If a module registers it, write gym:<module>:{bare}; for a file of your own, "
                "add --t2rl_usr_dir=<file>."
            )
        raise UsageError(f"Gymnasium cannot make {env_id}: {error}{hint}") from error


def make(spec: registration.EnvSpec, /, **options: Any) -> gymnasium.Env:
    """Does what `gymnasium.make` does, and mends what keeps a package's environments from it."""
    if str(spec.entry_point).startswith("gymnasium_robotics."):
        # Version 1.4.2 compares joint types with NumPy integers, which MuJoCo 4's never equal.
        utilities: Any = importlib.import_module("gymnasium_robotics.utils.mujoco_utils")
        mujoco = importlib.import_module("mujoco")
        joints = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
        mended = vars(mujoco) | {"mjtJoint": types.SimpleNamespace(**joints)}
        utilities.mujoco = types.SimpleNamespace(**mended)
    elif str(spec.entry_point).startswith("gymnasium.envs.mujoco."):
        # It would repeat a warning for each copy, also in a file in the working directory.
        mujoco = importlib.import_module("mujoco")
        mujoco.set_mju_user_warning(mujoco.get_mju_user_warning() or _warn_once)
    return gymnasium.make(spec, **options)


@functools.lru_cache
def _warn_once(message: str) -> None:
    console.warn(f"MuJoCo: {message}")


def _versioned(env_id: str) -> str:
    namespace, name, version = registration.parse_env_id(env_id)
    if version is None:
        version = registration.find_highest_version(namespace, name)
    return registration.get_env_id(namespace, name, version)


def _registering_modules(env_id: str) -> Iterator[str]:
    """Yields modules that may register the id, for as long as it is not registered."""
    if _versioned(env_id) in gymnasium.registry:
        return
    if known := [module for ids, module in _MODULE_OF_IDS.items() if re.match(ids, env_id, re.I)]:
        yield from known
        return
    # Only the first word, since the rest of an id is often computed.
    word = re.match(r"[A-Z]*[a-z]*", env_id)[0] or env_id  # type: ignore[index]
    mention = re.compile(rf"""\bregister\(\s*(id\s*=\s*)?f?["']{re.escape(word)}""".encode())
    for module, folder in _packages_on_gymnasium():
        files = (file for pattern in _REGISTERING_FILES for file in folder.glob(pattern))
        if any(mention.search(file.read_bytes()) for file in files):
            yield module
            if _versioned(env_id) in gymnasium.registry:
                return


def _packages_on_gymnasium() -> Iterator[tuple[str, pathlib.Path]]:
    for distribution in importlib.metadata.distributions():
        if any(each.lower().startswith("gymnasium") for each in distribution.requires or ()):
            names = {file.parts[0] for file in distribution.files or ()}
            names.update((distribution.read_text("top_level.txt") or "").split())
            names.add(distribution.name.replace("-", "_"))  # An editable install lists no files.
            for name in sorted(filter(str.isidentifier, names - {"t2rl", "gymnasium"})):
                spec = importlib.util.find_spec(name)
                for folder in (spec and spec.submodule_search_locations) or ():
                    yield name, pathlib.Path(folder)
