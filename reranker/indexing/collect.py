"""Asks HTTP search APIs, and records their pages."""

import logging
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event, Lock
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
import requests

from reranker.config import ApiConfig, convert, from_environment
from reranker.engines import templates
from reranker.errors import InputError, RerankerError, unknown
from reranker.formats.pages import Page, same_query
from reranker.formats.replies import result
from reranker.formats.results import clean
from reranker.formats.text import decode_json
from reranker.fusion.lists import field_values
from reranker.indexing.recording import Recorder
from reranker.indexing.writing import Progress

PRESETS: dict[str, dict[str, Any]] = {
    "searxng": {
        "params": {"q": "{{query}}", "format": "json"},
        "results": "results",
        "error": "unresponsive_engines",
        "paging": {"param": "pageno"},
    },
    "serpapi": {
        "url": "https://serpapi.com/search.json",
        "params": {"engine": "google", "q": "{{query}}", "api_key": "${SERPAPI_API_KEY}"},
        "results": "organic_results",
        "error": "error",
        "no_results": "hasn't returned any results",
        "paging": {"param": "start", "start": 0, "step": 10},
    },
}
_SERPAPI_ENGINES: dict[str, dict[str, Any]] = {  # those that name their parameters otherwise
    "bing": {"paging": {"param": "first", "step": 0}},
    "duckduckgo": {"paging": {"param": "start", "start": 0, "step": 0}},
    "yahoo": {"params": {"p": "{{query}}", "q": None}, "paging": {"param": "b", "step": 10}},
}
LARGEST_REPLY = 32 << 20
LONGEST_WAIT = 600  # seconds of Retry-After
_MOST_FAILURES_IN_A_ROW = 3
log = logging.getLogger("reranker")


