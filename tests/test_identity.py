import json
import random
import re
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import urls

from reranker import Identity, InputError, fuse
from reranker.identity import urls as url_rules
from reranker.identity.content import same_content
from reranker.identity.urls import canonical

E = "https://example.org"
BING = "https://www.bing.com/ck/a?!&&p=1&u=a1aHR0cHM6Ly9leGFtcGxlLm9yZy9hP2lkPTc&ntb=1"
ESCAPED = "https%3A%2F%2Fexample.org%2Fa%3Fid%3D7"
TEXT = " ".join(f"word{n}" for n in range(60))


def merged(*results, **rules):
    return fuse({f"e{n}": [result] for n, result in enumerate(results)}, identity=Identity(**rules))


@pytest.mark.parametrize(
    "links",
    [
        ("http://example.org/a", "https://www.example.org/a/", "HTTPS://EXAMPLE.ORG:443/a#top"),
        (f"{E}/a?id=1&x=2", f"{E}/a?x=2&id=1&utm_source=n&gclid=9", f"{E}/a?srsltid=1&id=1&msockid=2&x=2"),
        (f"{E}/caf%C3%A9", f"{E}/café", f"{E}/caf%c3%a9"),
        ("https://münchen.example", "https://xn--mnchen-3ya.example/"),
        (f"{E}/~a", f"{E}/%7Ea", f"{E}/b/../~a", f" {E}/~a?"),
        (f"{E}/a", f"{E}/a#:~:text=words", "http://example.org:80/a"),
        (f"{E}/?q=a+b", f"{E}/?q=a%20b", f"{E}/?q=a b"),
        (f"{E}/a", f"{E}/a#gsc.tab=0", f"{E}/a#_=_", f"{E}/a#utm_source=feed&utm_medium=rss"),
        (f"{E}/#gsc.q=tea", f"{E}/#gsc.tab=0&gsc.q=tea"),
        ("https://instagram.com/p/1", "https://www.instagram.com/p/1/?igsh=abc"),
        ("https://www.youtube.com/watch?v=1", "https://youtube.com/watch?si=abc&v=1"),
        ("https://youtu.be/1", "https://youtu.be/1?si=abc"),
    ],
)
def test_one_page(links):
    assert len(merged(*links)) == 1
    assert len(merged(*links, compare="exact")) == len(links)


@pytest.mark.parametrize(
    "links",
    [
        (f"{E}/a?id=1", f"{E}/a?id=2"),
        (f"{E}/Page", f"{E}/page"),
        (f"{E}/a%2Fb", f"{E}/a/b"),
        (f"{E}:8080/", f"{E}:9090/", E),
        (f"{E}/#/inbox", f"{E}/#/sent"),
        (f"{E}/#!a", f"{E}/#!b"),
        (f"{E}/?a=1&a=2", f"{E}/?a=2&a=1"),
        (f"{E}/?q=a%26b", f"{E}/?q=a&b"),
        (f"{E}/?q=a%2Bb", f"{E}/?q=a+b"),
        (f"{E}/?ref=main", f"{E}/?ref=dev"),
        (f"{E}/a+b", f"{E}/a%20b"),
        (f"{E}/?si=1", f"{E}/?si=2"),
        (f"{E}/map?utm_zone=32", f"{E}/map?utm_zone=33", f"{E}/map?utm_easting=5", f"{E}/map?mtm_zone=8"),
        (f"{E}/#@ann", f"{E}/#@bob"),
        (f"{E}/#gsc.tab=0&gsc.q=tea", f"{E}/#gsc.tab=0&gsc.q=milk"),
        ("https://m.example.org/", E),
        ("DOC-1", "doc-1", "doc-1/"),
        (f"https://notgoogle.com/url?q={ESCAPED}", f"https://google.com.other.example/url?q={ESCAPED}", f"{E}/a?id=7"),
    ],
)
def test_different_pages(links):
    assert len(merged(*links)) == len(links)


@pytest.mark.parametrize(
    "link",
    [
        BING,
        f"https://www.google.com/url?sa=t&url={ESCAPED}&usg=1",
        f"https://www.google.co.uk/url?q={ESCAPED}",
        f"//duckduckgo.com/l/?uddg={ESCAPED}&rut=1",
        f"https://r.search.yahoo.com/_ylt=A/RV=2/RE=1/RO=10/RU={ESCAPED}/RK=2/RS=x-",
    ],
)
def test_a_redirect_link_merges_with_its_target_and_shows_it(link):
    assert urls(merged(link, "http://example.org/a?id=7")) == [f"{E}/a?id=7"]


