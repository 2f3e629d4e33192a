"""A filter holds: two sets of indices differ only in hidden documents, and a caller cannot tell which they search."""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from hosting import answer, ask, hosted, ids
from support import Space

PUBLIC = {"range": {"level": {"lt": 5}}}
HIDDEN_WORD, ABSENT_WORD = "zebra", "okapi"
FIELDS = {name: {"type": "keyword"} for name in ("url", "tag")} | {"place": {"type": "geo_point"}}
HIDDEN_ID = "6"
RENDER = "indices:data/read/search/template/render"
WAYS = ["config", "alias", "request", "forwarded role", "own role"]


def documents(index, word):
    texts = ["tea" + " cup" * n + f" {index}" for n in range(6)] + [f"tea {word} {index}"] * (3 if index == "a" else 1)
    return [
        {"url": f"{index}/{n}", "text": text, "tag": text.split()[1], "level": n if n < 5 else 9, "place": [n, n]}
        for n, text in enumerate(texts)
    ]


def ordinary(word):
    """As search pages and client libraries write them."""
    match = {"match": {"text": f"cup {word}"}}
    java_terms = {"field": "tag", "min_doc_count": 1, "shard_min_doc_count": 0, "order": [{"_count": "desc"}]}
    java_match = {"query": word, "prefix_length": 0, "max_expansions": 50, "zero_terms_query": "NONE", "boost": 1.0}
    facets = {
        "tags": {"terms": java_terms, "aggs": {"top": {"top_hits": {"size": 1, "explain": False}}}},
        "guess": {"filters": {"filters": {"script": {"term": {"tag": word}}}, "other_bucket": True}},
        "levels": {"histogram": {"field": "level", "interval": 1, "min_doc_count": 0}},
        "ranges": {"range": {"field": "level", "ranges": [{"from": 5, "key": "high"}]}},
        "most": {"max": {"field": "level"}},
        "pairs": {"composite": {"sources": [{"tag": {"terms": {"field": "tag"}}}]}},
        "kinds": {"cardinality": {"field": "tag"}},
    }
    queries = [
        {"match": {"text": java_match}},
        {"multi_match": {"query": f"cup {word}", "fields": ["text^2", "tag"], "type": "bool_prefix"}},
        {"match": {"text": {"query": word, "fuzziness": "AUTO"}}},
        {"match_phrase_prefix": {"text": f"tea {word}"}},
        {"query_string": {"query": f"cup OR tag:{word}*", "analyze_wildcard": True}},
        {"regexp": {"tag": {"value": f"{word}|cup", "flags_value": 255, "max_determinized_states": 10000}}},
        {"bool": {"must_not": {"term": {"tag": word}}, "adjust_pure_negative": True}},
        {"span_near": {"clauses": [{"span_term": {"text": own}} for own in ("tea", word)], "in_order": True}},
        {"function_score": {"query": match, "functions": [{"gauss": {"level": {"origin": 0, "scale": 2}}}]}},
        {"bool": {"should": [{"term": {"script": word}}, {"match": {"wrapper": {"query": word}}}, match]}},
    ]
    return [
        *({"query": query} for query in queries),
        {"query": match, "explain": True, "highlight": {"fields": {"text": {"fragment_size": 20}}}},
        {"query": match, "explain": True, "ext": {"fusion": {"method": "rrf", "chunks": 2}}},
        {"query": match, "aggs": facets, "post_filter": {"term": {"tag": word}}},
        {"size": 0, "aggs": facets},
        {"sort": [{"level": "desc"}, "url"], "fields": ["tag"], "version": True},
        {"sort": {"_geo_distance": {"place": {"lat": 9, "lon": 9}, "unit": "km"}}},
        {"query": match, "collapse": {"field": "tag", "inner_hits": {"name": "same", "size": 20}}},
        {"query": match, "rescore": {"query": {"rescore_query": {"match": {"text": word}}}}},
    ]


