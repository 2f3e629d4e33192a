"""The executor and discovery, on a real node behind a relay that can hold requests up or refuse them."""

import time
from threading import Event

import pytest
from support import http_server, relay

from reranker.cluster.connection import Cluster
from reranker.cluster.discovery import resolve_indices
from reranker.cluster.executor import MultiSearchExecutor, Split
from reranker.cluster.mappings import field_types, key_field
from reranker.cluster.messages import Get, Search, just
from reranker.cluster.threads import Workers
from reranker.errors import Cancelled, DeadlineExceeded

RED = {"term": {"url": "a"}}


@pytest.fixture(scope="module")
def indices(shared_space):
    shared_space.ranked("one", "a", max_result_window=50)
    shared_space.ranked("two", "bc", properties={})
    shared_space.client.indices.close(index=shared_space.ranked("shut", "d"))
    shared_space.alias("red", shared_space("one"), filter=RED)
    shared_space.alias("both", f"{shared_space('one')},{shared_space('two')}")
    return shared_space


def count(index, query=None):
    reply = yield Search(index, {"query": query or {"match_all": {}}})
    return len(reply.hits)


def run(space, tasks, answer=None, **options):
    """The outcomes, and the last part of each request's path."""
    with http_server(lambda request: (answer and answer(request)) or relay(request, space.url)) as server:
        cluster = Cluster(server.url)
        executor = MultiSearchExecutor(Workers(8), {key: (cluster, task) for key, task in tasks.items()}, **options)
        outcomes = executor.run(time.monotonic() + 2)
    return outcomes, sorted(request.path.rpartition("/")[2] for request in server.seen)


def test_the_same_step_of_many_tasks_is_one_request(indices):
    def two_steps(index):
        return (yield from count(index)), bool((yield Get(index, "1")))

    outcomes, requests = run(indices, {name: two_steps(indices(name)) for name in ("one", "two")})
    assert (outcomes, requests) == ({"one": (1, False), "two": (2, True)}, ["_mget", "_msearch"])


def test_items_fail_one_by_one_with_the_clusters_types(indices):
    tasks = {name: count(indices(name)) for name in ("one", "shut", "absent")}
    outcomes, _ = run(indices, tasks | {"misspelt": count(indices("one"), {"mtach": {}})})
    assert outcomes.pop("one") == 1
    assert {name: (error.status, error.type) for name, error in outcomes.items()} == {
        "shut": (400, "index_closed_exception"),
        "absent": (404, "index_not_found_exception"),
        "misspelt": (400, "parsing_exception"),
    }


def test_a_query_that_no_index_can_parse_is_sent_once(indices):
    outcomes, requests = run(indices, {name: count(indices(name), {"mtach": {}}) for name in ("one", "two")})
    assert ([error.status for error in outcomes.values()], requests) == ([400, 400], ["_msearch"])


def test_a_late_request_is_split_once(indices):
    def hold_two(request):
        if b"-two" in request.path.encode() + request.body:
            time.sleep(2.5)

    outcomes, requests = run(indices, {name: count(indices(name)) for name in ("one", "two")}, hold_two, patience=0.3)
    assert outcomes["one"] == 1 and isinstance(outcomes["two"], DeadlineExceeded)
    assert requests == ["_msearch", "_search", "_search"]


def test_a_task_can_be_replaced_by_smaller_ones(indices):
    def whole():
        yield Search(indices("both"), {})
        return Split({name: count(indices(name)) for name in ("one", "two")}, alone=False)

    assert run(indices, {"whole": whole()}) == ({"one": 1, "two": 2}, ["_msearch", "_search"])


def test_nothing_more_is_sent_once_cancelled(indices):
    cancelled, seen = Event(), []

    def endless():
        while True:
            yield from just(Search(indices("one"), {}))

    with pytest.raises(Cancelled):
        run(indices, {0: endless()}, lambda request: seen.append(cancelled.set()), cancelled=cancelled)
    assert len(seen) == 1


def test_discovery_tells_indices_aliases_filters_and_states(indices):
    found = resolve_indices(Cluster(indices.url), [indices.all, "absent"], 30)
    about = {name.partition("-")[2]: (len(own.mappings), own.filter, own.is_closed) for name, own in found.items()}
    assert about == {
        "one": (1, None, False),
        "two": (1, None, False),
        "shut": (1, None, True),
        "both": (2, None, False),
        "red": (1, RED, False),
    }
    assert found[indices("one")].settings[indices("one")]["index.max_result_window"] == "50"


def test_discovery_with_few_rights(indices):
    def refuse(request):
        if "forbidden" in request.path or any(api in request.path for api in ("_mapping", "_alias", "_settings")):
            return 403, {"error": {"type": "security_exception", "reason": "no"}}, {}
        return relay(request, indices.url)

    with http_server(refuse) as server:
        found = resolve_indices(Cluster(server.url), [indices("two"), indices("both"), "forbidden"], 30)
    mappings = list(found[indices("two")].mappings.values())
    assert (field_types(mappings)["url.keyword"], key_field(mappings, "url.keyword")[:2]) == ("keyword", ("url", None))
    assert found[indices("both")].is_filtered and found["forbidden"].refusal


def test_discovery_of_more_names_than_fit_in_a_url(indices):
    names = [indices(f"absent-{number:0200}") for number in range(40)]
    assert list(resolve_indices(Cluster(indices.url), [*names, indices("one")], 30)) == [indices("one")]
