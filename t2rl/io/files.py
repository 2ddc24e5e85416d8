"""Reads users' files within stated limits, and writes files atomically."""

import ast
import contextlib
import csv
import errno
import io
import json
import os
import pathlib
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import filelock
import yaml

from t2rl.errors import T2RLError, UsageError

PathLike = str | os.PathLike[str]

MEGABYTE = 2**20
MAX_DEPTH = 50
MAX_YAML_VALUES = 1_000_000
MAX_YAML_ITEMS = 10_000
MAX_LINE_CHARACTERS = 1_000_000
PARTIAL_SUFFIX = ".partial"
PARTIAL_PATTERN = f".*.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)


class WriteError(T2RLError, OSError):
    """A file that could not be written."""


def user_path(path: PathLike) -> pathlib.Path:
    """Returns a path that a user wrote, with `~` expanded."""
    if "\0" in os.fspath(path):
        raise UsageError(f"The path {path!r} holds a NUL. In a config, write paths with / only.")
    try:
        return pathlib.Path(path).expanduser()
    except RuntimeError:
        raise UsageError(f"The path {path} names an unknown user. Yours begin with ~/.") from None


def new_file(name: PathLike) -> pathlib.Path:
    """Returns the path of a file that a user asked to have written."""
    path = user_path(name)
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"Cannot write {path}. Name a file in a folder that exists.")
    return path


def read_bytes(path: pathlib.Path, *, max_megabytes: int) -> bytes:
    """Returns a file's content, refusing one above the limit."""
    limit = max_megabytes * MEGABYTE
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            too_large = size > limit
            # Asking for the whole limit would allocate it, which takes longer than a small read.
            content = b"" if too_large else file.read(size + 1)
            if len(content) > size:  # A pipe reports no size, so the read is bounded too.
                content += file.read(limit + 1 - len(content))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if too_large or len(content) > limit:
        raise UsageError(f"{path} is larger than the limit of {max_megabytes} MB.")
    return content


def read_text(path: pathlib.Path, *, max_megabytes: int) -> str:
    """Returns the text of a UTF-8 or UTF-16 file, without a byte-order mark."""
    return decoded(read_bytes(path, max_megabytes=max_megabytes), path)


def decoded(content: bytes, path: pathlib.Path) -> str:
    """Returns the text of what was read from `path`."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from error


def read_lines(path: pathlib.Path) -> Iterator[str]:
    """Yields the lines of a text file of any size, without a byte-order mark or line ends."""
    try:
        with (
            path.open("rb") as raw,
            io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), newline="\n") as file,
        ):
            yield from lines_of(file, path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def lines_of(file: IO[str], name: object) -> Iterator[str]:
    """Yields the lines of a stream that was opened with a line feed as its `newline`.

    As for `wc` and `paste`, only a line feed ends a line, so that parallel files stay aligned.
    In a text without any, carriage returns do.
    """
    try:
        for index, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")):
            if len(line) > MAX_LINE_CHARACTERS:
                raise UsageError(
                    f"{name} has a line above the limit of {MAX_LINE_CHARACTERS:,} characters. "
                    "Split it, and save the file with LF or CRLF line ends."
                )
            if index or line.endswith("\n"):
                yield line.rstrip("\r\n")
            else:
                yield from line.removesuffix("\r").split("\r")
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not UTF-8. Save it as UTF-8.") from error


def _unique_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice")
        mapping[key] = value
    return mapping


def parse_json(content: bytes, path: pathlib.Path) -> Any:
    """Parses what was read from `path`, refusing repeated keys."""
    text = decoded(content, path)
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from error
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply.") from None


def read_json(path: pathlib.Path, *, max_megabytes: int, version: int | None = None) -> Any:
    """Returns a JSON file's data, refusing a `format_version` above `version`."""
    match content := parse_json(read_bytes(path, max_megabytes=max_megabytes), path):
        case {"format_version": int(found)} if version and found > version:
            raise UsageError(f"{path} was written by a later t2rl. Upgrade t2rl to read it.")
    return content


class _UniqueKeyLoader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique_keys([(key.value, key) for key, _ in node.value if isinstance(key.value, str)])
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        # YAML 1.1 reads 010 as 8 and 1:30 as 90. As in YAML 1.2, they are 10 and text.
        if isinstance(node, yaml.ScalarNode) and node.tag.endswith((":int", ":float")):
            if ":" in node.value:
                return node.value
            if re.fullmatch(r"[-+]?0\d+", node.value):
                return int(node.value)
        return super().construct_object(node, deep)


