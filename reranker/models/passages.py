"""Finds the passage of a long page that a cross-encoder should read."""

import re
from itertools import islice

import numpy as np
from numpy.typing import NDArray

WHOLE_TEXT = 2000  # characters: about the 512 tokens that most cross-encoders read
PASSAGE = 1200  # characters
MAX_SEARCHED = 2_000_000  # characters
_STEP = 100  # characters between the starts of candidate passages
_MAX_TERMS = 32
_MAX_MATCHES = 2000  # a term with more is too common to point to a passage
_SATURATION = 1.2  # BM25's k1
_LEAD = 200  # characters before the first match in which to look for the start of its sentence
_WINDOW = PASSAGE - _LEAD

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_LETTER = f"[^\\W_{_UNSPACED}]"
_WORD = re.compile(f"[{_UNSPACED}]+|(?:{_LETTER}|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])+")  # with vowel signs
_ENDING = re.compile(r"(?<=\w{4})(?:ations?|ing|ies|ed|es|ly|[esy])$|(?<=\w{2}[^s])s$")
_SENTENCE_END = re.compile(r"[.!?]\s+|[\n\u3002]\s*")

Positions = NDArray[np.int64]


def best_passage(query: str, text: str) -> str:
    """A short text whole. Of a long one, the part with the most of the query's rarer words.

    Args:
        query: The query, as plain text.
        text: The page. If it has none of the query's words, the passage is its start.
    """
    if len(text) <= WHOLE_TEXT:
        return text
    page = _lowercase(text[:MAX_SEARCHED])
    steps = len(page) // _STEP + 1
    scores = np.zeros(steps)
    for term in _terms(query):
        scores += _bm25(_positions(term, page), steps)
    if not scores.any():
        return _cut(text, 0)

    # Of the first run of equally good windows, the last one starts at its first match.
    best = int(scores.argmax())
    while best + 1 < steps and scores[best + 1] == scores[best]:
        best += 1
    return _cut(text, _sentence_start(text, min(best * _STEP, len(text) - _WINDOW)))


def _lowercase(text: str) -> str:
    return text.replace("\u0130", "i").lower()  # the dotted I is the one letter whose lower case is longer


def _terms(query: str) -> list[str]:
    """The stems of the query's words. Scripts without spaces give overlapping pairs of characters."""
    terms = []
    for word in _WORD.findall(_lowercase(query[:WHOLE_TEXT])):
        if _UNSPACED_RUN.match(word):
            terms += [word[at : at + 2] for at in range(max(1, len(word) - 1))]
        else:
            terms.append(_ENDING.sub("", word))
    return list(dict.fromkeys(terms))[:_MAX_TERMS]


def _positions(term: str, page: str) -> Positions:
    """Where words start with the term. It leads the pattern, because `re` scans fastest for a literal."""
    pattern = re.escape(term)
    if not _UNSPACED_RUN.match(term):
        pattern += f"(?<!{_LETTER}.{{{len(term)}}})"
        if len(term) <= 3:  # too short for a stem
            pattern += f"s?(?!{_LETTER})"
    positions = [match.start() for match in islice(re.finditer(pattern, page), _MAX_MATCHES)]
    return np.array(positions if len(positions) < _MAX_MATCHES else [], np.int64)


def _bm25(positions: Positions, steps: int) -> NDArray[np.float64]:
    """One term's score in the window that starts at each step. The page's own windows are the collection."""
    width = _WINDOW // _STEP
    before = np.bincount(positions // _STEP + 1, minlength=steps + width).cumsum()
    counts = before[width:] - before[:-width]
    rarity = np.log((steps + 1) / (np.count_nonzero(counts) + 0.5))
    scores: NDArray[np.float64] = rarity * counts / (counts + _SATURATION)
    return scores


def _sentence_start(text: str, position: int) -> int:
    """The nearest start of a sentence before `position`, or failing that of a word."""
    earliest = position - _LEAD
    if earliest <= 0:
        return 0
    starts = [match.end() for match in _SENTENCE_END.finditer(text, earliest, position)]
    return starts[-1] if starts else max(earliest, text.find(" ", earliest, position) + 1)


def _cut(text: str, start: int) -> str:
    """The passage from `start`, without a broken last word."""
    end = start + PASSAGE
    if end < len(text):
        end = max(text.rfind(" ", end - 30, end + 1), 0) or end
    return text[start:end].strip()
