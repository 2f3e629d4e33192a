from itertools import pairwise
from urllib.parse import parse_qsl, urlsplit

import pytest
from support import http_server, urls


def params(request):
    return dict(parse_qsl(urlsplit(request.path).query))


def page(request):
    asked = params(request)
    number = int(asked.get("pageno", 1))
    return 200, {"results": [{"url": f"{asked['q']}/{number}", "content": "text"}] if number < 3 else []}, {}


@pytest.fixture
def collect(space, cli, write):
    def collect(server, settings='preset = "searxng"', topics="1\ttea & milk\n2\tcoffee\n", rate=1000, **expected):
        config = write("c.toml", f'[collect.web]\nurl = "{server.url}"\nrate = {rate}\n{settings}')
        return cli("collect", write("topics", topics), *space.into, "--config", config, **expected)

    return collect


def test_pages_are_recorded_at_the_rate_and_never_asked_twice(collect, space):
    with http_server(page) as server:
        for _ in range(2):
            collect(server, 'preset = "searxng"\npages = 9', rate=10)
    assert len(server.seen) == 6
    assert server.seen[-1].at - server.seen[0].at >= 0.45
    hits = space.reranker().search("tea & milk").hits
    assert (urls(hits), hits[1].ranks, hits[1].source["snippet"]) == (
        ["tea & milk/1", "tea & milk/2"],
        {"web": 2},
        "text",
    )


def test_retry_after_is_honoured_and_errors_back_off(collect):
    answers = iter([(429, {}, {"Retry-After": "1"}), (503, {}, {})])
    with http_server(lambda request: next(answers, None) or page(request)) as server:
        collect(server, topics="1\ttea\n")
    assert [later.at - earlier.at >= 0.95 for earlier, later in pairwise(server.seen)] == [True, True]


@pytest.mark.parametrize(
    "failure",
    [
        (500, {}, {}),
        (403, {"results": []}, {}),
        (302, {}, {"Location": "/elsewhere"}),
        (200, b"<html>Are you a robot?</html>", {}),
        (200, {"message": "quota"}, {}),
        (200, {"results": [{"adress": "a"}]}, {}),
        (200, {"results": [], "unresponsive_engines": [["google", "timeout"]]}, {}),
    ],
)
def test_a_failed_request_is_no_empty_page_and_is_asked_again(collect, space, failure):
    with http_server(lambda request: failure if "coffee" in request.path else page(request)) as server:
        collect(server, 'preset = "searxng"\nretries = 0', fails="1 page could not be collected")
    assert [stored["query"] for stored in space.contents("web").values()] == ["tea & milk"]
    with http_server(page) as server:
        collect(server)
    assert [params(request)["q"] for request in server.seen] == ["coffee"]


def test_an_engine_that_is_down_on_every_page_does_not_hide_the_end(collect, space):
    with http_server(lambda request: (200, page(request)[1] | {"unresponsive_engines": [["x", "y"]]}, {})) as server:
        collect(server, 'preset = "searxng"\npages = 9')
    assert len(space.reranker().search("coffee").hits) == 2


def test_the_serpapi_preset_keeps_its_key_secret(collect, space, monkeypatch):
    monkeypatch.setenv("SERPAPI_API_KEY", "sesame")
    replies = {
        "tea": {"organic_results": [{"position": 1, "link": "a"}]},
        "nothing": {"error": "Google hasn't returned any results for this query."},
        "refused": {"error": "Invalid key sesame"},
    }
    with http_server(lambda request: (200, replies[params(request)["q"]], {})) as server:
        outcome = collect(server, 'preset = "serpapi"', "\n".join(replies), fails="1 page")
    assert params(server.seen[0]) == {"engine": "google", "q": "tea", "api_key": "sesame"}
    assert "sesame" not in str(outcome) + str(space.contents("web"))
    assert {stored["query"]: stored.get("url") for stored in space.contents("web").values()} == {
        "tea": ["a"],
        "nothing": None,
    }


def test_any_api_is_a_few_lines_of_config(collect, space):
    settings = 'method = "POST"\nbody = { text = "{{query}}" }\nresults = "data.items"\nfields = { url = "page.at" }'
    with http_server(lambda _: (200, {"data": {"items": [{"page": {"at": "a"}}]}}, {})) as server:
        collect(server, settings, '1\tsay "tea" now\n')
    assert server.seen[0].body == rb'{"text": "say \"tea\" now"}'
    assert urls(space.reranker().search('say "tea" now').hits) == ["a"]


