"""Labels for a whole column of keys. Most URLs need only their ends cut off, which polars does quickly."""

import re

import numpy as np
from numpy.typing import NDArray

from reranker.errors import needs_extra
from reranker.identity.rules import Identity
from reranker.identity.urls import REDIRECTORS, SITE_TRACKING, TRACKING, targets

with needs_extra("eval"):
    import polars as pl

# URLs that the parser would hand back as they are. No part of the host is Punycode, which has two hyphens in a row.
_HOST = r"(?:[a-z0-9]+(?:-[a-z0-9]+)*\.)+[a-z]+"
_SEGMENT = r"[A-Za-z0-9_~()+,=:-][A-Za-z0-9_.~()+,=:-]*"
_PAIR = r"[A-Za-z0-9_.~+,=:/-]+"
_SIMPLE = rf"^https?://{_HOST}(?:/{_SEGMENT})*/?(?:\?{_PAIR}(?:&{_PAIR})*)?$"
# Of those, the ones for which `urls.canonical` may do more than `_TRIMMED` and a sort of the parameters.
_SPECIAL_HOST = r"^https?://(?:www\.www\.|www\.[^./]*(?:[/?]|$)|www\.[^./]+\.[0-9-]+\.|(?:www\.)?ri?\.search\.yahoo\.)"
_SPECIAL_QUERY = "|".join(
    [
        r"/\?|/$",
        rf"(?i-u:[?&](?:{'|'.join(map(re.escape, TRACKING))})(?:[=&]|$))",
        rf"^https?://[^/]*(?:{'|'.join(map(re.escape, (*REDIRECTORS, *SITE_TRACKING)))})",
    ]
)

_KEY = pl.col("key")
_IS_HARD = ~_KEY.str.contains(_SIMPLE) | _KEY.str.contains(_SPECIAL_HOST)
_HAS_QUERY = _KEY.str.contains("?", literal=True)
_BARE = _KEY.str.strip_prefix("https://").str.strip_prefix("http://").str.strip_prefix("www.").str.strip_suffix("/")
_TRIMMED = "https://" + _BARE
# The order of parameters counts only between URLs that are the same up to the question mark.
_STEM = _KEY.str.head(_KEY.str.find("?", literal=True))
_ORDER_COUNTS = _STEM.hash().is_duplicated() & _KEY.str.contains("&", literal=True)


def label_column(keys: pl.Series, identity: Identity) -> tuple[pl.Series, bool]:
    """Labels that are equal, and sort, as those of `identity.label` do; and whether any key is a redirect link.

    `identity` compares canonical forms, and has no rules but those for URLs.
    """
    table = keys.to_frame("key").select(label=_TRIMMED, is_hard=_IS_HARD, has_query=_HAS_QUERY)
    is_hard, with_query = table["is_hard"].to_numpy().copy(), table["has_query"].to_numpy().nonzero()[0]
    if identity.drop_params:
        is_hard[with_query] = True
    else:
        is_hard[with_query] |= keys[with_query].str.contains(_SPECIAL_QUERY).to_numpy()
    hard = is_hard.nonzero()[0]
    links = keys[hard].to_list()
    labels = _replaced(table["label"], hard, list(map(identity.label, links)))

    if links:
        with_query = labels.to_frame("key").select(_HAS_QUERY).to_series().to_numpy().nonzero()[0]
    unsorted = with_query[labels[with_query].to_frame("key").select(_ORDER_COUNTS).to_series().to_numpy()]
    labels = _replaced(labels, unsorted, list(map(identity.label, keys[unsorted].to_list())))
    return labels, list(targets(links)) != links


def _replaced(labels: pl.Series, places: NDArray[np.int64], values: list[str]) -> pl.Series:
    return labels.scatter(places, values) if values else labels
