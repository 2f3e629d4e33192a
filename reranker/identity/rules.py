"""The rules that decide which results are one: the same for files, recorded engines and live ones."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Literal

from reranker.errors import InputError
from reranker.identity import urls
from reranker.identity.content import same_content

CACHED_URLS = 1 << 17


class Identity:
    """Gives each result a label. Results with equal labels merge; one with an empty label stands alone.

    Args:
        compare: "canonical" compares http(s) keys in canonical form, "exact" as they are written.
        drop_params: query parameters to ignore, besides the tracking ones. `*` is a wildcard.
        rewrite: pairs of a regular expression and its replacement, applied to the canonical form.
        never: URLs that never merge. `*` is a wildcard.
        classes: groups of keys or ids that always merge.
        content: fields whose text, where it matches, merges results at different URLs.
        similarity: how alike that text must be, from 0.5 to 1 (the same words).
        sections: whether `page#one` and `page#two` are results of their own, and not one page.
    """

    def __init__(
        self,
        compare: Literal["canonical", "exact"] = "canonical",
        drop_params: Sequence[str] = (),
        rewrite: Sequence[tuple[str, str]] = (),
        never: Sequence[str] = (),
        classes: Iterable[Sequence[str]] = (),
        content: Sequence[str] = (),
        similarity: float = 0.8,
        *,
        sections: bool = False,
    ) -> None:
        if compare not in ("canonical", "exact"):
            raise InputError(f"`compare` is {compare!r}: use 'canonical' or 'exact'")
        if not 0.5 <= similarity <= 1:
            raise InputError(f"`similarity` is {similarity!r}: use a number from 0.5 to 1")
        if any(isinstance(names, str) for names in (drop_params, never, content)):
            raise InputError("`drop_params`, `never` and `content` are lists: put a single value in brackets")
        self.compare, self.drop_params, self.sections = compare, tuple(drop_params), sections
        self.content, self.similarity = tuple(content), similarity
        self._form: Callable[[str], str] = urls.canonical
        if compare == "exact":
            self._form = str
        elif drop_params or sections:
            dropped = urls.names((*urls.TRACKING, *drop_params))
            self._form = partial(urls.canonical, dropped=dropped, sections=sections)
        try:
            self._rewrite = [(re.compile(pattern), replacement) for pattern, replacement in rewrite]
            for pattern, replacement in self._rewrite:
                pattern.sub(replacement, "")
        except (re.error, IndexError) as error:
            raise InputError(f"a rewrite rule is not a valid regular expression: {error}") from None
        self._never = re.compile("|".join(map(self._exclusion, never))) if never else None
        self.label = lru_cache(CACHED_URLS)(self._label if rewrite or never else self._form)
        self._class = connect(pair for members in classes for pair in pairwise(filter(None, map(self.label, members))))
        self.keeps_some_apart = bool(never)  # equal keys may then be different results
        self.only_urls = not (rewrite or never or content or self._class)  # any other key is then its own label

    def labels(self, keys: Sequence[str], ids: Sequence[str | None] = (), texts: Sequence[str] = ()) -> Sequence[str]:
        """The labels of one query's results. `ids` and `texts`, where given, run parallel to `keys`."""
        if self.only_urls and not _may_have_url(keys):
            return keys
        labels = list(map(self.label, keys))
        if not self._class and not texts:
            return labels
        pairs = [(labels[a], labels[b]) for a, b in same_content(texts, self.similarity)]
        pairs += [(label, self._class[label]) for label in labels if label in self._class]
        pairs += [(label, self._class[id_]) for label, id_ in zip(labels, ids, strict=False) if id_ in self._class]
        root = connect(pair for pair in pairs if all(pair))
        return [root.get(label, label) for label in labels]

    def _label(self, key: str) -> str:
        form = self._form(key)
        if self._never and (self._never.fullmatch(form) or self._never.fullmatch(key)):
            return ""
        for pattern, replacement in self._rewrite:
            form = pattern.sub(replacement, form)
        return form

    def _exclusion(self, pattern: str) -> str:
        """A pattern may be written as links are, or as their canonical form is."""
        return "|".join(".*".join(map(re.escape, form.split("*"))) for form in (pattern, self._form(pattern)))


def _may_have_url(keys: Sequence[str]) -> bool:
    if keys and "//" in keys[0]:
        return True
    text = "".join(keys)
    return "/" in text and "//" in text  # one character is found many times faster than two


def connect(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Maps each name to the least name that a chain of pairs links it with."""
    parent: dict[str, str] = {}

    def root(name: str) -> str:
        while parent.setdefault(name, name) != name:
            parent[name] = parent[parent[name]]  # halves the path for later calls
            name = parent[name]
        return name

    for left, right in pairs:
        low, high = sorted((root(left), root(right)))
        parent[high] = low
    return {name: root(name) for name in parent}


DEFAULT_IDENTITY = Identity()
