"""Sends requests to a search API: at its rate, and again after a temporary failure."""

import time
from threading import Event, Lock
from typing import Any, ClassVar
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from reranker.config import ApiConfig
from reranker.errors import RerankerError
from reranker.formats.text import decode_json

LARGEST_REPLY = 32 << 20
LONGEST_WAIT = 600  # seconds of Retry-After
_TEMPORARY = (408, 429, 500, 502, 503, 504)
_OUT_OF_SEARCHES = b"run out of searches"  # only these words tell SerpApi's empty account from its hourly limit


class ApiError(RerankerError):
    """A request that gave no page. The message never holds the URL's query or a header, where keys travel."""


class TemporaryApiError(ApiError):
    """Asking again may help, after at least `wait` seconds."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class QuotaError(ApiError):
    """The API will answer no other query for now."""


class ApiClient:
    """The HTTP side of the API that `config` describes."""

    _turns: ClassVar[dict[str, float]] = {}  # when each host may be asked next; engines of one host share a rate
    _lock = Lock()

    def __init__(self, config: ApiConfig) -> None:
        self._config, self._url = config, config.url or ""
        self._host = urlsplit(self._url).netloc.rpartition("@")[2]
        self._session = requests.Session()

    def ask(self, request: dict[str, Any], stopping: Event) -> Any:
        """The decoded reply to `request`, which has `params` and `json`. Setting `stopping` ends any wait."""
        for attempt in range(self._config.retries):
            try:
                return self._send(request, stopping)
            except TemporaryApiError as error:
                back_off = min(0.5 * 2**attempt, 60)
                self._pause(max(error.wait, back_off))
        return self._send(request, stopping)

    def _pause(self, seconds: float) -> None:
        with self._lock:
            self._turns[self._host] = max(self._turns[self._host], time.monotonic() + seconds)

    def _wait_for_turn(self, stopping: Event) -> None:
        with self._lock:
            turn = max(self._turns.get(self._host, 0), time.monotonic())
            self._turns[self._host] = turn + 1 / self._config.rate
        if stopping.wait(turn - time.monotonic()):
            raise ApiError("stopped")

    def _send(self, request: dict[str, Any], stopping: Event) -> Any:
        self._wait_for_turn(stopping)
        try:
            with self._session.request(
                self._config.method,
                self._url,
                headers=self._config.headers,
                timeout=self._config.timeout,
                allow_redirects=False,  # a redirect could carry the key to another host
                stream=True,
                **request,
            ) as response:
                self._check_status(response)
                return decode_json(_body(response))
        except requests.RequestException as error:
            raise TemporaryApiError(f"no reply from {self._host} ({type(error).__name__})") from None
        except ValueError:
            raise ApiError(f"the reply of {self._host} is not JSON: check the url") from None

    def _check_status(self, response: requests.Response) -> None:
        if response.status_code == 200:
            return
        answered = f"{self._host} answered {response.status_code}"
        if response.status_code not in _TEMPORARY:
            raise ApiError(f"{answered}: check the url and the key")
        if response.status_code == 429 and _OUT_OF_SEARCHES in _body(response):
            raise QuotaError(f"{answered}, as the account has run out of searches: add searches to it")
        wait = _retry_after(response)
        if wait > LONGEST_WAIT:
            raise QuotaError(f"{answered}, and asks for a wait of over {LONGEST_WAIT} s: try again later")
        raise TemporaryApiError(answered, wait)


def _body(response: requests.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_content(1 << 16):
        body += chunk
        if len(body) > LARGEST_REPLY:
            raise ApiError(f"its reply is over {LARGEST_REPLY >> 20} MB: ask for fewer results")
    return bytes(body)


def _retry_after(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except (InvalidHeader, ValueError, OverflowError):
        return 0
