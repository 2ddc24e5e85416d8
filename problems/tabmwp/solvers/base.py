"""The interface of a solver, and its hyperparameters."""

import abc
import collections
import contextlib
import dataclasses
import pathlib
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from t2rl.errors import T2RLError, UsageError
from t2rl.hparams import HParamGroup, hparam

# DI-engine's names for its recordings.
RECORDINGS = "model_in_out*.txt"


class SolverError(T2RLError):
    """The solver could not answer. Nothing is scored for the call."""


def checked_address(name: str, url: str) -> urllib.parse.SplitResult:
    """Returns the parts of a server's address. The error never quotes it: it may hold a secret."""
    with contextlib.suppress(ValueError):
        address = urllib.parse.urlsplit(url)
        is_one_word = url.isprintable() and " " not in url
        # Reading the port is what checks it.
        has_host = address.hostname and address.port != 0
        if is_one_word and has_host and address.scheme in ("http", "https"):
            return address
    raise UsageError(f"{name} must look like http://localhost:8000/v1.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SolverHParams(HParamGroup):
    """The language model that answers."""

    solver: str = hparam(
        "local",
        "A transformers model, an OpenAI-compatible server, or recorded replies.",
        choices=("local", "openai", "replay"),
    )
    solver_model: str | None = hparam(
        None,
        "The model's name or folder. Locally, none is SmolLM2-135M-Instruct.",
        aliases=("engine",),
    )
    chat: bool | None = hparam(
        None, "Send the prompt as a chat message. none means yes to a server, no locally."
    )
    system_prompt: str = hparam(
        "Answer the last question only. End your reply with: The answer is <answer>.",
        "What a chat model is told first; empty for nothing.",
    )
    max_tokens: int = hparam(512, "The longest reply.", at_least=1)
    temperature: float = hparam(0.0, "0 takes the likeliest token.", at_least=0, at_most=2)
    top_p: float = hparam(1.0, "The probability mass sampled from.", above=0, at_most=1)
    frequency_penalty: float = hparam(
        0.0, "Taken from a token's logit for each use in the reply.", at_least=-2, at_most=2
    )
    presence_penalty: float = hparam(
        0.0, "Taken from a token's logit once it is in the reply.", at_least=-2, at_most=2
    )
    solver_dtype: str = hparam(
        "auto",
        "Local: auto is 16 bits where the hardware has them, else float32.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    solver_batch_tokens: int = hparam(
        4096,
        "Local: the most prompt tokens in one batch.",
        at_least=1,
        may_change=True,
        takes_memory=True,
    )
    prefix_cache_megabytes: int = hparam(
        512,
        "Local: memory for the shots' keys and values.",
        at_least=0,
        may_change=True,
        takes_memory=True,
    )
    base_url: str | None = hparam(
        None,
        "Server: its address, ending in /v1; none uses OPENAI_BASE_URL or OpenAI's.",
        may_change=True,
    )
    api_key: str | None = hparam(
        None, "Server: the key; none uses OPENAI_API_KEY, which is safer.", secret=True
    )
    max_concurrency: int = hparam(
        8, "Server: calls in flight at once.", at_least=1, at_most=256, may_change=True
    )
    max_calls: int | None = hparam(
        None, "Server: the command stops rather than make more calls.", at_least=0, may_change=True
    )
    max_retries: int = hparam(
        4, "Server: further tries after a time-out, 429 or 5xx.", at_least=0, may_change=True
    )
    timeout_seconds: float = hparam(
        120.0, "Server: the wait for a reply.", above=0, may_change=True
    )
    replay_file: pathlib.Path | None = hparam(
        None, "Replay: DI-engine's recorded replies, or the folder of them."
    )
    reply_cache_dir: pathlib.Path | None = hparam(
        None, "Where replies are kept; none uses the user's cache folder.", may_change=True
    )

    def check(self) -> None:
        if (self.solver == "replay") != bool(self.replay_file):
            raise UsageError(
                "solver=replay and replay_file=FILE go together. Give both or neither."
            )
        if self.base_url:
            if self.solver != "openai":
                raise UsageError("base_url is for a server. Add solver=openai, or leave it out.")
            address = checked_address("base_url", self.base_url)
            if address.username or address.password or address.query:
                raise UsageError("base_url is stored with the run. Put secrets in OPENAI_API_KEY.")

    def sampling(self) -> dict[str, Any]:
        """Returns the settings that shape a reply, under the names that servers use."""
        names = ("max_tokens", "temperature", "top_p", "frequency_penalty", "presence_penalty")
        return {name: getattr(self, name) for name in names}

    def messages(self, prompt: str) -> list[dict[str, str]]:
        """Returns a prompt as a chat."""
        turns = (("system", self.system_prompt), ("user", prompt))
        return [{"role": role, "content": content} for role, content in turns if content]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Query:
    """One prompt.

    Attributes:
        prompt: Examples separated by empty lines, the question last.
        lead, target: The likelihood asked for is that of `target`, in a reply opening with `lead`.
        pid, shot_pids: The ids of the question, and of the shots in the prompt's order.
    """

    prompt: str
    lead: str = ""
    target: str = ""
    pid: str = ""
    shot_pids: tuple[str, ...] = ()


class Solver(abc.ABC):
    """Answers queries.

    Its methods yield results as they finish, in groups keyed by the query's
    position, so that the cache can keep each group at once. A query that is left
    out has no answer, and is not scored.

    Attributes:
        gives_likelihood: Whether `log_likelihoods` works.
        usage: Counts of the work done, such as calls and tokens.
    """

    gives_likelihood = False

    def __init__(self) -> None:
        self.usage: collections.Counter[str] = collections.Counter()

    @abc.abstractmethod
    def replies(self, queries: Sequence[Query]) -> Iterator[Mapping[int, str]]: ...

    def log_likelihoods(self, queries: Sequence[Query]) -> Iterator[Mapping[int, float]]:
        raise NotImplementedError

    def answers(self, queries: Sequence[Query]) -> Iterator[Mapping[int, tuple[str, float]]]:
        """Yields replies with likelihoods. Override it if one pass can give both."""
        values = {i: value for group in self.log_likelihoods(queries) for i, value in group.items()}
        for group in self.replies(queries):
            yield {index: (reply, values[index]) for index, reply in group.items()}

    def identity(self) -> Mapping[str, Any] | None:
        """Returns all that decides a result besides the query, or None to skip the cache."""
        return None

    def recorded(self) -> tuple[set[str], set[str]] | None:
        """Returns the only question ids and shot ids that can be asked about, if limited."""
        return None

    def close(self) -> None:  # noqa: B027
        """Releases the model or connection."""