def test_a_redirect_to_a_script_is_not_unwrapped():
    link = "https://www.google.com/url?q=javascript:alert(1)"
    assert urls(merged(link)) == [link]


def test_results_without_a_url_are_kept_apart():
    assert len(fuse({"one": ["", {"url": None}, float("nan")], "two": ["", float("nan")]})) == 5


def test_a_link_is_shown_as_written():
    assert urls(merged(f"{E}/manual/")) == [f"{E}/manual/"]


def test_sections_can_be_results_of_their_own():
    links = f"{E}/a#one", "http://www.example.org/a/#one:~:text=x", f"{E}/a#two", f"{E}/a", f"{E}/a#gsc.tab=0"
    assert [len(hit.ranks) for hit in merged(*links, sections=True)] == [2, 2, 1]
    assert len(merged(*links)) == 1


def test_own_rules():
    assert len(merged(f"{E}/a?sid=1", f"{E}/a?sid=2", drop_params=["sid"])) == 1
    assert len(merged("https://m.example.org/a", f"{E}/a", rewrite=[(r"//m\.", "//")])) == 1
    with pytest.raises(InputError, match="regular expression"):
        Identity(rewrite=[("(", "")])


@pytest.mark.parametrize("pattern", [f"{E}/login", "http://www.example.org/login/", "*/login"])
def test_excluded_urls_never_merge(pattern):
    assert len(merged(f"{E}/login", f"{E}/login/", f"{E}/a", f"{E}/a/", never=[pattern])) == 3


def test_known_classes_always_merge_through_chains():
    assert len(merged(f"{E}/a/", "c", "d", classes=[["http://example.org/a", "b"], ["b", "c"]])) == 2


@pytest.mark.parametrize(
    ("first", "second", "pages"),
    [
        (TEXT, TEXT.upper() + "!", 1),
        (TEXT, TEXT.replace("word30", "other"), 1),
        (TEXT, TEXT.replace("word", "term"), 2),
        ("Home", "Home", 2),
        ("404 Not Found", "404 Not Found", 2),
        ("", "", 2),
    ],
)
def test_content_matching_is_opt_in_and_needs_enough_text(first, second, pages):
    results = {"url": f"{E}/1", "text": first}, {"url": f"{E}/2", "text": second}
    assert len(merged(*results, content=["text"])) == pages
    assert len(merged(*results)) == 2


def test_content_matching_finds_copies_among_many():
    draw = random.Random(0)
    texts = [" ".join(f"w{draw.randrange(5000)}" for _ in range(80)) for _ in range(500)]
    pairs = {tuple(sorted(pair)) for pair in same_content([*texts, *(text + " more" for text in texts)], 0.8)}
    assert pairs == {(n, n + 500) for n in range(500)}


def test_no_conformance_case_raises_and_all_are_idempotent(data):
    cases = [case for case in json.loads((data / "whatwg-url/urltestdata.json").read_text()) if isinstance(case, dict)]
    assert len(cases) > 500
    for case in cases:
        for link in (case["input"], case.get("href", "")):
            assert canonical(canonical(link)) == canonical(link)
            assert len(merged(link)) == 1


pieces = (
    "www. a B example.org . .. / // ? # & = % %2F %2e %41 %25 :443 :80 @ é xn-- 1 0x utm_x ! ~ + \\ google.com/url?q="
)
links = st.builds(
    lambda scheme, parts: scheme + "".join(parts),
    st.sampled_from(["http://", "https://", "https://example.org/", "https://www.", "//", ""]),
    st.lists(st.sampled_from([*pieces.split(), " ", "https://"]), max_size=10),
)


@given(links)
def test_canonicalising_is_idempotent(link):
    assert canonical(canonical(link)) == canonical(link)


@given(links)
def test_the_shortcut_around_the_parser_changes_nothing(link):
    quick = canonical(link)
    with patch.object(url_rules, "_PARSED", re.compile("(?!)")):
        assert canonical(link) == quick