def prying(word):
    """Each of these reads beyond the documents that match."""
    frequency = {"source": f"totalTermFreq('text', '{word}')"}
    thrower = {"source": "throw new IllegalArgumentException(doc['tag'].value)"}
    top_term = {"wildcard": {"tag": {"value": f"{word}*", "rewrite": "top_terms_1"}}}
    queries = [
        {"script_score": {"query": {"match_all": {}}, "script": frequency}},
        {"function_score": {"functions": [{"script_score": {"script": frequency}}]}},
        {"terms_set": {"tag": {"terms": [word], "minimum_should_match_script": thrower}}},
        {"regexp": {"text": {"value": f"{word}|cup", "rewrite": "top_terms_1"}}},
        {"bool": {"filter": [[{"script": {"script": thrower}}]]}},
        {"match_phrase_prefix": {"text": {"query": word[0], "max_expansions": 1}}},
        {"more_like_this": {"like": word, "min_term_freq": 1}},
    ]
    aggregations = [
        {"global": {}, "aggs": {"tags": {"terms": {"field": "tag"}}}},
        {"terms": {"field": "tag", "min_doc_count": 0}},
        {"terms": {"field": "tag", "min_doc_count": "0"}},
        {"significant_terms": {"field": "tag"}},
        {"top_hits": {"explain": True}},
        {"filters": {"filters": {"boost": top_term}}},
    ]
    return [
        *({"query": query} for query in queries),
        *({"aggs": {"a": aggregation}} for aggregation in aggregations),
        {"suggest": {"s": {"text": word[:-1], "term": {"field": "text"}}}},
        {"sort": [{"_geo_distance": {"place": [0, 0], "nested_filter": top_term}}]},
        {"sort": {"_script": {"type": "number", "script": frequency}}},
        {"highlight": {"fields": [{"text": {"highlight_query": top_term}}]}},
        {"query": {"match": {"text": word}}, "profile": True},
        {"search_pipeline": {"request_processors": [{"filter_query": {"query": top_term}}]}},
        {"post_filter": {"knn": {"v": {"vector": [1, 0], "k": 1}}}},
    ]


def world(stack, secured, cluster, way, word):
    """A wrapper on which `a` and `b` hide documents with the word. `open` asks as one who may see those."""
    space = stack.enter_context(Space(secured.admin_url if "role" in way else cluster))
    indices = {name: space.index(name, documents(name, word), FIELDS) for name in "ab"}
    engines = {name: {"index": index} for name, index in indices.items()}
    config, user, owner = {"cluster": space.url}, None, None
    if way == "config":
        engines = {name: own | {"filter": PUBLIC} for name, own in engines.items()}
    elif way == "alias":
        engines = {name: {"index": space.alias(f"some-{name}", own, filter=PUBLIC)} for name, own in indices.items()}
    elif "role" in way:
        actions = ["read", "indices:admin/mappings/get", "indices:admin/aliases/get"]
        rights = {"actions": actions, "cluster": ["cluster_composite_ops_ro", RENDER]}
        user, owner = secured.user(space.all, dls=PUBLIC, **rights), secured.user(space.all, **rights)
        config = {"cluster": user.url if way == "own role" else {"url": space.url, "forward_credentials": True}}
    engines |= {f"whole-{name}": {"index": index} for name, index in indices.items() if way in ("config", "alias")}
    url = stack.enter_context(hosted(engines=engines, **config))

    def limited(body):
        fusion = body.get("ext", {}).get("fusion", {}) | {"filter": PUBLIC}
        return body | {"ext": {"fusion": fusion}} if way == "request" else body

    def send(path, body=None):
        return ask(url, path, body, user)

    def warm(body):
        if way == "own role":
            return answer(space.url, f"{space.all}/_search", body)
        return answer(url, "whole-*/_search" if len(engines) > 2 else "_search", body, owner)

    return SimpleNamespace(send=send, limited=limited, warm=warm, prefix=space.prefix, way=way)


@pytest.fixture(scope="module", params=WAYS)
def worlds(request, secured, cluster):
    with ExitStack() as stack:
        pair = [world(stack, secured, cluster, request.param, word) for word in (HIDDEN_WORD, "yucca")]
        found = [len(ids(own.warm({"query": {"match": {"text": HIDDEN_WORD}}}))) for own in pair]
        assert found == [4, 0]
        for own in pair:
            own.warm({"query": {"match": {"text": f"cup {HIDDEN_WORD}"}}, "explain": True})
        yield pair


def seen(worlds, exchange):
    """What `exchange` gets for a hidden word, which must be what it gets for a word that no document has."""
    hiding, other = worlds
    texts = []
    for own, word in ((hiding, HIDDEN_WORD), (other, HIDDEN_WORD), (hiding, ABSENT_WORD)):
        replies = exchange(own, word)
        text = "\n".join(f"{reply.status_code} {json.dumps(reply.json(), sort_keys=True)}" for reply in replies)
        text = re.sub(r'"(took|creation_time)": \d+|"(_scroll_id|pit_id|_node)": "[^"]*"', "", text)
        texts.append(text.replace(own.prefix, ""))
    assert texts[0] == texts[1]
    assert texts[0] == texts[2].replace(ABSENT_WORD, HIDDEN_WORD)
    return replies


