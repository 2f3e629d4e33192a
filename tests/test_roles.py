"""Each role of docs/security.md, on a node with the security plugin."""

import json
import re
import time
from contextlib import contextmanager

import pytest
from hosting import answer, ask, direction, embedding_service, hosted, ids, relay, reranker_of
from support import Space, http_server, urls

from reranker import Reranker, RerankerError

VECTOR = {"type": "knn_vector", "dimension": 2, "method": {"name": "hnsw", "engine": "lucene"}}
URL_WITH_RAW = {"url": {"type": "text", "fields": {"raw": {"type": "keyword"}}}}
TEA = {"query": {"match": {"text": "tea"}}}
MAPPINGS, SETTINGS = "indices:admin/mappings/get", "indices:monitor/settings/get"
COMPOSITE = "cluster_composite_ops_ro"


@pytest.fixture(scope="module")
def site(secured):
    with Space(secured.admin_url) as space:
        for name in ("docs", "forum", "secret"):
            documents = [
                {"url": f"{name}/{n}", "text": "tea" + " pad" * n, "rank": n, "v": direction(n / 4)} for n in range(6)
            ]
            space.index(name, documents, {"url": {"type": "keyword"}, "v": VECTOR}, knn=True)
        space.alias("view", space("docs"))
        yield space


@pytest.fixture
def own_space(secured):
    with Space(secured.admin_url) as space:
        yield space


def forwarding(url, **config):
    return hosted(cluster={"url": url, "forward_credentials": True}, **config)


def engines_in(reply):
    return {name for hit in reply["hits"]["hits"] for name in hit["_fusion"]["ranks"]}


@pytest.mark.parametrize(
    "patterns", ["{0}-docs,{0}-forum", "{0}-d*,{0}-f*", "all={0}-d*,{0}-forum", "{0}-view,{0}-forum"]
)
def test_the_read_role_searches_as_the_administrator_does(secured, site, patterns):
    user, indices = secured.user(site.all), patterns.format(site.prefix)
    facets = {"ranks": {"terms": {"field": "rank"}}}
    with reranker_of(cluster=user.url, indices=indices) as reader:
        for options in ({}, {"method": "rrf", "from_": 3}, {"sort": [{"rank": "desc"}, "url"], "aggs": facets}):
            found, expected = (own.search("tea", **options) for own in (reader, site.reranker(indices)))
            assert (found.failures, found.total) == ({}, 12)
            assert (urls(found.hits), found.aggregations) == (urls(expected.hits), expected.aggregations)
        assert len(reader.search("tea", explain=True).selection) == 2
        assert [(row["size"], row["problem"]) for row in reader.describe()] == [(6, None)] * 2


def test_the_read_role_searches_an_index_that_has_no_fields_yet(secured, own_space):
    with reranker_of(cluster=secured.user(own_space.all).url, indices=own_space.index("new", [], {})) as search:
        assert search.search("tea").failures == {}


def test_a_role_that_hides_no_documents_may_use_suggesters_and_scripts(secured, site):
    query = {"script_score": {"query": {"match_all": {}}, "script": {"source": "doc['rank'].value"}}}
    body = {"query": query, "suggest": {"s": {"text": "teas", "term": {"field": "text"}}}}
    with forwarding(secured.admin_url, indices=site("docs")) as url:
        reply = answer(url, "_search", body, secured.user(site("docs"), fls=["~v"]))
    assert ids(reply) == [*"543210"] and reply["suggest"]["s"][0]["options"][0]["text"] == "tea"


