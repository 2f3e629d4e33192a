"""For any indices, method, sort and page size, the pages hold every matching page once."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import urls

from reranker import InputError
from reranker.fusion.methods import BASELINES, METHODS
from reranker.identity.urls import canonical

SPELLINGS = ["https://e.example/{}", "https://e.example/{}", "http://www.e.example/{}/", "https://e.example/{}#part"]
MAPPINGS = [{"url": {"type": "keyword"}}, {"url": {"type": "keyword"}}, {}, {"url": {"type": "text"}}]
SORTS = [None, None, None, "_score", [{"n": "desc"}], ["n", "_score"], ["_score", {"n": "asc"}], ["_doc"]]


@pytest.fixture(scope="module")
def indices(shared_space):
    """Of many sizes and mappings, with ties, copies and missing values."""
    draw, made = random.Random(0), {}
    for number, size in enumerate([1, 9, 30, 30, 60, 60, 120, 250]):
        documents = [
            {
                "url": draw.choice(SPELLINGS).format(draw.randrange(2 * size + 20)),
                "text": " ".join(draw.choices("xyz", k=draw.randint(1, 3))),
                "n": draw.choice([None, *range(6)]),
            }
            for _ in range(size)
        ]
        properties = MAPPINGS[number % 4] | {"n": {"type": "long"}}
        made[shared_space.index(str(number), documents, properties, number_of_shards=1 + number % 3)] = documents
    return shared_space.reranker(), made


@settings(max_examples=60)
@given(
    chosen=st.sets(st.integers(0, 7), min_size=1, max_size=4),
    method=st.just("auto") | st.sampled_from([*METHODS.functions, *BASELINES]),
    sort=st.sampled_from(SORTS),
    size=st.sampled_from([7, 10, 33, 100]),
    depth=st.sampled_from([None, 2, 15]),
    word=st.sampled_from("xyz"),
)
def test_pages_tile_all_matching_pages(indices, chosen, method, sort, size, depth, word):
    reranker, made = indices
    names = [list(made)[number] for number in chosen]
    expected = {canonical(own["url"]) for name in names for own in made[name] if word in own["text"]}
    options = {"indices": ",".join(names), "method": method, "sort": sort, "depth": depth}
    pages = [reranker.search(word, size, start, **options) for start in range(0, len(expected) + size, size)]
    hits = [hit for page in pages for hit in page.hits]
    assert sorted(canonical(hit.url) for hit in hits) == sorted(expected)
    assert all(hit.source["url"] == hit.url and word in hit.source["text"] for hit in hits)
    at_once = reranker.search(word, 1000, **options).hits  # which meets more copies, and may show another link
    assert list(map(canonical, urls(hits))) == list(map(canonical, urls(at_once)))
    assert pages[-1].total == len(expected) and all(page.total >= len(expected) for page in pages)
    if sort in (None, "_score"):
        assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    if sort == [{"n": "desc"}]:
        values = [-1 if hit.source["n"] is None else hit.source["n"] for hit in hits]
        assert values == sorted(values, reverse=True)


def test_search_after_follows_a_fused_order(indices):
    reranker, _ = indices
    found, after = [], None
    while hits := reranker.search("x", 50, method="rrf", depth=10, sort=["_score"], search_after=after).hits:
        found, after = found + hits, hits[-1].meta["sort"]
    assert urls(found) == urls(reranker.search("x", 1000, method="rrf", depth=10).hits)


def test_paging_stops_at_the_result_window(indices):
    with pytest.raises(InputError, match="window"):
        indices[0].search("x", from_=9_995)
