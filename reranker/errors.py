"""Every error that reranker raises on purpose. A message is one line: the cause, then the mend."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class RerankerError(Exception):
    """The root of the tree."""


class InputError(RerankerError, ValueError):
    """A file, setting, method or query that cannot be used as it is."""


class UnknownIndexError(InputError):
    """A name or pattern that matches no engine."""


class ClusterError(RerankerError):
    """A cluster that is down or refuses. `status` is its HTTP status, or 0 if it gave none."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class ModelError(RerankerError):
    """An embedding or reranking model that cannot be loaded, or that fails."""


class DeadlineExceeded(ClusterError):
    """No answer within the deadline."""


class SearchError(ClusterError):
    """Engines failed, and what is left is no answer. `failures` says why each did."""

    def __init__(self, message: str, failures: dict[str, str], status: int) -> None:
        super().__init__(message, status)
        self.failures = failures


def some(names: Iterable[str], most: int = 12) -> str:
    """Names for a message, cut short where there are many."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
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