class ApiError(RerankerError):
    """A request that gave no page. The message never holds the URL's query or a header, where keys travel."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait  # None if asking again cannot help


class Collected(NamedTuple):
    recorded: int
    present: int
    failed: int


def collect(
    apis: Mapping[str, "Api"], topics: Mapping[str, str], recorder: Recorder, replace: bool, progress: Progress
) -> dict[str, Collected]:
    """Each page is stored as it arrives, and stored pages are not asked for, so a second run resumes the first."""
    ids: dict[str, str] = {}
    for id_, text in topics.items():
        if (other := ids.setdefault(same_query(text), id_)) != id_:
            raise InputError(f"topics {other} and {id_} are both {text!r} and would share a page: drop one")
    stopping, writing = Event(), Lock()

    def collect_one(name: str) -> Collected:
        missing = list(topics.values()) if replace else recorder.missing(name, topics.values())
        progress(len(topics) - len(missing))
        recorded = in_a_row = 0
        for text in missing:
            if stopping.is_set() or in_a_row == _MOST_FAILURES_IN_A_ROW:
                break
            try:
                page = apis[name].page(text, ids[same_query(text)], stopping)
            except ApiError as error:
                log.warning("%s failed on %r: %s", name, text, error)
                in_a_row += 1
                continue
            with writing:
                recorder.record({name: [page]}, replace, progress)
            recorded, in_a_row = recorded + 1, 0
        return Collected(recorded, len(topics) - len(missing), len(missing) - recorded)

    with ThreadPoolExecutor(min(len(apis), 16)) as pool:
        try:
            outcome = dict(zip(apis, pool.map(collect_one, apis), strict=True))
        finally:
            stopping.set()
    recorder.refresh()
    return outcome


class Api:
    _turns: dict[str, float] = {}  # noqa: RUF012 - when each host may be asked next; engines of one host share a rate
    _lock = Lock()

    def __init__(self, name: str, config: ApiConfig) -> None:
        if config.preset and config.preset not in PRESETS:
            raise unknown("preset", config.preset, PRESETS)
        engine = str(config.params.get("engine")) if config.preset == "serpapi" else ""
        layers = [PRESETS.get(config.preset or "", {}), _SERPAPI_ENGINES.get(engine, {}), msgspec.to_builtins(config)]
        merged = {key: value for layer in layers for key, value in layer.items()}
        merged["params"] = {key: value for layer in layers for key, value in layer.get("params", {}).items()}
        self._secrets: set[str] = set()
        self._config = config = convert(self._with_secrets(merged), ApiConfig, f"[collect.{name}]")
        self._request = {"params": config.params, "json": config.body}
        if not config.url or urlsplit(config.url).scheme not in ("http", "https") or config.results is None:
            raise InputError(f"[collect.{name}] needs an http(s) url, and results: the path of the list in a reply")
        if not templates.placeholders(self._request) & {"query"}:
            raise InputError(f'[collect.{name}] never sends the query: set a param, as in q = "{{{{query}}}}"')
        if config.pages > 1 and not config.paging:
            raise InputError(f'[collect.{name}] asks for several pages: add paging = {{ param = "page" }}')
        self._host = urlsplit(config.url).netloc.rpartition("@")[2]
        self._session = requests.Session()

    def page(self, text: str, query_id: str, stopping: Event) -> Page:
        """All of a query's pages, as one."""
        config, last, usual_error = self._config, None, ""
        rows: list[dict[str, Any]] = []
        for number in range(config.pages):
            request = templates.fill(self._request, {"query": text})
            if config.paging and number:
                paging, place = config.paging, "json" if config.paging.param in (config.body or ()) else "params"
                request[place][paging.param] = paging.start + (number * paging.step or len(rows))
            reply = self._ask(request, stopping)
            error = " ".join(map(str, field_values(reply, config.error))) if config.error else ""
            # SearXNG names its engines that are down on every page, the empty one past the end too.
            found, usual_error = list(self._results(reply, error, error == usual_error)), error
            if found and not any(row["url"] for row in found):
                raise ApiError("none of its results has a URL: check results and fields in the config")
            if not found or found == last:  # past the end, some APIs repeat their last page
                break
            rows += (last := found)
        return Page.of(text, query_id, rows)

    def _results(self, reply: Any, error: str, is_usual: bool) -> Iterator[dict[str, Any]]:
        config = self._config
        entries = field_values(reply, config.results or "")
        if not entries:
            if not is_usual and error and not (config.no_results and config.no_results in error):
                raise ApiError(f"it answered with an error: {self._without_secrets(error)[:200]}")
            if not error and not _has_list(reply, config.results or ""):
                raise ApiError(f"its reply has no list at {config.results!r}: check results in the config")
        for entry in entries:
            try:
                chosen = {name: next(iter(field_values(entry, path)), None) for name, path in config.fields.items()}
                yield clean({"url": None} | result(entry) | chosen | {"rank": None})
            except (ValueError, TypeError, AttributeError) as why:
                raise ApiError(f"a result cannot be read ({why}): check results and fields in the config") from None

    def _ask(self, request: dict[str, Any], stopping: Event) -> Any:
        attempt = 0
        while True:
            with self._lock:
                turn = max(self._turns.get(self._host, 0), time.monotonic())
                self._turns[self._host] = turn + 1 / self._config.rate
            if stopping.wait(turn - time.monotonic()):
                raise ApiError("stopped")
            try:
                return self._send(request)
            except ApiError as error:
                if error.wait is None or attempt == self._config.retries:
                    raise
                with self._lock:
                    pause = max(error.wait, min(0.5 * 2**attempt, 60))
                    self._turns[self._host] = max(self._turns[self._host], time.monotonic() + pause)
                attempt += 1

    def _send(self, request: dict[str, Any]) -> Any:
        config, body = self._config, bytearray()
        # A redirect is not followed: it could carry the key to another host.
        options: Any = {"headers": config.headers, "timeout": config.timeout, "allow_redirects": False, "stream": True}
        try:
            with self._session.request(config.method, config.url or "", **options, **request) as response:
                if response.status_code in (408, 429, 500, 502, 503, 504):
                    wait = _retry_after(response.headers.get("Retry-After", ""))
                    advice = f", and asks for a wait of {wait:.0f} s" if wait > LONGEST_WAIT else ""
                    raise ApiError(f"{self._host} answered {response.status_code}{advice}", None if advice else wait)
                if response.status_code != 200:
                    raise ApiError(f"{self._host} answered {response.status_code}: check the url and the key")
                for chunk in response.iter_content(1 << 16):
                    body += chunk
                    if len(body) > LARGEST_REPLY:
                        raise ApiError(f"its reply is over {LARGEST_REPLY >> 20} MB: ask for fewer results")
            return decode_json(bytes(body))
        except requests.RequestException as error:
            raise ApiError(f"no reply from {self._host} ({type(error).__name__})", 0) from None
        except ValueError:
            raise ApiError(f"the reply of {self._host} is not JSON: check the url") from None

    def _with_secrets(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._with_secrets(item) for name, item in value.items() if item is not None}
        if isinstance(value, str) and "${" in value:
            self._secrets.update(
                from_environment("${" + part.partition("}")[0] + "}") for part in value.split("${")[1:]
            )
            return from_environment(value)
        return value

    def _without_secrets(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text


def _has_list(reply: Any, path: str) -> bool:
    for name in filter(None, path.split(".")):
        reply = reply.get(name) if isinstance(reply, dict) else None
    return isinstance(reply, list)


def _retry_after(header: str) -> float:
    """Seconds, or a date (RFC 9110)."""
    if header.strip().isdecimal():
        return float(header)
    with suppress(ValueError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return 0
