"""`index`, `collect` and `load` on clusters that refuse some requests, as managed services do.

Zones and `allow_explicit_index` are a real node's settings. The serverless services cannot run here, so a relay in
front of a real node refuses what they are known to refuse.
"""

import json
import re

import pytest
import requests
from support import Space, fresh_node, http_server

RESULTS = "engine,query,url\none,tea,a\ntwo,tea,b\n"
DOCUMENTS = '{"id": "1", "text": "tea"}\n{"id": "2", "text": "coffee"}\n'


@pytest.fixture(scope="module")
def strict_node():
    settings = {
        "rest.action.multi.allow_explicit_index": "false",
        "node.attr.zone": "a",
        "cluster.routing.allocation.awareness.attributes": "zone",
        "cluster.routing.allocation.awareness.force.zone.values": "a,b,c",
        "cluster.routing.allocation.awareness.balance": "true",
    }
    with fresh_node("strict", settings) as node:
        yield node.url()


@pytest.fixture
def fill(cli, write):
    """Runs all three commands twice, as the second run reads what the first stored. Returns their warnings."""

    def fill(space, url):
        into = "--prefix", space.prefix, "--cluster", url
        warnings = ""
        with http_server(lambda _: (200, {"results": ["c"]}, {})) as api:
            config = write("c.toml", f'[collect.web]\npreset = "searxng"\nurl = "{api.url}"\nrate = 1000')
            for _ in range(2):
                indexed = cli("index", write("r.csv", RESULTS), *into)
                warnings += indexed.err
                warnings += cli("collect", write("topics", "1\ttea\n"), "--config", config, *into).err
                warnings += cli("load", write("d.jsonl", DOCUMENTS), "--model", "bm25,lm", *into).err
        assert "2 unchanged" in indexed.out and len(api.seen) == 1
        assert [page["url"] for name in ("one", "two", "web") for page in space.contents(name).values()] == [
            ["a"],
            ["b"],
            ["c"],
        ]
        assert space.contents("bm25").keys() == space.contents("lm").keys() == {"1", "2"}
        return warnings

    return fill


def relay(url, refusal):
    """Passes each request on to `url`, unless `refusal` returns a reply for it."""

    def answer(request):
        if reply := refusal(request):
            return reply
        headers = {"content-type": request.headers["content-type"]}
        response = requests.request(request.method, url + request.path, data=request.body, headers=headers, timeout=60)
        return response.status_code, response.content, {}

    return http_server(answer)


def amazon_serverless(request):
    return (404, b"", {}) if "/_refresh" in request.path else None


def elastic_serverless(request):
    settings = json.loads(request.body).get("settings", {}) if request.method == "PUT" else {}
    refused = [f"index.{name}" for name in settings if re.search("shards|replicas", name)]
    if not refused:
        return None
    reason = f"Settings [{','.join(refused)}] are not available when running in serverless mode"
    return 400, {"error": {"type": "illegal_argument_exception", "reason": reason}, "status": 400}, {}


def test_three_zones_and_no_index_names_in_bodies(strict_node, fill):
    with Space(strict_node) as space:
        fill(space, strict_node)
        settings = space.client.indices.get_settings(index=space.all).values()
        assert {own["settings"]["index"]["auto_expand_replicas"] for own in settings} == {"0-2"}


def test_searching_needs_no_index_names_in_bodies(strict_node, fill):
    with Space(strict_node) as space:
        fill(space, strict_node)
        assert space.reranker(f"{space('one')},{space('two')}").search("tea").total == 2
        for name in ("left", "right"):
            space.client.indices.create(index=space(name), body={"settings": {"auto_expand_replicas": "0-2"}})
            space.client.index(index=space(name), body={"url": name, "text": "tea", "n": 1}, refresh=True)
        live = space.reranker(f"{space('left')},{space('right')}")
        for method, judged in (("auto", 2), ("rrf", 0)):
            found = live.search("tea", method=method, explain=True, aggs={"n": {"sum": {"field": "n"}}})
            assert (found.total, found.failures, found.aggregations["n"]["value"]) == (2, {}, 2)
            assert len(found.selection) == judged


def test_replicas_that_do_not_fit_the_zones_are_refused(strict_node, cli, write):
    with Space(strict_node) as space:
        outcome = cli("index", write("r.csv", RESULTS), *space.into, "--replicas", 1, fails="awareness")
        assert "leave them out" in outcome.err and space.names() == []


def test_amazon_serverless_has_no_refresh(space, fill):
    with relay(space.url, amazon_serverless) as service:
        assert "no refresh API" in fill(space, service.url)


def test_elastic_serverless_takes_no_shard_settings(space, fill):
    with relay(space.url, elastic_serverless) as service:
        fill(space, service.url)


@pytest.mark.parametrize("option", ["--shards", "--replicas"])
def test_a_chosen_setting_is_never_dropped_in_silence(space, cli, write, option):
    with relay(space.url, elastic_serverless) as service:
        into = "--prefix", space.prefix, "--cluster", service.url
        cli("index", write("r.csv", RESULTS), *into, option, 2, fails="leave them out")
    assert space.names() == []


def test_index_writes_to_elasticsearch(elasticsearch, cli, write):
    with Space(elasticsearch) as space:
        assert "2 pages written" in cli("index", write("r.csv", RESULTS), *space.into).out
        assert "2 unchanged" in cli("index", write("r.csv", RESULTS), *space.into).out


def test_the_documented_permissions_are_enough(secured, fill):
    with Space(secured.admin_url) as space:
        fill(space, secured.user(space.all, actions=["indices_all"], cluster=["cluster_composite_ops"]).url)
