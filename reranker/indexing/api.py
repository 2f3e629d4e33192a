"""Turns the replies of a search API into one result page for each query."""

from threading import Event
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from reranker.config import ApiConfig, convert, from_environment
from reranker.engines import templates
from reranker.errors import InputError
from reranker.formats.pages import Page
from reranker.formats.records import Record
from reranker.formats.replies import result
from reranker.formats.results import clean
from reranker.fusion.lists import field_values
from reranker.indexing.api_client import ApiClient, ApiError
from reranker.indexing.presets import with_preset

_COMMON_WORD = "water"  # nearly any engine has results for it


class _Reply(NamedTuple):
    rows: list[Record]
    error: str
    engines_down: set[str]  # those behind a metasearch engine


class Api:
    """A search API. `name` and `config` are those of its `[collect.NAME]` section."""

    def __init__(self, name: str, config: ApiConfig) -> None:
        self._secrets: set[str] = set()
        self._config = config = convert(self._with_secrets(with_preset(config)), ApiConfig, f"[collect.{name}]")
        self._template = {"params": config.params, "json": config.body}
        if not config.url or urlsplit(config.url).scheme not in ("http", "https") or config.results is None:
            raise InputError(f"[collect.{name}] needs an http(s) url, and results: the path of the list in a reply")
        if "query" not in templates.placeholders(self._template):
            raise InputError(f'[collect.{name}] never sends the query: set a param, as in q = "{{{{query}}}}"')
        if config.pages > 1 and not config.paging:
            raise InputError(f'[collect.{name}] asks for several pages: add paging = {{ param = "page" }}')
        self._client = ApiClient(config)
        # The latest reply that had results, and its query. Errors that came with results do not stop the API.
        self._good_reply, self._good_query = _Reply([], "", set()), _COMMON_WORD

    def page(self, text: str, query_id: str, stopping: Event) -> Page:
        """All the pages of the query `text`, as one. Setting `stopping` ends any wait with an `ApiError`."""
        rows: list[Record] = []
        previous: list[Record] = []
        for number in range(self._config.pages):
            reply = self._ask(text, stopping, number=number, results_so_far=len(rows))
            if not reply.rows and not self._is_really_empty(reply, stopping):
                raise ApiError(f"it answered with an error: {self._without_secrets(reply.error)[:200]}")
            if not reply.rows or reply.rows == previous:  # past the end, some APIs repeat their last page
                break
            rows += reply.rows
            previous = reply.rows
        return Page.of(text, query_id, rows)

    def _is_really_empty(self, reply: _Reply, stopping: Event) -> bool:
        """Whether a reply with no results means that there are none, and not that the API failed."""
        no_results = self._config.no_results
        if reply.error in ("", self._good_reply.error) or (no_results and no_results in reply.error):
            return True
        if not reply.engines_down:
            return False
        # SearXNG names the engines that are down, but not those that work. Some do, if another query finds
        # results without the same engines.
        if not reply.engines_down <= self._good_reply.engines_down:
            self._ask(self._good_query, stopping)
        return reply.engines_down <= self._good_reply.engines_down

    def _ask(self, text: str, stopping: Event, number: int = 0, results_so_far: int = 0) -> _Reply:
        request, paging = templates.fill(self._template, {"query": text}), self._config.paging
        if paging and number:
            place = "json" if paging.param in (self._config.body or ()) else "params"
            offset = number * paging.step if paging.step else results_so_far
            request[place][paging.param] = paging.start + offset
        reply = self._read(self._client.ask(request, stopping))
        if reply.rows:
            self._good_reply, self._good_query = reply, text
        return reply

    def _read(self, body: Any) -> _Reply:
        results_path, error_path = self._config.results or "", self._config.error
        rows = [self._row(entry) for entry in field_values(body, results_path)]
        if rows and not any(row["url"] for row in rows):
            raise ApiError("none of its results has a URL: check results and fields in the config")
        error = " ".join(map(str, field_values(body, error_path))) if error_path else ""
        if not rows and not error and not isinstance(_at(body, results_path), list):
            raise ApiError(f"its reply has no list at {results_path!r}: check results in the config")
        return _Reply(rows, error, _engine_names(_at(body, error_path)) if error_path else set())

    def _row(self, entry: Any) -> Record:
        try:
            chosen = {name: next(iter(field_values(entry, path)), None) for name, path in self._config.fields.items()}
            return clean({"url": None} | result(entry) | chosen | {"rank": None})
        except (ValueError, TypeError, AttributeError) as why:
            raise ApiError(f"a result cannot be read ({why}): check results and fields in the config") from None

    def _with_secrets(self, value: Any) -> Any:
        """Fills in each `${VARIABLE}`, and remembers its value so that messages can hide it."""
        if isinstance(value, dict):
            return {name: self._with_secrets(item) for name, item in value.items() if item is not None}
        if isinstance(value, str) and "${" in value:
            for part in value.split("${")[1:]:
                self._secrets.add(from_environment("${" + part.partition("}")[0] + "}"))
            return from_environment(value)
        return value

    def _without_secrets(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text


def _at(body: Any, path: str) -> Any:
    for name in filter(None, path.split(".")):
        body = body.get(name) if isinstance(body, dict) else None
    return body


def _engine_names(errors: Any) -> set[str]:
    """From SearXNG's pairs of engine and cause. A cause is translated, and later gains "Suspended: "."""
    if not isinstance(errors, list):
        return set()
    return {str(pair[0]) for pair in errors if isinstance(pair, list) and pair}
