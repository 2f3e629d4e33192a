"""Records, and the names that their fields go by."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

Record = dict[str, Any]
Located = tuple[str, Record]  # where in the file, and what


def plain_name(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


class Names:
    """Renames fields to their standard names.

    Args:
        needs: groups of standard names. A header must have one field of each group.
        usual: for each standard name, the plain names that it goes by, space-separated, the most telling first.
    """

    def __init__(self, needs: Sequence[Sequence[str]], usual: Mapping[str, str]) -> None:
        self.needs = needs
        self._usual = {field: names.split() for field, names in usual.items()}
        self.standard = lru_cache(256)(self._standard)

    def _standard(self, names: tuple[str, ...]) -> list[str]:
        """Renames the best match for each field. Other names stay, made unique."""
        plain = list(map(plain_name, names))
        chosen: dict[int, str] = {}
        for field, usual in self._usual.items():
            matches = [at for at, name in enumerate(plain) if name in usual and at not in chosen]
            if matches:
                _, _, best = min((usual.index(plain[at]), names[at] != field, at) for at in matches)
                chosen[best] = field
        result: dict[str, None] = {}
        for at, name in enumerate(names):
            name = chosen.get(at) or name.strip() or f"column_{at + 1}"
            while name in result or (at not in chosen and name in self._usual):
                name += f"_{at + 1}"
            result[name] = None
        return list(result)

    def rename(self, record: Mapping[str, Any]) -> Record:
        return dict(zip(self.standard(tuple(record)), record.values(), strict=True))

    def known(self, cells: Sequence[str]) -> int:
        """How many of a row's cells are names of fields."""
        return sum(name in self._usual for name in self.standard(tuple(cell[:80] for cell in cells[:500])))

    def missing(self, standard: Iterable[str]) -> str:
        """The first need that some standard names leave unmet, as in "url or id". Empty if there is none."""
        present = set(standard)
        return next((" or ".join(choices) for choices in self.needs if present.isdisjoint(choices)), "")

    def is_header(self, cells: Sequence[str]) -> bool:
        return self.known(cells) > 0 and not self.missing(self.standard(tuple(cells)))