def test_the_read_role_serves_words_and_vectors(secured, site):
    user = secured.user(site("docs"))
    with embedding_service() as service:
        vector = {"field": "v", "url": service.url}
        engines = {"words": {"index": site("docs")}, "near": {"index": site("docs"), "vector": vector}}
        with hosted(cluster=user.url, engines=engines) as url:
            assert engines_in(answer(url, "_search", TEA)) == {"words", "near"}
            assert answer(url, "words/_count")["count"] == 6
            assert (
                answer(url, "words/_doc/1")["found"] and answer(url, "words/_mget", {"ids": ["1"]})["docs"][0]["found"]
            )
            assert len(ids(answer(url, "_msearch", [{}, TEA])["responses"][0])) == 6
            assert "rank" in answer(url, "_field_caps?fields=*")["fields"]
            assert answer(url, "_health") == {"status": "ok"} and ask(url, "words", method="HEAD").ok


def test_our_own_indices_need_the_mappings_and_the_error_says_so(secured, own_space, cli, write):
    writer = secured.user(own_space.all, actions=["indices_all"], cluster=["cluster_composite_ops"])
    into = "--prefix", own_space.prefix, "--cluster", writer.url
    cli("index", write("r.csv", "engine,query,url\nweb,tea,a\n"), *into)
    cli("load", write("d.jsonl", '{"id": "a", "url": "a", "text": "tea"}'), "--model", "bm25", *into)
    reader, enough = secured.user(own_space.all), secured.user(own_space.all, actions=["read", MAPPINGS])
    assert len(own_space.names()) == 2
    for index in own_space.names():
        # With a key that it has, an index of `load` is a live index like any other.
        for key in (None, "_id") if index == own_space("web") else (None,):
            refused = pytest.raises(RerankerError, match=MAPPINGS)
            with reranker_of(cluster=reader.url, indices=index, key=key) as search, refused:
                search.search("tea")
        with reranker_of(cluster=enough.url, indices=index) as search:
            assert urls(search.search("tea").hits) == ["a"]


@contextmanager
def node_mode(secured, mode):
    if mode == "refuses":
        yield
    else:
        with secured.do_not_fail_on_forbidden(empty=mode == "answers with nothing"):
            yield


@pytest.mark.parametrize("mode", ["refuses", "leaves out", "answers with nothing"])
def test_a_forbidden_index_costs_only_its_own_engine(secured, site, mode):
    user, indices = secured.user(site("docs"), site("forum")), ",".join(map(site, ("docs", "forum", "secret")))
    stranger = secured.user("nothing-here")
    with node_mode(secured, mode):
        with reranker_of(cluster=user.url, indices=indices) as search:
            for method in ("auto", "rrf"):
                found = search.search("tea", method=method, aggs={"n": {"value_count": {"field": "rank"}}})
                assert (found.total, found.aggregations["n"]["value"]) == (12, 12)
                assert list(found.failures) == [site("secret")]
        with forwarding(secured.admin_url, indices=indices) as url:
            reply = answer(url, "_search?size=20&explain=true", TEA, user)
            assert reply["_shards"]["total"] == 2 and len(ids(reply)) == 12 and "secret" not in json.dumps(reply)
            for path in ("_search", "_count", "_doc/0", "_mapping", "_alias"):
                secret, absent = (ask(url, f"{site(name)}/{path}", user=user) for name in ("secret", "absent"))
                assert (secret.status_code, secret.text) == (404, absent.text.replace("absent", "secret"))
            assert ask(url, "_search", TEA, stranger).status_code == 403
            assert ask(url, "_search", TEA, user._replace(password="wrong")).status_code == 401


def scrolls(url, user):
    first = ask(url, "_search?scroll=1m&size=2", TEA, user)
    token = {"scroll_id": first.json().get("_scroll_id")}
    is_read = first.ok and ask(url, "_search/scroll", token, user).ok
    return is_read and answer(url, "_search/scroll", token, user, "DELETE")["num_freed"] > 0


def reads_a_point_in_time(url, user):
    opened = ask(url, "docs/_search/point_in_time?keep_alive=1m", {}, user)
    token = opened.json().get("pit_id")
    is_read = opened.ok and len(ids(answer(url, "_search", TEA | {"pit": {"id": token}}, user))) == 6
    return is_read and ask(url, "_search/point_in_time", {"pit_id": [token]}, user, "DELETE").ok


