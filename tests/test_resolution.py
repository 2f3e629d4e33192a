"""Which engines a config comes to. No cluster is needed: these start from what discovery would find."""

import pytest

from reranker.cluster.discovery import Target
from reranker.config import Config, convert
from reranker.engines.resolution import names_own_engines, patterns_by_cluster, resolve
from reranker.engines.selection import once_each, select
from reranker.errors import ClusterError, InputError, UnknownIndexError

PLAIN = {"properties": {"url": {"type": "keyword"}, "text": {"type": "text"}}}
PUBLIC = {"term": {"public": True}}


def ours(engine, **about):
    return {"_meta": {"reranker": {"format": 1, "kind": "recorded", "engine": engine, "key": "url", **about}}}


FOUND = {
    **{name: Target({name: PLAIN}) for name in ("docs", "logs-1", "logs-2", ".hidden")},
    "logs-all": Target({"logs-1": PLAIN, "logs-2": PLAIN}, is_alias=True),
    "logs-red": Target({"logs-1": PLAIN}, is_alias=True, is_filtered=True, filter=PUBLIC),
    "shut": Target({"shut": PLAIN}, is_closed=True),
    "secret": Target({}, refusal="no permissions"),
    "web-a": Target({"web-a": ours("Alder")}),
    "words": Target({"words": PLAIN | ours("bm25", kind="live", model="bm25", key="_id")}),
}


def config(**settings):
    return convert(settings, Config, "config")


def engines(**settings):
    return resolve(config(**settings), {"default": FOUND}).engines


def votes(**settings):
    return {engine.name: sorted(engine.searched_indices) for engine in once_each(engines(**settings))}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"indices": "logs-*"}, {"logs-1": ["logs-1"], "logs-2": ["logs-2"]}),
        ({"indices": "logs-*,-logs-2,-logs-all"}, {"logs-1": ["logs-1"]}),
        ({"indices": "logs-all"}, {"logs-all": ["logs-1", "logs-2"]}),
        ({"indices": "logs-all,logs-1"}, {"logs-1": ["logs-1"], "logs-all": ["logs-2"]}),
        ({"indices": "logs-*,logs-all"}, {"logs-all": ["logs-1", "logs-2"]}),
        ({"indices": "logs-red,logs-1"}, {"logs-1": ["logs-1"], "logs-red": ["logs-1"]}),
        (
            {"indices": "logs-*", "engines": {"some": {"index": "logs-all", "filter": PUBLIC}}},
            {"some": ["logs-1", "logs-2"]},
        ),
        (
            {"engines": {"docs": {}, "titles": {"index": "docs", "fields": ["text"]}}},
            {"docs": ["docs"], "titles": ["docs"]},
        ),
    ],
)
def test_who_votes(settings, expected):
    assert votes(**settings) == expected


@pytest.mark.parametrize("indices", ["logs-*", "logs-*,logs-1", "logs=logs-*,logs-1", "logs-all,logs-1", "logs-1"])
@pytest.mark.parametrize("declared", [{}, {"mine": {"index": "logs-1"}}, {"mine": {"index": "logs-*"}}])
@pytest.mark.parametrize("tuning", [{"depth": 5}, {"weight": 2}])
def test_a_depth_or_weight_never_changes_who_votes(indices, declared, tuning):
    untuned = votes(indices=indices, engines=declared)
    for engine in engines(indices=indices, engines=declared):
        own = {engine.name: declared.get(engine.name, {}) | tuning}
        assert votes(indices=indices, engines=declared | own) == untuned


def test_kinds_and_names_come_from_the_mapping():
    found = {engine.name: engine.description for engine in engines(indices="web-*,words,docs")}
    assert found == {"Alder": "recorded", "bm25": "live, bm25", "docs": "live"}


def test_a_wildcard_skips_the_clusters_own_indices():
    assert ".hidden" not in votes(indices="*") and ".hidden" in votes(indices=".*")


def test_problems_have_types():
    found = {own.name: (own.problem.status, own.problem.type) for own in engines(indices="shut,absent,secret")}
    assert found == {
        "shut": (400, "index_closed_exception"),
        "absent": (404, "index_not_found_exception"),
        "secret": (403, "security_exception"),
    }
    assert isinstance(engines(indices="docs", key="link")[0].problem, InputError)


def test_a_cluster_that_is_down_is_no_mistake():
    down = ClusterError("cannot reach")
    resolved = resolve(config(indices="logs-*", weights={"logs-1": 2}), {"default": down})
    assert not resolved.mistakes and {engine.problem for engine in resolved.engines} == {down}


def test_mistakes_in_the_config():
    for settings, cause in [({"indices": "none-*"}, "none-*"), ({"indices": "docs", "weights": {"dosc": 2}}, "'docs'")]:
        (mistake,) = resolve(config(**settings), {"default": FOUND}).mistakes
        assert cause in str(mistake)


def test_what_each_cluster_is_asked_for():
    settings = config(indices="a,b-*,-b-1", engines={"far": {"cluster": "other", "index": "c,d"}, "a": {"depth": 3}})
    assert patterns_by_cluster(settings) == {"default": ["a", "b-*"], "other": ["c", "d"]}


def test_indices_chooses_among_a_configs_own_engines():
    settings = config(engines={"docs": {}, "logs": {"index": "logs-*"}})
    assert [names_own_engines(settings, names) for names in ("logs", "docs,logs", "logs-1", "d*")] == [
        True,
        True,
        False,
        False,
    ]


def test_a_path_reaches_only_served_engines():
    served = engines(indices="docs,logs-all")

    def reached(expression, **options):
        return {own.name: sorted(own.searched_indices) for own in select(served, expression, **options)}

    assert reached("logs-2") == reached("l*,-logs-1") == {"logs-all": ["logs-2"]}
    assert reached("*,-docs") == {"logs-all": ["logs-1", "logs-2"]}
    assert reached("sec*") == reached("secret", ignore_unavailable=True) == {}
    with pytest.raises(UnknownIndexError):
        reached("secret")


@pytest.mark.parametrize("model", ["newer", "dense(newer=1)"])
def test_a_model_of_a_newer_release_is_one_engines_problem(model):
    found = {"new": Target({"new": PLAIN | ours("new", kind="live", model=model)})}
    (engine,) = resolve(config(indices="new"), {"default": found}).engines
    assert "upgrade reranker" in str(engine.problem)
