"""The search page, in Chromium."""

import json
import re
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from hosting import serving
from playwright.sync_api import expect
from search_page import chromium, download, grade, grade_and_download, loaded, scores, search, visit
from starlette.applications import Starlette
from starlette.routing import Mount

from reranker import Reranker
from reranker.server.app import create_app

HOSTILE = '<img src=x onerror="window.ran = 1"><script>window.ran = 1</script>'
PHONE = {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def browser():
    with chromium() as own:
        yield own


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


@contextmanager
def mounted(reranker, **options):
    """The URL of a wrapper under a prefix, so that every test shows that the page works there."""
    app = Starlette(routes=[Mount("/fused", create_app(reranker, **options))])
    with serving(app) as url:
        yield f"{url}/fused"


@pytest.fixture(scope="module")
def live(shared_space):
    """For "x", `one` ranks pages 0 to 24, and `two` has pages 14 and 3 under other links."""
    shared_space.ranked("one", [f"https://e.example/{n}" for n in range(25)])
    shared_space.ranked("two", ["http://www.e.example/14/", "http://e.example/3?utm_source=feed", "an id with spaces"])
    with mounted(shared_space.reranker()) as url:
        yield url


def address(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.url).query).items()}


def links(page, side):
    return page.locator(f"#{side} .link").all_inner_texts()


def test_recorded_results_are_suggested_paged_and_stay_text(space, cli, write, serve, browser):
    rows = [{"engine": "one", "url": "javascript:window.ran = 1", "title": HOSTILE, "snippet": f"tea {HOSTILE}"}]
    rows += [{"engine": engine, "url": f"https://e.example/{n}"} for engine in ("<b>two", "one") for n in range(12)]
    cli("index", write("r.json", json.dumps([row | {"query": "green tea"} for row in rows])), *space.into)
    server = serve("--indices", f"{space.all},{space.prefix}.absent", "--cluster", space.url, "--timeout", 30)
    page = browser.new_page(bypass_csp=True)
    page.goto(f"{server.url}/ui")
    page.fill("#q", "gre")
    expect(page.locator("datalist option")).to_have_attribute("value", "green tea")
    search(page, "green tea")
    rrf, isr = page.locator("section").all()
    expect(rrf.locator("li")).to_have_count(10)
    expect(rrf.locator("li").first.locator(".rank")).to_have_text(["<b>two #1", "one #2"])
    expect(rrf.locator(".notes")).to_contain_text("absent failed")
    assert "opensearch" not in isr.locator("option").all_inner_texts()
    hostile = isr.locator("li").nth(1)
    expect(hostile.locator(".title")).to_have_text(HOSTILE)
    expect(hostile.locator("mark")).to_have_text("tea")
    for part in (".title", ".open-why", ".open-document"):
        hostile.locator(part).click()
    assert page.evaluate("window.ran") is None
    assert page.locator("main :is(img, script, b, a:not([href^='https://']))").count() == 0
    page.click("#next")
    expect(rrf.locator("li")).to_have_count(3)
    search(page, "tea")  # never recorded, so no run would have these results
    expect(rrf.locator("li")).to_have_count(1)
    expect(page.locator(".grades")).to_have_count(0)


def test_hits_are_readable_on_any_schema(space, page):
    body = f"{'Filler comes first. ' * 40}Brew tea {HOSTILE} slowly."
    space.index("news", [{"url": "n", "author": {"name": "A Writer"}, "headline": "Tea prices", "story": body}])
    space.index("blog", [{"url": "b", "title": {"rendered": "On tea"}, "content": {"rendered": "More tea"}, "n": [7]}])
    space.index("shop", [{"url": "s", "sku": "T1", "bezeichnung": "Green leaves", "details": "Loose tea, " * 30}])
    with mounted(space.reranker()) as url:
        visit(page, url, q="tea (", b="")  # this would be an error as query syntax
    assert sorted(page.locator(".title").all_inner_texts()) == ["Green leaves", "On tea", "Tea prices"]
    news, blog = (page.locator("li", has_text=text) for text in ("Tea prices", "On tea"))
    expect(news.locator("mark")).to_have_text(["Tea", "tea"])
    expect(news.locator(".text")).to_contain_text("Brew tea <img src=x")
    news.locator(".open-document").click()
    expect(news.locator("dd").last).to_have_text(body)
    blog.locator(".open-document").click()
    expect(blog.locator("dt")).to_have_text(["_index", "_id", "url", "title.rendered", "content.rendered", "n"])
    assert page.locator("main :is(img, script)").count() == 0