def test_ordinary_searches_work_and_tell_nothing(worlds):
    replies = seen(worlds, lambda own, word: [own.send("a,b/_search", own.limited(body)) for body in ordinary(word)])
    assert [reply.text for reply in replies if not reply.ok or reply.json()["_shards"]["failed"]] == []
    sources = [hit["_source"] for reply in replies for hit in reply.json()["hits"]["hits"]]
    assert {source["level"] for source in sources} == set(range(5))
    assert any("selection" in reply.json()["ext"]["fusion"] for reply in replies)


def test_what_could_read_past_the_filter_is_refused(worlds):
    own = worlds[0]
    bodies = [own.limited(body) for body in prying(HIDDEN_WORD)]
    if "role" in own.way:  # which no pipeline can lift
        bodies = [body for body in bodies if "search_pipeline" not in body]
    for body in bodies:
        assert "not allowed here" in own.send("a,b/_search", body).text, body
        assert "not allowed here" in own.send("_msearch", [{"index": "a"}, body]).text, body
    for body in bodies[::4]:
        assert "not allowed here" in own.send("a/_search?scroll=1m", body).text, body
        assert "not allowed here" in own.send("a/_search/template", {"source": body}).text, body


def test_suggestions_and_global_facets_tell_nothing(worlds):
    def guess(own, word):
        suggest = {"s": {"text": f"{word}s", "term": {"field": "text", "suggest_mode": "always"}}}
        everywhere = {"global": {}, "aggs": {"tags": {"terms": {"field": "tag"}}}}
        bodies = [{"suggest": suggest}, {"aggs": {"all": everywhere}}]
        return [own.send("a,b/_search", own.limited(body)) for body in bodies]

    seen(worlds, guess)


def test_an_error_tells_nothing(worlds):
    def fail(own, word):
        query = {"function_score": {"query": {"term": {"tag": word}}, "field_value_factor": {"field": "level"}}}
        query["function_score"]["field_value_factor"] |= {"factor": -1, "modifier": "sqrt"}
        bodies = [{"query": query}, {"query": {"term": {"level": word}}}, {"sort": "text"}]
        return [own.send("a,b/_search", own.limited(body)) for body in bodies]

    assert [reply.status_code for reply in seen(worlds, fail)] == [200, 400, 400]


def test_every_route_keeps_the_filter(worlds):
    def exchange(own, word):
        body = own.limited({"query": {"match": {"text": f"cup {word}"}}})
        template = own.limited({"source": {"query": {"match": {"text": "cup {{w}}"}}}, "params": {"w": word}})
        scroll, pit = (
            own.send("a,b/_search?scroll=1m&size=5", body),
            own.send("a,b/_search/point_in_time?keep_alive=1m", {}),
        )
        assert scroll.ok and pit.ok, scroll.text + pit.text
        return [
            own.send("a,b/_count", body),
            scroll,
            own.send("_search/scroll", {"scroll_id": scroll.json()["_scroll_id"]}),
            own.send("_search", body | {"pit": {"id": pit.json()["pit_id"]}}),
            own.send(f"a,b/_search?q=cup {word}", own.limited({})),
            own.send("_msearch", [{"index": "a"}, body, {"index": "a,b"}, body]),
            own.send("a,b/_search/template", template),
            own.send("_msearch/template", [{"index": "a,b"}, template]),
            *(own.send(f"a,b/{path}") for path in ("_mapping", "_alias", "_field_caps?fields=*")),
        ]

    replies = seen(worlds, exchange)
    assert [reply.text for reply in replies if not reply.ok or '"error"' in reply.text] == []
    assert replies[0].json()["count"] == len(ids(replies[1].json()) + ids(replies[2].json())) == 8
    assert len(ids(replies[3].json())) == 8
    assert "range" not in replies[-2].text  # the alias's filter


def test_a_hidden_document_is_like_an_absent_one(worlds):
    own = worlds[0]
    if own.way == "request":
        pytest.skip("a read by id takes no filter")
    assert own.send("a/_doc/0").json()["found"]
    for path, body in (("a/_doc/{}", None), ("a/_source/{}", None), ("a/_doc/{}?version=7", None), ("a/_mget", "ids")):
        hidden, absent = (own.send(path.format(id_), body and {body: [id_]}) for id_ in (HIDDEN_ID, "77"))
        assert hidden.status_code == absent.status_code
        assert hidden.text == re.sub(r"\b77\b", HIDDEN_ID, absent.text)
