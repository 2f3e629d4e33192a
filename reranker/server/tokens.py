"""Signed ids for scrolls and points in time. They carry all their state, so any worker can go on with one."""

import hmac
import os
import secrets
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import msgspec

from reranker.cluster.messages import encode
from reranker.dsl.grammar import Json
from reranker.engines.engine import Engine
from reranker.errors import InputError

_SIGNATURE_BYTES = 32
_PROCESS_SECRET = secrets.token_bytes(32)  # workers that are forked later share it


class Signer:
    def __init__(self) -> None:
        self._secret = os.environ.get("RERANKER_SECRET", "").encode() or _PROCESS_SECRET

    def sign(self, kind: str, caller: bytes, state: Json) -> str:
        payload = zlib.compress(encode(state))
        return urlsafe_b64encode(self._signature(kind, caller, payload) + payload).decode().rstrip("=")

    def read(self, kind: str, caller: bytes, token: Any) -> Json:
        try:
            data = urlsafe_b64decode(token + "==")
        except (ValueError, TypeError):
            data = b""
        signature, payload = data[:_SIGNATURE_BYTES], data[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, self._signature(kind, caller, payload)):
            raise InputError(
                f"this {kind} id was not given to you by this wrapper. Several wrappers need the same RERANKER_SECRET"
            )
        state: Json = msgspec.json.decode(zlib.decompress(payload))
        return state

    def _signature(self, kind: str, caller: bytes, payload: bytes) -> bytes:
        return hmac.digest(self._secret, sha256(kind.encode() + caller).digest() + payload, "sha256")


def fingerprint(engines: Sequence[Engine]) -> str:
    """Changes with the engines and with their filters."""
    parts = [
        (own.name, own.cluster, own.target, own.filters, own.has_filtered_alias, own.alias_filter) for own in engines
    ]
    return sha256(encode(parts)).hexdigest()[:32]
