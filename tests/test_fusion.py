from itertools import pairwise
from math import isfinite, log, sqrt

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import urls

from reranker import InputError, fuse
from reranker.fusion.methods import METHODS

ALL = list(METHODS.functions)
RANKED = {"one": ["x", "a", "y"], "two": ["b", "c", "y"]}
SCORED = {"one": [("a", 10), ("b", 6), ("c", 2)], "two": [("b", 3), ("d", 1)]}
Z = sqrt(1.5)  # the z-score of the highest of three evenly spaced values


def scores(*arguments, **options):
    return {hit.url: hit.score for hit in fuse(*arguments, **options)}


def with_scores(lists):
    return {name: [(key, 1 / rank) for rank, key in enumerate(keys, 1)] for name, keys in lists.items()}


@pytest.mark.parametrize(
    ("method", "x", "a", "y"),
    [
        ("rr", 1, 1 / 2, 2 / 3),
        ("rrf", 1 / 61, 1 / 62, 2 / 63),
        ("rrf(k=20)", 1 / 21, 1 / 22, 2 / 23),
        ("isr", 1, 1 / 4, 4 / 9),
        ("log_isr", 0, 0, log(2) * 2 / 9),
        ("logn_isr", log(1.01), log(1.01) / 4, log(2.01) * 2 / 9),
        ("logn_isr(sigma=1)", log(2), log(2) / 4, log(3) * 2 / 9),
        ("rbc(phi=0.5)", 0.5, 0.25, 0.25),
        ("borda", 5 + 1.5, 4 + 1.5, 3 + 3),  # five results; the two that an engine left out share 2 + 1 points
    ],
)
def test_rank_formulas_by_hand(method, x, a, y):
    assert scores(RANKED, method) == pytest.approx({"x": x, "b": x, "a": a, "c": a, "y": y})


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("combsum", [1, 1.5, 0, 0]),
        ("combmnz", [1, 3, 0, 0]),
        ("combanz", [1, 0.75, 0, 0]),
        ("combmax", [1, 1, 0, 0]),
        ("combsum(norm=sum)", [2 / 3, 1 / 3 + 1, 0, 0]),
        ("combsum(norm=zscore)", [Z, 0 + 1, -Z, -1]),
        ("combsum(norm=rank)", [1, 2 / 3 + 1, 1 / 3, 1 / 2]),
    ],
)
def test_score_formulas_by_hand(method, expected):
    assert scores(SCORED, method) == pytest.approx(dict(zip("abcd", expected, strict=True)))


def test_agreement_rrf_by_hand():
    # One and two confirm each other's first result, which is worth 1 / 4.5436 of a top ten. Three stands alone.
    lists = {"one": ["a", "b"], "two": ["a", "c"], "three": ["d", "e"]}
    floor = 0.05 * 0.2**0.25
    confirmed = floor + 1 / 4.543559
    expected = {"a": 2 * confirmed / 61, "b": confirmed / 62, "c": confirmed / 62, "d": floor / 61, "e": floor / 62}
    assert scores(lists, "agreement_rrf") == pytest.approx(expected)


def test_condorcet_by_hand():
    assert urls(fuse({"1": [*"abc"], "2": [*"bac"], "3": [*"bca"]}, "condorcet")) == [*"bac"]
    assert urls(fuse({"1": [*"ab"], "2": [*"b"], "3": [*"b"]}, "condorcet")) == [*"ba"]  # returned beats absent
    assert urls(fuse({"1": [*"ab"], "2": [*"ba"], "3": [*"ba"]}, "condorcet", {"1": 3})) == [*"ab"]


def test_one_page_from_two_engines_is_one_hit():
    (hit,) = fuse({"one": ["a"], "two": ["a"]})
    assert (hit.score, hit.ranks) == (pytest.approx(2 / 61), {"one": 1, "two": 1})


def test_an_engine_votes_once_and_later_results_keep_their_ranks():
    lists = {"one": [*"aab"], "two": ["b"]}
    assert list(scores(lists).items()) == [("b", pytest.approx(1 / 63 + 1 / 61)), ("a", pytest.approx(1 / 61))]
    assert scores(lists, repeats=True)["a"] == pytest.approx(1 / 61 + 1 / 62)


def test_equal_scores_order_by_best_rank_then_key():
    assert urls(fuse({"one": [*"ca"], "two": [*"db"]}, "log_isr")) == [*"cdab"]


def test_the_copy_shown_is_the_best_ranked_then_by_engine_name():
    lists = {"z": ["http://e.example/a/"], "m": ["https://www.e.example/a"], "a": ["b", "https://e.example/a"]}
    hit = fuse(lists)[0]
    assert (hit.url, hit.links) == ("https://www.e.example/a", ["http://e.example/a/", "https://e.example/a"])


def test_a_weight_multiplies_the_term_and_leaves_n_a_count():
    assert scores({"one": ["a"], "two": ["b"]}, weights={"two": 4}) == pytest.approx({"a": 1 / 61, "b": 4 / 61})
    assert scores({"one": ["a"], "two": ["a"]}, "isr", {"two": 4}) == {"a": 2 * (1 + 4)}


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("heavy", ["one", "two"])
def test_every_method_honours_weights(method, heavy):
    lists = with_scores({"one": [*"ab"], "two": [*"ba"]})
    assert fuse(lists, method, {heavy: 4})[0].url == lists[heavy][0][0]