def gets(path, body=None):
    return lambda url, user: ask(url, path, body, user).ok


def shows_the_version(url, user):
    return answer(url, "", user=user)["version"]["number"].startswith("2.19.1")


@pytest.mark.parametrize(
    ("works", "on_indices", "on_cluster"),
    [
        (scrolls, [], ["indices:data/read/scroll/clear"]),
        (reads_a_point_in_time, [], []),
        (gets("_search/template", {"source": TEA}), [], ["indices:data/read/search/template/render"]),
        (shows_the_version, [], ["cluster:monitor/main"]),
        (gets("_mapping"), [MAPPINGS], []),
        (gets("_alias"), ["indices:admin/aliases/get"], []),
        (gets("_settings"), [SETTINGS], []),
        (gets("docs"), ["indices:admin/get"], []),
    ],
    ids=["scroll", "point in time", "template", "version", "mapping", "alias", "settings", "index"],
)
def test_what_each_route_needs_beyond_the_read_role(secured, site, works, on_indices, on_cluster):
    reader = secured.user(site("docs"))
    granted = secured.user(site("docs"), actions=["read", *on_indices], cluster=[COMPOSITE, *on_cluster])
    with forwarding(reader.url, engines={"docs": {"index": site("docs")}}) as url:
        assert works(url, granted)
        assert works(url, reader) == (not on_indices and not on_cluster)


def test_with_forwarded_credentials_a_slow_or_closed_engine_votes_or_is_named(secured, own_space):
    quick, slow = own_space.ranked("quick", "ab"), own_space.ranked("slow", "cd")
    user = secured.user(own_space.all)

    def delayed(request):
        if re.search("_m?search", request.path) and slow.encode() in request.path.encode() + request.body:
            time.sleep(1.2)
        return relay(request, secured.url)

    with http_server(delayed) as proxy:
        cluster = secured.admin_url.replace(secured.url.removeprefix("http://"), proxy.url.removeprefix("http://"))
        with forwarding(cluster, indices=f"{quick},{slow}", timeout=3) as url:
            for _ in range(2):  # the second time, the caller's rights are remembered
                reply = ask(url, "_search?q=x", user=user).json()
                named = {failure["index"] for failure in reply.get("error", {}).get("failed_shards", ())}
                assert slow in (named or {*engines_in(reply), *reply["ext"]["fusion"]["failures"]}), reply
    with forwarding(secured.admin_url, indices=f"{quick},{slow}") as url:
        own_space.client.indices.close(index=slow)
        reply = ask(url, "_search?q=x", user=user).json()
        assert engines_in(reply) == {quick} and "closed" in reply["ext"]["fusion"]["failures"][slow]