def test_a_field_too_long_to_highlight_costs_no_results(space, page):
    space.index("long", [{"url": "a", "title": "Tea", "text": "tea " * 50}], **{"highlight.max_analyzed_offset": 20})
    with mounted(space.reranker()) as url:
        visit(page, url, q="tea")
    expect(page.locator(".title")).to_have_text(["Tea", "Tea"])
    expect(page.locator("main .notes p")).to_have_count(0)


def test_live_engines_are_compared_with_the_clusters_own_search(live, page):
    visit(page, live, q="x")
    expect(page.locator("h2 .name")).to_have_text(["auto", "opensearch"])
    expect(page.locator("#b .description")).to_contain_text("The cluster's own search")
    page.click("#a summary")
    expect(page.locator("#a .selection tr")).to_have_count(3)
    offer = requests.get(f"{live}/_fusion/methods").json()
    assert offer["descriptions"].keys() == {*offer["methods"], *offer["baselines"]}


def test_a_move_and_its_cause_are_shown_by_keyboard_on_a_phone(space, page):
    for name in ("one", "two"):  # both rank the shared page 7th, under different links
        space.ranked(name, [*(f"{name}{n}" for n in range(6)), f"https://e.example/?utm_source={name}"])
    page.set_viewport_size(PHONE)
    with mounted(space.reranker()) as url:
        visit(page, url, a="rrf", b="opensearch")
        search(page, "x")
        row = page.locator("#a li").first
        expect(row.locator(".move")).to_have_text("▲ 12 from #13")
        expect(row).to_be_focused()
        page.keyboard.type("jkwd")
        expect(row.locator(".why h3")).to_contain_text(["rrf: #1,", "opensearch: #13,"])
        expect(row.locator(".why table").first.locator("td:last-child")).to_have_text([f"{1 / 67:.4}"] * 2)
        expect(row.locator(".document")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        page.keyboard.press("o")
        expect(page.locator("#b li:focus .move")).to_have_text("▼ 12 from #1")
        expect(page.locator("#b li:focus")).to_be_in_viewport()


def test_methods_take_options(live, page):
    visit(page, live, q="x", a="rrf(k=1)", b="rrf")
    expect(page.locator("[name=k]").first).to_have_value("1")
    assert links(page, "a") != links(page, "b")
    page.fill("#b [name=k]", "1")
    page.press("#b [name=k]", "Enter")
    expect(page.locator(".move")).to_have_text(["same rank"] * 20)
    page.select_option("#b .choice select", "combsum")
    page.select_option("#b [name=norm]", "zscore")
    assert address(page)["b"] == "combsum(norm=zscore)"
    visit(page, live, q="x", a="nonsense", b="rrf(k=-1)")
    expect(page.locator("main .notes")).to_contain_text(["nonsense", "bad k"])
    expect(page.locator("li")).to_have_count(0)


def test_a_side_can_skip_the_second_stage(live, shared_space, page):
    def longest_first(query, texts):
        return list(map(len, texts))

    with Reranker(shared_space.url, shared_space.all, timeout=30, rerank=longest_first) as own, mounted(own) as url:
        visit(page, url, q="x", b="auto")
        page.uncheck("#b .rerank input")
        page.reload()
        loaded(page)
        expect(page.locator("h2 .name")).to_have_text(["auto + rerank", "auto"])
        assert links(page, "a") != links(page, "b")
        page.locator(".open-why").first.click()
        expect(page.locator(".why").first).to_contain_text("the second stage")


def test_the_address_holds_the_state_and_back_works(live, page):
    visit(page, live, q="x")
    first = links(page, "a")
    page.click("#next")
    loaded(page)
    second = links(page, "a")
    page.reload()
    loaded(page)
    assert address(page)["page"] == "2" and links(page, "a") == second != first
    search(page, "pad")
    for expected in (second, first):
        page.go_back()
        expect(page.locator("#a .link")).to_have_text(expected)
        expect(page.locator("#q")).to_have_value("x")


def test_text_that_was_not_sent_is_not_used(live, page):
    visit(page, live, q="x")
    page.fill("#q", "unsent")
    page.click("#next")
    assert address(page)["q"] == "x"
    page.select_option("#a select", "isr")
    expect(page.locator("#a li")).to_have_count(10)
    assert address(page) == {"q": "x", "a": "isr", "b": "opensearch"}


def test_the_old_list_goes_at_once_and_a_reply_that_never_comes_is_reported(live, page):
    offer = requests.get(f"{live}/_fusion/methods").json()
    page.route("**/_fusion/methods", lambda route: route.fulfill(json=offer | {"timeout": -2}))  # so it waits 3 s
    visit(page, live, q="x")
    page.route("**/_search", lambda route: None)
    page.fill("#q", "pad")
    page.press("#q", "Enter")
    assert page.locator("li").count() == 0
    expect(page.locator("#a .count")).to_have_text("Searching…")
    expect(page.locator("#a .notes")).to_contain_text("No reply came")
    page.unroute("**/_search")
    page.click("#a .retry")
    expect(page.locator("li")).to_have_count(20)


@pytest.mark.parametrize("action", ["#problem .retry", "form button"])
def test_a_failed_first_load_can_be_tried_again(live, page, action):
    page.route("**/_fusion/methods", lambda route: route.fulfill(status=502, body="<h1>Bad gateway"), times=1)
    page.goto(f"{live}/ui?q=x&a=isr")
    expect(page.locator("#problem")).to_contain_text("502")
    page.click(action)
    expect(page.locator("li")).to_have_count(20)
    expect(page.locator("#a .name")).to_have_text("isr")
    expect(page.locator("#problem")).to_be_empty()


def test_the_address_may_end_in_a_slash(live, page):
    page.goto(f"{live}/ui/?q=x")
    expect(page.locator("li")).to_have_count(20)
    expect(page.locator("main")).to_have_css("display", "grid")


def test_the_token_prompt_has_a_hint(live, shared_space, browser, page):
    with mounted(shared_space.reranker(), token="secret") as url:
        assert page.goto(f"{url}/ui?q=x", wait_until="commit").status == 401
        expect(page.locator("body")).to_contain_text("as the password")
        signed_in = browser.new_page(http_credentials={"username": "any", "password": "secret"})
        signed_in.goto(f"{url}/ui?q=x")
        expect(signed_in.locator("li")).to_have_count(20)
        by_address = browser.new_page()
        by_address.goto(f"{url}/ui?q=x".replace("//", "//any:secret@"))
        by_address.click("#next")
        expect(by_address.locator("#a ol")).to_have_attribute("start", "11")


def test_grades_are_given_by_key_shared_by_both_sides_and_kept(live, page):
    visit(page, live, a="rrf", b="isr")
    search(page, "x")
    expect(page.locator("#a li").first).to_be_focused()
    page.keyboard.type("3j11")  # the second press takes the grade away
    pressed = page.locator("[aria-pressed=true]")
    expect(pressed).to_have_text(["3", "3"])
    assert scores(page)[0] == 1
    other_tab = page.context.new_page()
    visit(other_tab, live, q=" X ", a="rrf", b="")
    expect(other_tab.locator("[aria-pressed=true]")).to_have_text(["3"])
    other_tab.on("dialog", lambda dialog: dialog.accept())
    other_tab.click("#clear")
    expect(pressed).to_have_count(0)


def test_a_browser_that_cannot_keep_grades_says_so(live, page):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    visit(page, live, q="x")
    page.locator("[data-grade='2']").first.click()
    expect(page.locator("#graded")).to_contain_text("cannot keep")


def evaluated(cli, space, topics, qrels, method):
    """What `eval` gives a run of the topics, to the page's four decimals."""
    run = topics.with_name(f"{method}.run")
    cli("run", topics, "--method", method, "-o", run, *space.engines)
    report = cli("eval", qrels, run, "-m", "nDCG@10", "--json").out
    return pytest.approx(float(re.search(r'"nDCG@10": ?([\d.]+)', report)[1]), abs=5e-5)


def test_the_score_on_live_engines_is_what_eval_gives(space, page, cli, tmp_path):
    space.ranked("one", ["an id | with spaces", "https://e.example/a", None, *(f"p{n}" for n in range(12))])
    padded = [{"url": key, "title": "two 1", "text": "x" + " pad" * 30} for key in ("p9", "wide\u3000space")]
    space.index("two", [{"url": "http://www.e.example/a/", "title": "two 2", "text": "x x pad pad"}, *padded])
    with mounted(space.reranker()) as url:
        visit(page, url, a="rrf", b="opensearch")
        grade(page, "x", lambda text: int(re.search(r"(?:one|two) (\d+)", text)[1]) * 7 % 4 or 3)
        expect(page.locator("#a .ungradable")).to_have_count(1)
        grade(page, '"pad", =x', lambda text: 2 if "p9" in text else None)
        grade(page, "pad", lambda text: 0 if "p9" in text else None)
        page.reload()
        loaded(page)
        running, files = scores(page), download(page, tmp_path)
    assert running == [evaluated(cli, space, *files, method) for method in ("rrf", "opensearch")]
    assert 0 < min(running) < max(running) < 1


def test_sides_that_show_different_links_of_a_page_share_its_grade(space, page, cli, tmp_path):
    space.ranked("one", ["a", "b", "https://e.example/p"])
    space.index("two", [{"url": "http://www.e.example/p/", "text": "x pad"}] + [{"text": "x pad pad"}] * 30)
    with mounted(space.reranker()) as url:
        visit(page, url, q="x", a="rrf", b="opensearch")
        shown = [page.locator(f"#{side} li", has_text="e.example") for side in "ab"]
        assert len({row.locator("a").get_attribute("href") for row in shown}) == 2
        shown[0].locator("[data-grade='2']").click()
        expect(shown[1].locator("[aria-pressed=true]")).to_have_text("2")
        running, files = scores(page), download(page, tmp_path)
    assert running == [evaluated(cli, space, *files, method) for method in ("rrf", "opensearch")] == [1, 0.5]


def test_recorded_results_are_graded_by_their_own_ids_for_eval_and_tune(space, browser, cli, write, tmp_path):
    orders = {"one": "abcdef", "two": "fdcgba", "three": "dgbf"}
    wanted = {"green": {"a": 3, "g": 1}, "black": {"b": 2}, "white": {"c": 1}, "red": {"d": 2}, "mint": {"e": 0}}
    rows = [
        {"query_id": id_, "query": query, "engine": engine, "url": f"https://e.example/{to}", "id": f"{engine} {to}"}
        for id_, query in enumerate(wanted, 7)
        for engine, order in orders.items()
        for to in order
    ]
    results = write("r.json", json.dumps(rows))
    cli("index", results, *space.into)

    def judge(query, text):
        return wanted[query].get(re.search(r"example/(\w)", text)[1])

    with mounted(space.reranker()) as url:
        topics, qrels, running = grade_and_download(browser, url, wanted, judge, tmp_path, a="rrf", b="rr")
    assert running == [evaluated(cli, space, topics, qrels, method) for method in ("rrf", "rr")]
    assert [json.loads(line)["query_id"] for line in topics.read_text().splitlines()] == ["7", "8", "9", "10", "11"]
    cli("tune", qrels, results, "-o", tmp_path / "tuned.toml")
    assert (tmp_path / "tuned.toml").exists()


def test_from_indices_and_queries_to_a_served_tuned_config(browser, space, cli, serve, tmp_path):
    """The loop of docs/prove-it.md. One index has the answers, and the other repeats each query's word."""
    queries = [f"topic{number}" for number in range(8)]
    for name, repeats in {"good": 1, "spam": 5}.items():
        pages = [(f"https://{name}.example/{query}/{n}", f"{query} " * repeats) for query in queries for n in range(3)]
        space.index(name, [{"url": url, "text": text} for url, text in pages])
    url = serve(*space.engines, "--timeout", 30).url
    topics, qrels, _ = grade_and_download(browser, url, queries, lambda _, text: int("good.example" in text), tmp_path)
    config, scoring = tmp_path / "tuned.toml", (qrels, "--topics", topics, "-m", "nDCG@10")
    cli("tune", *scoring, *space.engines, "-o", config)
    scores = json.loads(cli("eval", *scoring, "--config", config, "--json").out)
    assert scores["opensearch"]["nDCG@10"] < scores["auto"]["nDCG@10"] == 1
    plain = tmp_path / "list.txt"
    plain.write_text("\n".join(reversed(queries)))
    assert (
        json.loads(cli("eval", qrels, "--topics", plain, "-m", "nDCG@10", "--config", config, "--json").out) == scores
    )
    hits = requests.get(f"{serve('--config', config).url}/_search?text=topic3").json()["hits"]["hits"]
    assert "good.example" in hits[0]["_source"]["url"]