@pytest.mark.parametrize("weights", [{"tow": 1}, {"two": -1}, {"two": float("nan")}, {"two": 1e999}, {"two": "2"}])
def test_a_bad_weight_is_named(weights):
    with pytest.raises(InputError, match=next(iter(weights))):
        fuse(RANKED, weights=weights)


@pytest.mark.parametrize("method", ["rff", "rrf(j=1)", "rrf(k=-1)", "rrf(k=nan)", "rrf(", "combsum(norm=x)", ""])
def test_a_bad_method_is_refused(method):
    with pytest.raises(InputError, match=r"method|write"):
        fuse(RANKED, method)


@pytest.mark.parametrize("method", ALL)
def test_empty_lists(method):
    assert list(fuse({"one": [], "two": []}, method)) == list(fuse({}, method)) == []
    assert urls(fuse({"one": [], "two": [("a", 1)]}, method)) == ["a"]


@pytest.mark.parametrize("norm", ["minmax", "zscore", "sum", "rank"])
def test_one_hit_or_equal_scores_are_finite_and_count_as_found(norm):
    hits = fuse({"one": [("a", 5)], "two": [("b", 2), ("a", 2)]}, f"combmnz(norm={norm})")
    assert all(isfinite(hit.score) for hit in hits)
    assert hits[0].ranks == {"one": 1, "two": 2}


@pytest.mark.parametrize("method", ["combsum", "combmnz(norm=zscore)", "combanz(norm=sum)", "combmax"])
def test_distances_given_best_first_keep_their_order(method):
    near = [("a", 0.1), ("b", 0.5), ("c", 2.0)]
    assert urls(fuse({"near": near}, method)) == [*"abc"]
    other = {"words": [("c", 9), ("a", 4), ("d", 1)]}
    negated = [(key, -distance) for key, distance in near]
    assert scores(other | {"near": near}, method) == scores(other | {"near": negated}, method)


def test_fused_hits_can_be_fused_again():
    assert urls(fuse({"fused": fuse({"one": [*"ba"]})})) == [*"ba"]


def test_a_score_method_names_the_engine_without_scores():
    with pytest.raises(InputError, match="no scores from bare"):
        fuse(SCORED | {"bare": ["a"]}, "combsum")


@pytest.mark.parametrize("lists", [["a"], {"one": "abc"}, {"one": {"a", "b"}}, {"one": [{"title": "t"}]}, {"one": 3}])
def test_what_is_no_ranked_list_is_refused(lists):
    with pytest.raises(InputError):
        fuse(lists)


def test_agreement_gives_rrf_where_engines_have_nothing_in_common():
    lists = {"one": [*"abc"], "two": [*"de"], "three": [*"fghijklmnopq"]}
    assert urls(fuse(lists, "agreement_rrf")) == urls(fuse(lists))


@pytest.mark.parametrize("differing", [0, 1, 2])
def test_mirrors_do_not_outvote_engines_that_agree_independently(differing):
    spam = [f"spam{n}" for n in range(10)]
    lists = {name: ["good1", "good2", "good3", *(f"{name}{n}" for n in range(7))] for name in "abc"}
    lists |= {"m1": spam, "m2": spam[: 10 - differing] + [f"other{n}" for n in range(differing)]}
    assert urls(fuse(lists, "agreement_rrf")[:3]) == ["good1", "good2", "good3"]


engines = st.dictionaries(st.sampled_from("pqrst"), st.lists(st.sampled_from("abcdefghijkl"), max_size=12), min_size=1)
methods = st.sampled_from(ALL)


@given(engines, methods, st.randoms())
def test_the_order_of_engines_changes_nothing(lists, method, random):
    shuffled = dict(random.sample(list(lists.items()), len(lists)))
    assert fuse(with_scores(lists), method) == fuse(with_scores(shuffled), method)


@given(engines, methods)
def test_no_result_is_lost_or_doubled(lists, method):
    hits = fuse(with_scores(lists), method)
    assert sorted(urls(hits)) == sorted(set().union(*lists.values()))
    assert all(
        hit.ranks == {n: keys.index(hit.url) + 1 for n, keys in lists.items() if hit.url in keys} for hit in hits
    )
    assert all(a.score >= b.score for a, b in pairwise(hits))


@given(engines, methods, st.integers(1, 5))
def test_pages_tile_the_list(lists, method, size):
    hits = fuse(with_scores(lists), method)
    assert [hit for start in range(0, len(hits), size) for hit in hits[start : start + size]] == list(hits)


@given(engines, methods)
def test_weight_zero_removes_an_engine(lists, method):
    with_extra = with_scores(lists | {"extra": [*"lkz"]})
    assert fuse(with_extra, method, {"extra": 0}) == fuse(with_scores(lists), method)


@given(engines)
def test_condorcet_puts_no_result_right_before_one_that_beats_it(lists):
    for a, b in pairwise(fuse(lists, "condorcet")):
        margins = [b.ranks.get(name, 99) - a.ranks.get(name, 99) for name in lists]
        assert sum(margin > 0 for margin in margins) >= sum(margin < 0 for margin in margins)