@pytest.mark.parametrize(
    "limit", [{"fls": ["~url", "~note"]}, {"masked_fields": ["url", "note"]}], ids=["hidden", "masked"]
)
def test_hidden_and_masked_fields_show_nowhere(secured, own_space, limit):
    for name in "ab":
        pages = [f"https://classified.example/{name}/{n // 2}" for n in range(60)]
        documents = [{"url": page, "note": "tea classified", "text": "tea", "rank": n} for n, page in enumerate(pages)]
        own_space.index(name, documents, URL_WITH_RAW | {"note": {"type": "keyword"}})
    user = secured.user(own_space.all, actions=["read", MAPPINGS], **limit)
    shown = {"highlight": {"fields": {"text": {}, "note": {"no_match_size": 99}, "url": {"no_match_size": 99}}}}
    shown["explain"] = True
    bodies = [
        TEA,
        TEA | {"from": 50, "_source": False},
        TEA | shown | {"ext": {"fusion": {"chunks": 2}}},
        TEA | shown | {"ext": {"fusion": {"method": "rrf", "chunks": 2}}},
        TEA | {"sort": ["note", "rank"], "docvalue_fields": ["note"]},
        TEA | {"aggs": {"notes": {"terms": {"field": "note", "execution_hint": "map"}}}},
    ]
    with forwarding(secured.admin_url, indices=own_space.all) as url:
        owner = secured.user(own_space.all)
        for body in bodies:
            assert "classified" in ask(url, "_search", body, owner).text
            reply = ask(url, "_search", body, user)
            on_node = ask(user.url, f"{own_space.all}/_search", body | {"ext": {}})  # it cannot sort by a masked field
            assert reply.ok == on_node.ok and "classified" not in reply.text, (body, reply.text)
            assert "sort" in body or ids(reply.json())
        for path in ("_search?scroll=1m", f"{own_space('a')}/_doc/0"):
            reply = ask(url, path, user=user)
            assert reply.ok and "classified" not in reply.text, reply.text

    passages = []

    def score(_, texts):
        passages.extend(texts)
        return [0] * len(texts)

    key = "url" if "masked_fields" in limit else "_id"  # a key that the config's own user cannot see is a mistake
    search = Reranker(user.url, own_space.all, key=key, timeout=30, rerank=score)
    for options in ({}, {"method": "rrf", "chunks": 2}, {"from_": 50, "rerank": False}):
        hits = search.search("tea", **options).hits
        assert hits and "classified" not in repr(hits)
    assert "classified" not in repr([topic.ranking[:] for topic in search.run({"1": "tea"})])
    assert passages and "classified" not in repr(passages)
    search.close()


@pytest.mark.parametrize("actions", [["read"], ["read", MAPPINGS], ["read", MAPPINGS, SETTINGS]], ids=len)
@pytest.mark.parametrize(
    "processor",
    [{"collapse": {"field": "group"}}, {"rename_field": {"field": "text", "target_field": "body"}}],
    ids=min,
)
def test_a_default_search_pipeline_sees_whole_documents(secured, own_space, actions, processor):
    pipeline = f"/_search/pipeline/{own_space('pipeline')}"
    own_space.client.transport.perform_request("PUT", pipeline, body={"response_processors": [processor]})
    documents = [{"url": f"a/{n}", "text": "tea" + " pad" * n, "group": f"g{n}"} for n in range(80)]
    index = own_space.index("a", documents, **{"search.default_pipeline": own_space("pipeline")})
    other = own_space.index("b", [{"url": "b/0", "text": "coffee"}])
    user = secured.user(own_space.all, actions=actions)
    with hosted(cluster=user.url, indices=f"{index},{other}") as url:
        for start, method in ((0, "auto"), (60, "auto"), (0, "rrf")):
            body = TEA | {"from": start}
            ours = answer(url, f"{index}/_search", body | {"ext": {"fusion": {"method": method}}})
            theirs = answer(user.url, f"{index}/_search", body)
            assert [hit["_source"] for hit in ours["hits"]["hits"]] == [
                hit["_source"] for hit in theirs["hits"]["hits"]
            ]
            assert ids(answer(url, "_search", body)) == ids(theirs) != []
    own_space.client.transport.perform_request("DELETE", pipeline)


@pytest.mark.parametrize("limit", [{"dls": {"term": {"public": True}}}, {"masked_fields": ["text"]}], ids=min)
def test_word_counts_obey_the_role_of_the_configs_own_user(secured, own_space, limit):
    """The user sees two documents, and two have text. That must not pass for a sign that none is hidden."""
    documents = [{"url": "a", "text": "tea", "public": True}, {"url": "b", "public": True}]
    hidden = {"url": "c", "text": "zebra"}
    for name in "ab":
        own_space.index(name, [*documents, hidden] if "dls" in limit else [documents[0], hidden])
    with reranker_of(cluster=secured.user(own_space.all, **limit).url, indices=own_space.all) as search:
        guesses = [search.search(f"tea {word}", explain=True).selection for word in ("zebra", "okapi")]
    assert guesses[0] == guesses[1]
    assert "zebra" in str(own_space.reranker().search("tea zebra", explain=True).selection)