def searxng_with_a_blocked_engine():
    """As in SearXNG's webutils.py: the cause gains "Suspended: " from the second failure on."""
    causes = iter(["CAPTCHA"])

    def answer(request):
        results = [] if "nothing" in request.path else page(request)[1]["results"]
        down = [["google", next(causes, "Suspended: CAPTCHA")]]
        return 200, {"results": results[: int(params(request).get("pageno", 1)) == 1], "unresponsive_engines": down}, {}

    return http_server(answer)


def stored_urls(space):
    return {stored["query"]: stored.get("url") for stored in space.contents("web").values()}


def test_a_suspended_engine_does_not_lose_the_first_page(collect, space):
    with searxng_with_a_blocked_engine() as server:
        collect(server, 'preset = "searxng"\npages = 3', "tea\n")
    assert (stored_urls(space), len(server.seen)) == ({"tea": ["tea/1"]}, 2)


@pytest.mark.parametrize(
    ("topics", "asked"), [("tea\nnothing", ["tea", "nothing"]), ("nothing\ntea", ["nothing", "water", "tea"])]
)
def test_a_query_without_results_is_stored_while_other_engines_work(collect, space, topics, asked):
    with searxng_with_a_blocked_engine() as server:
        collect(server, topics=topics)
    assert stored_urls(space) == {"tea": ["tea/1"], "nothing": None}
    assert [params(request)["q"] for request in server.seen] == asked


def test_nothing_is_stored_once_all_of_searxngs_engines_are_down(collect, space):
    replies = iter([{"results": ["a"], "unresponsive_engines": [["google", "CAPTCHA"]]}])
    all_down = {"results": [], "unresponsive_engines": [["bing", "timeout"], ["google", "Suspended: CAPTCHA"]]}
    with http_server(lambda _: (200, next(replies, all_down), {})) as server:
        collect(server, topics="tea\ncoffee\nmilk", fails="2 pages")
    assert stored_urls(space) == {"tea": ["a"]}


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        ((429, {"error": "Your account has run out of searches."}, {}), "run out of searches"),
        ((429, {}, {"Retry-After": "86400"}), "try again later"),
        ((503, {}, {"Retry-After": "Fri, 31 Dec 2100 23:59:59 GMT"}), "try again later"),
    ],
)
def test_a_spent_quota_ends_the_engines_run(collect, monkeypatch, refusal, cause):
    monkeypatch.setenv("SERPAPI_API_KEY", "sesame")
    with http_server(lambda _: refusal) as server:
        outcome = collect(server, 'preset = "serpapi"', fails="2 pages")
    assert len(server.seen) == 1 and cause in outcome.err


def test_any_other_429_is_retried_even_with_an_invalid_retry_after(collect, space):
    answers = iter([(429, {"error": "Too many searches this hour."}, {"Retry-After": "soon"})])
    with http_server(lambda request: next(answers, None) or page(request)) as server:
        collect(server, topics="tea")
    assert stored_urls(space) == {"tea": ["tea/1"]}


@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        ('engine = "baidu"', ["q=tea", "q=tea&pn=10", "q=tea&pn=20"]),
        ('engine = "baidu", rn = 50', ["q=tea&rn=50", "q=tea&rn=50&pn=50", "q=tea&rn=50&pn=100"]),
        ('engine = "yandex"', ["text=tea", "text=tea&p=1", "text=tea&p=2"]),
        ('engine = "bing"', ["q=tea", "q=tea&first=2", "q=tea&first=3"]),
    ],
)
def test_serpapis_engines_page_in_their_own_ways(collect, monkeypatch, settings, asked):
    monkeypatch.setenv("SERPAPI_API_KEY", "sesame")
    with http_server(lambda request: (200, {"organic_results": [{"link": str(request.at)}]}, {})) as server:
        collect(server, f'preset = "serpapi"\npages = 3\nparams = {{ {settings} }}', "tea")
    common = {"engine": settings.split('"')[1], "api_key": "sesame"}
    assert [params(request) for request in server.seen] == [common | dict(parse_qsl(query)) for query in asked]
