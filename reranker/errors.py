"""Every error that reranker raises on purpose. A message is one line: the cause, then the fix.

A message names an option as Python does, in backticks. The command line shows that as its flag.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


class RerankerError(Exception):
    """The root of the tree."""


class InputError(RerankerError, ValueError):
    """A file, setting, method or query that cannot be used as it is."""


class UnknownIndexError(InputError):
    """A name or pattern that matches no engine."""


class MissingFieldError(InputError):
    """An index that lacks a field which the config needs."""


class ResultWindowError(InputError):
    """A page that lies deeper than the indices allow."""


class ModelError(RerankerError):
    """An embedding or reranking model that cannot be loaded, or that fails."""


class Cancelled(RerankerError):
    """Nobody waits for the search any more."""


class ClusterError(RerankerError):
    """A cluster that is down or refuses.

    Attributes:
        status: its HTTP status, or 0 if it gave none.
        type: its type of error, such as "index_closed_exception". Empty if it gave none.
        root_type: the type of the root cause, which `type` may only wrap.
        reply: its own error object, if it sent one.
    """

    def __init__(self, message: str, status: int = 0, type: str = "", root_type: str = "", reply: Any = None) -> None:
        super().__init__(message)
        self.status = status
        self.type = type
        self.root_type = root_type or type
        self.reply = reply


class DeadlineExceeded(ClusterError):
    """No answer within the deadline."""

    def __init__(self, message: str = "timed out: no answer in time", status: int = 504) -> None:
        super().__init__(message, status, "timeout_exception")


class SearchError(ClusterError):
    """Engines failed, and what is left is no answer. It has their status and type, if they all agree.

    Attributes:
        errors: the error of each engine that failed.
        failures: the same as text.
    """

    def __init__(self, message: str, errors: Mapping[str, RerankerError], status: int | None = None) -> None:
        causes = [error for error in errors.values() if isinstance(error, ClusterError)]
        is_shared = len(causes) == len(errors) and len({(cause.status, cause.type) for cause in causes}) == 1
        if status is None and is_shared and causes[0].status:
            super().__init__(message, causes[0].status, causes[0].type, causes[0].root_type)
        else:
            are_callers_mistakes = {cause.status for cause in causes} == {400}
            super().__init__(message, status or (400 if are_callers_mistakes else 503))
        self.errors = dict(errors)
        self.failures = {name: str(error) for name, error in errors.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return SearchError, (str(self), self.errors), self.__dict__  # so that it can leave a worker process


def some(names: Iterable[str], most: int = 12) -> str:
    """Names for a message, cut short where there are many."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a `name` that is not among the `known` ones of its `kind`, with the nearest as a hint."""
    known = list(known)
    close = get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    return InputError(f"unknown {kind} {name!r}: {hint}choose from {some(known, 20)}")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the imports of an optional dependency."""
    try:
        yield
    except ImportError as error:
        raise RerankerError(f"this needs the {extra!r} extra: pip install 'opensearch-reranker[{extra}]'") from error
