"""Texts that are the same or nearly so, found without comparing all pairs."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

FEWEST_WORDS = 12  # distinct ones. Error pages and titles share shorter texts by chance.
_BYTES = 32
_MOST_BITS_APART = 64  # unrelated texts are about 128 apart
_WORD = re.compile(r"[\u3040-\u309f\u4e00-\u9fff]|[^\W\u3040-\u309f\u4e00-\u9fff]+")  # Chinese words have no spaces


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def same_content(texts: Sequence[str], similarity: float) -> Iterator[tuple[int, int]]:
    """Pairs of positions that link all matching texts.

    Texts match when their words are equal, or when the Jaccard similarity of their words and word pairs reaches
    `similarity`. Simhash proposes the pairs to check.
    """
    first: dict[str, int] = {}
    for position, text in enumerate(texts):
        tokens = words(text)
        if len(set(tokens)) >= FEWEST_WORDS:
            twin = first.setdefault(" ".join(tokens), position)
            if twin != position:
                yield twin, position
    if similarity < 1 and len(first) > 1:
        distinct = sorted(first)  # so that the order of the input changes nothing
        for left, right in _neighbours(np.array([_simhash(text) for text in distinct])):
            a, b = _features(distinct[left]), _features(distinct[right])
            if len(a & b) >= similarity * len(a | b):
                yield first[distinct[left]], first[distinct[right]]


def _features(text: str) -> set[str]:
    tokens = text.split()
    return {*tokens, *map(" ".join, pairwise(tokens))}


@lru_cache(maxsize=1 << 16)
def _hash(feature: str) -> bytes:
    return blake2b(feature.encode(), digest_size=_BYTES).digest()


def _simhash(text: str) -> NDArray[np.uint8]:
    """Charikar, STOC 2002: each bit is the majority of that bit over the features' hashes."""
    hashes = np.frombuffer(b"".join(map(_hash, _features(text))), np.uint8)
    bits = np.unpackbits(hashes).reshape(-1, 8 * _BYTES)
    return np.packbits(bits.sum(axis=0, dtype=np.uint32) * 2 > len(bits))


def _neighbours(prints: NDArray[np.uint8]) -> set[tuple[int, int]]:
    """Close fingerprints share a long prefix under some rotation, and then sort next to each other."""
    pairs: set[tuple[int, int]] = set()
    for shift in range(_BYTES):
        rotated = np.roll(prints, shift, axis=1).view(">u8")
        order = np.argsort(rotated[:, 0], kind="stable")
        for gap in (1, 2):
            left, right = order[:-gap], order[gap:]
            close = np.bitwise_count(rotated[left] ^ rotated[right]).sum(axis=1) <= _MOST_BITS_APART
            pairs.update(zip(left[close].tolist(), right[close].tolist(), strict=True))
    return pairs
