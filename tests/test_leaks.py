"""What a filter or a role hides must stay hidden."""

import json
import multiprocessing
from base64 import b64encode

import pytest
from comparing import at, in_process
from opensearchpy import OpenSearch, RequestsHttpConnection
from support import urls

from reranker import InputError, Reranker, RerankerError
from reranker.dsl.lookups import check_lookups, unwrapped

TENANTS = ["north", "east", "south", "west"]
CLIENTS = {
    "ours": lambda url: url,
    "urllib3": OpenSearch,
    "requests": lambda url: OpenSearch(url, connection_class=RequestsHttpConnection),
}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("client", CLIENTS)
def test_forked_workers_get_only_their_own_replies(space, client):
    space.index("shared", [{"url": f"{tenant}/{n}", "tenant": tenant, "text": "x"} for tenant in TENANTS for n in "ab"])
    reranker = Reranker(CLIENTS[client](space.url), space.all, timeout=10)
    reranker.search("x")

    def work(tenant):
        for _ in range(50):
            hits = reranker.search("x", filter={"term": {"tenant": tenant}}).hits
            assert [hit.source["tenant"] for hit in hits] == [tenant] * 2

    workers = [multiprocessing.get_context("fork").Process(target=work, args=(tenant,)) for tenant in TENANTS]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert reranker.search("x").total == 8


def test_an_error_repeats_nothing_of_a_hidden_document(space):
    documents = [{"url": url, "tag": "x", "level": level} for url, level in (("classified", 9), ("open", 1))]
    index = space.index("docs", documents * 20)
    reranker = space.reranker(engines={"open": {"index": index, "filter": {"range": {"level": {"lt": 5}}}}})
    script = {"source": "if (doc['level'].value > 5) { throw new IllegalArgumentException(doc['url'].value) } return 1"}
    with pytest.raises(RerankerError) as caught:
        reranker.search({"terms_set": {"tag": {"terms": ["x"], "minimum_should_match_script": script}}})
    assert "classified" not in f"{caught.value} {vars(caught.value)}"


def test_feedback_does_not_learn_from_a_document_that_an_alias_hides(space, cli, write):
    texts = {"first": "tea", "second": "tea zebra pad pad", "hidden": "zebra zebra"}
    lines = "".join(json.dumps({"id": id_, "text": text}) + "\n" for id_, text in texts.items())
    cli("load", write("d.jsonl", lines), "--model", "feedback", *space.into)
    alias = space.alias("view", space("feedback"), filter={"terms": {"id": ["first", "second"]}})
    search = space.reranker(alias)
    hidden, absent = (search.search("tea", params={"relevant": [id_]}).hits for id_ in ("hidden", "absent"))
    assert [hit.score for hit in hidden] == [hit.score for hit in absent] and urls(hidden) == ["first", "second"]


def collated(source):
    return {"suggest": {"s": {"text": "tea", "phrase": {"field": "text", "collate": {"query": {"source": source}}}}}}


LIKE_ELSEWHERE = {"more_like_this": {"like": {"_index": "elsewhere", "_id": "0"}}}
WRAPPED = {"wrapper": {"query": b64encode(json.dumps(LIKE_ELSEWHERE).encode()).decode()}}


@pytest.mark.parametrize(
    "body",
    [
        collated(json.dumps(LIKE_ELSEWHERE)),
        collated({"{{clause}}": {"like": {"{{index}}": "elsewhere"}}}),
        {"aggs": {"a": {"filters": {"filters": {"match": WRAPPED}}}}},
        {"aggs": {"a": {"new_kind": {"filters": {"match": WRAPPED}}}}},
        {"search_pipeline": {"request_processors": [{"ml_inference": {"query_template": json.dumps(LIKE_ELSEWHERE)}}]}},
    ],
)
def test_a_lookup_cannot_hide_in_text(body):
    with pytest.raises(InputError, match="not allowed here"):
        check_lookups(unwrapped(body), lambda _: False)


LOOKUP = {"terms": {"tag": {"index": "elsewhere", "id": "0", "path": "tag"}}}


@pytest.mark.parametrize(
    "body",
    [
        {"aggs": {"meta": {"filter": LOOKUP}}},
        {"aggs": {"a": {"filters": {"filters": {"meta": LOOKUP}}}}},
        {"aggs": {"a": {"filters": {"filters": {"percolate": {"bool": {"must": LOOKUP}}}}}}},
        {"query": {"terms": {"meta": LOOKUP["terms"]["tag"]}}},
        {"query": {"terms": {"document": LOOKUP["terms"]["tag"]}}},
        {"query": {"percolate": {"field": "q", "document": {}, "index": "elsewhere", "id": "0"}}},
        {"query": {"percolate": {"field": "q", "documents": [{"a": 1, "b": [[{"c": 1, "q": LOOKUP}]]}]}}},
        {"query": {"percolate": {"field": "q", "document": {"q.terms.tag": LOOKUP["terms"]["tag"]}}}},
        {"query": {"percolate": {"field": "q", "document": {"q": WRAPPED}}}},
        {"query": {"more_like_this": {"like": {"_index": "elsewhere", "doc": {"text": "tea"}}}}},
        {"query": {"more_like_this": {"unlike": [{"doc": {"q": LIKE_ELSEWHERE}}]}}},
        {"sort": {"_script": {"script": {"source": "1"}, "nested": {"path": "a", "filter": LOOKUP}}}},
    ],
    ids=json.dumps,
)
def test_a_lookup_cannot_pass_for_data(body):
    with pytest.raises(InputError, match="not allowed here"):
        check_lookups(body, lambda _: False)


def test_a_query_in_an_inline_document_cannot_look_up(space):
    hidden = space.index("hidden", [{"url": "a", "tag": "classified"}])
    served = space.index("served", [{"url": "b", "n": 1}], {"q": {"type": "percolator"}, "n": {"type": "integer"}})
    document = {"q": {"terms": {"n": {"index": hidden, "id": "0", "path": "tag"}}}}
    request = f"POST /{served}/_search", {"query": {"percolate": {"field": "q", "document": document}}}
    assert "classified" in str(at(space.url)(*request))  # the node does run it
    with in_process(space.reranker(served, key="_id")) as wrapper:
        assert "not allowed here" in wrapper.refusal(*request)


def test_the_usual_collate_query_passes():
    query = {"match": {"{{field_name}}": "{{suggestion}}"}}
    for body in (collated(query), collated(json.dumps(query))):
        assert check_lookups(body, lambda _: False) is None