def _check_yaml_size(text: str) -> None:
    """Counts values as aliases would expand them, without expanding any."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    # The events that each open collection has room for. A mapping's entry takes two.
    room = [MAX_YAML_VALUES]
    for event in yaml.parse(text, yaml.CSafeLoader):
        room[-1] -= isinstance(event, yaml.NodeEvent)
        if room[-1] < 0:
            raise ValueError(f"a list or mapping is above the limit of {MAX_YAML_ITEMS:,} items")
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            room.append(MAX_YAML_ITEMS * (1 + isinstance(event, yaml.MappingStartEvent)))
        elif isinstance(event, yaml.CollectionEndEvent):
            room.pop()
            anchor, count_at_start = opened.pop()
            sizes[anchor] = count - count_at_start
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise ValueError(f"the alias *{event.anchor} contains itself")
            count += sizes.get(event.anchor, 0)
        count += 1
        if len(opened) > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH}")
        if count > MAX_YAML_VALUES:
            raise ValueError(f"it expands to more than the limit of {MAX_YAML_VALUES:,} values")


def read_yaml(path: pathlib.Path, *, max_megabytes: int = 1) -> Any:
    """Returns the plain data of a YAML file, refusing repeated keys and alias bombs."""
    text = read_text(path, max_megabytes=max_megabytes)
    try:
        _check_yaml_size(text)
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        has_odd_space = re.search(r"(?m)^ *\t|\xa0", text)
        cure = " Replace its tabs or no-break spaces with spaces." if has_odd_space else ""
        raise UsageError(f"Cannot read {path}{line} as YAML: {cause}.{cure}") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path} is not plain text (position {error.position}).") from None
    except ValueError as error:
        raise UsageError(f"Cannot read {path} as YAML: {error}.") from error
    except (LookupError, AttributeError, TypeError):
        raise UsageError(f"Cannot read {path} as YAML: a value does not fit its !!tag.") from None


def parse_python(source: str | bytes, where: str) -> ast.Module:
    """Parses Python source without running it."""
    try:
        return ast.parse(source)
    except SyntaxError as error:
        line = f" (line {error.lineno})" if (error.lineno or 1) > 1 else ""
        raise UsageError(f"{where} is not valid Python{line}: {error.msg}.") from error
    except (ValueError, RecursionError, MemoryError):
        raise UsageError(f"{where} is not Python text, or is nested too deeply.") from None


@contextlib.contextmanager
def writing(path: pathlib.Path) -> Iterator[None]:
    """Turns a failure to write `path` into a WriteError that names it."""
    try:
        yield
    except OSError as error:
        # The code that supplies the content may fail to read something else.
        is_ours = error.errno in _DISK_ERRORS or path.name in str(error.filename or "")
        if isinstance(error, WriteError) or not is_ours:
            raise
        failure = WriteError(
            f"Cannot write to {path}: {error.strerror}. "
            "Once that is put right, the same command resumes."
        )
        failure.errno = error.errno
        raise failure from error


@contextlib.contextmanager
def atomic_writer(path: pathlib.Path) -> Iterator[IO[bytes]]:
    """Yields a file that replaces `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def lock_output_dir(lock_path: pathlib.Path, user: str) -> filelock.BaseFileLock:
    """Makes the folder of `lock_path`, and returns its lock, acquired for a `run` or a `sweep`."""
    folder, lock = lock_path.parent, filelock.FileLock(lock_path, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return lock.acquire().lock
    except filelock.Timeout:
        raise UsageError(
            f"Another live {user} is using {folder}. Wait for it, or use another --output_dir."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Cannot write to {folder}: {error.strerror}. Use another --output_dir."
        ) from error


def write_bytes(path: pathlib.Path, content: bytes) -> None:
    with atomic_writer(path) as file:
        file.write(content)


def write_text(path: pathlib.Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    def inert(cell: object) -> object:
        # A spreadsheet would run text that begins like a formula.
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-+=@]", cell) else cell

    text = io.StringIO()
    csv.writer(text).writerows([columns, *([inert(row[name]) for name in columns] for row in rows)])
    return text.getvalue()


def write_json(path: pathlib.Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")
