"""With one engine whose keys are distinct, every read gets what the node answers."""

import json
import subprocess
import sys
from base64 import b64encode
from types import SimpleNamespace

import pytest
from comparing import at, differences, hits, in_process, scrolled, searched_after
from support import Space, fresh_node

WORDS = ["clay", "soil", "rose", "water", "seed", "shade", "frost"]
PROPERTIES = {
    "url": {"type": "keyword"},
    "title": {"type": "text", "store": True, "fields": {"raw": {"type": "keyword"}}},
    "text": {"type": "text", "term_vector": "with_positions_offsets"},
    "kind": {"type": "keyword"},
    "n": {"type": "integer"},
    "price": {"type": "float"},
    "day": {"type": "date"},
    "place": {"type": "geo_point"},
    "area": {"type": "geo_shape"},
    "hint": {"type": "completion"},
    "fame": {"type": "rank_feature"},
    "notes": {"type": "nested", "properties": {"by": {"type": "keyword"}, "stars": {"type": "integer"}}},
    "family": {"type": "join", "relations": {"parent": "child"}},
    "alert": {"type": "percolator"},
    "vector": {"type": "knn_vector", "dimension": 2, "method": {"name": "hnsw", "engine": "lucene"}},
    "sort_of": {"type": "alias", "path": "kind"},
}


def document(n):
    own = {
        "url": f"https://e.example/{n}",
        "title": f"{WORDS[n % 7]} {WORDS[n % 3]}",
        "text": " ".join(WORDS[n * step % 7] for step in range(1, 3 + n % 5)) + " garden",
        "kind": "abc"[n % 3],
        "n": n,
        "day": f"2024-{n % 12 + 1:02}-{n % 28 + 1:02}",
        "place": {"lat": n % 80, "lon": n % 80},
        "area": {"type": "point", "coordinates": [n % 80, n % 80]},
        "hint": f"{WORDS[n % 7]} {n}",
        "fame": n + 1,
        "notes": [{"by": "ann", "stars": n % 5}, {"by": "bob", "stars": n % 4}],
        "vector": [n, n % 7],
        "csv": "c,a,b",
        "list": [3, 1, 2],
        "index": "a field",
        "family": {"name": "child", "parent": "0"} if n in (1, 2) else "parent",
    }
    return own | ({"price": n % 9 * 1.5} if n % 4 else {}) | ({"alert": ROSE} if n % 50 == 0 else {})


ROSE, ALL = {"match": {"text": "rose"}}, {"match_all": {}}
DOUBLE = {"source": "doc['n'].value * 2"}
BY_KIND = {"terms": {"field": "kind"}}
SPAN = [{"span_term": {"text": "rose"}}, {"span_term": {"text": "garden"}}]
RESCORE = {"window_size": 20, "query": {"rescore_query": {"match": {"title": "clay"}}, "rescore_query_weight": 3}}
KNN = {"knn": {"vector": {"vector": [3.2, 3], "k": 4}}}
OWN_DATA = {"text": "rose", "index": "absent", "id": "1", "from": {"index": "absent", "id": "2"}}  # and no lookup
QUERIES = [
    ROSE, ALL, {"match_none": {}}, KNN, {"knn": {"vector": {"vector": [3.2, 3], "max_distance": 20}}},
    {"match_phrase_prefix": {"text": "rose gar"}}, {"match_bool_prefix": {"text": "rose gar"}},
    {"multi_match": {"query": "rose clay", "fields": ["title^2", "text"], "type": "cross_fields"}},
    {"query_string": {"query": "title:rose OR n:[3 TO 5]"}}, {"simple_query_string": {"query": "rose -clay"}},
    {"term": {"index": "field"}}, {"term": {"_index": "INDEX"}}, {"ids": {"values": ["3", "4"]}},
    {"terms": {"kind": {"index": "INDEX", "id": "4", "path": "kind"}}},
    {"terms_set": {"kind": {"terms": ["a"], "minimum_should_match_script": {"source": "1"}}}},
    {"regexp": {"kind": {"value": "[ab]", "rewrite": "top_terms_1"}}}, {"fuzzy": {"text": "rosa"}},
    {"bool": {"should": [{"match": {"text": {"query": "rose", "_name": "r"}}}, {"exists": {"field": "price"}}]}},
    {"boosting": {"positive": ROSE, "negative": {"term": {"kind": "a"}}, "negative_boost": 0}},
    {"bool": {"filter": {"range": {"day": {"gte": "2024-06-01"}}}}},
    {"function_score": {"query": ROSE, "random_score": {"seed": 1, "field": "n"}, "min_score": 0.2}},
    {"script_score": {"query": ROSE, "script": DOUBLE}}, {"script": {"script": "doc['n'].value > 140"}},
    {"nested": {"path": "notes", "query": {"term": {"notes.stars": 4}}, "inner_hits": {}}},
    {"has_child": {"type": "child", "query": ALL, "inner_hits": {}}}, {"parent_id": {"type": "child", "id": "0"}},
    {"has_parent": {"parent_type": "parent", "query": ALL, "inner_hits": {}}},
    {"more_like_this": {"like": [{"_id": "3"}], "fields": ["text"], "min_term_freq": 1}},
    {"more_like_this": {"like": [{"_index": "INDEX", "doc": {"text": "rose"}}], "min_term_freq": 1}},
    {"percolate": {"field": "alert", "documents": [{"text": "rose"}, {"text": "a rose"}]}},
    {"percolate": {"field": "alert", "index": "INDEX", "id": "9"}},
    {"percolate": {"field": "alert", "document": OWN_DATA}}, {"percolate": {"field": "alert", "documents": [OWN_DATA]}},
    {"more_like_this": {"like": {"doc": OWN_DATA}, "fields": ["text"], "min_term_freq": 1}},
    {"script_score": {"query": ROSE, "script": DOUBLE | {"params": OWN_DATA}}},
    {"geo_shape": {"area": {"indexed_shape": {"index": "INDEX", "id": "5", "path": "area"}}}},
    {"geo_distance": {"distance": "500km", "place": [1, 1]}}, {"rank_feature": {"field": "fame"}},
    {"distance_feature": {"field": "day", "origin": "2024-03-01", "pivot": "7d"}},
    {"span_near": {"clauses": SPAN, "slop": 1}}, {"intervals": {"text": {"match": {"query": "rose garden"}}}},
    {"wrapper": {"query": b64encode(json.dumps(ROSE).encode()).decode()}},
    {"mtach": {}}, {"term": {"n": "x"}}, {"script": {"script": "nope("}}, "rose",
]  # fmt: skip
AFTER_INDEX_AND_ID = {"sources": [{"index": BY_KIND}, {"id": BY_KIND}], "after": {"index": "a", "id": "a"}}
OPTIONS = [
    {"size": 0}, {"size": 10_000}, {"from": 25, "size": 5}, {"from": 900}, {"size": "3"}, {"from": 5, "size": 0},
    *({"_source": own} for own in (False, "ti*", [], ["notes.by"], {"excludes": ["url"]}, {}, ["none"], "false")),
    {"_source": {"includes": ["notes", "place.*"], "excludes": ["*.stars"]}}, {"_source": {"excludes": "*"}},
    *({"stored_fields": own} for own in (["title"], "_none_", [], "*", ["_source"], ["_routing"])),
    {"stored_fields": ["title"], "_source": True}, {"fields": ["url", {"field": "day", "format": "yyyy"}]},
    {"fields": ["*"], "_source": False}, {"docvalue_fields": ["n"]}, {"docvalue_fields": ["url"], "from": 45},
    {"docvalue_fields": ["n"], "from": 45}, {"fields": ["price"], "from": 45}, {"stored_fields": "_none_", "from": 45},
    {"stored_fields": ["title"], "from": 45}, {"script_fields": {"twice": {"script": DOUBLE}}},
    {"script_fields": {"twice": {"script": DOUBLE}}, "from": 45}, {"script_fields": {}},
    {"derived": {"d": {"type": "long", "script": {"source": "emit(doc['n'].value)"}}}, "fields": ["d"]},
    {"version": True, "seq_no_primary_term": True}, {"version": False}, {"explain": True}, {"profile": True},
    {"timeout": -1}, {"explain": "true"}, {"explain": "false"},
    {"stats": ["group"]}, {"timeout": "20s"}, {"min_score": 0.9}, {"min_score": 99}, {"terminate_after": 3},
    {"terminate_after": 3, "size": 0}, {"terminate_after": 3, "aggs": {"a": BY_KIND}},
    *({"track_total_hits": own} for own in (True, False, 5, 0, -1, 1000)), {"indices_boost": [{"INDEX": 2}]},
    {"indices_boost": [{"INDEX": 2}], "min_score": 1.5}, {"indices_boost": []}, {"indices_boost": {"INDEX": 2}},
    {"post_filter": {"term": {"kind": "a"}}, "aggs": {"a": BY_KIND}}, {"min_score": 0.9, "aggs": {"a": BY_KIND}},
    *({"sort": own} for own in ("_score", {"_score": "desc"}, {"_score": "asc"}, [], "_doc", "_id", ["_score", "n"])),
    {"sort": [{"price": {"missing": "_first"}}, "n"]}, {"sort": {"day": "desc"}, "track_scores": True},
    {"sort": ["kind", "_score"], "from": 45}, {"sort": {"none": {"unmapped_type": "long"}}},
    {"sort": {"_geo_distance": {"place": [0, 0]}}}, {"sort": {"_script": {"type": "number", "script": DOUBLE}}},
    {"sort": {"notes.stars": {"mode": "max", "nested": {"path": "notes"}}}}, {"sort": "n", "search_after": [100]},
    {"sort": ["_score", "n"], "search_after": [0.9, 3]}, {"sort": "n", "search_after": [999]},
    {"collapse": {"field": "kind"}}, {"collapse": {"field": "price"}, "sort": "n", "size": 3, "from": 1},
    {"collapse": {"field": "kind", "inner_hits": {"name": "more", "size": 2, "sort": ["n"]}}},
    {"collapse": {"field": "sort_of"}}, {"rescore": RESCORE}, {"rescore": [RESCORE, RESCORE], "from": 15},
    {"highlight": {"fields": {"text": {}}}}, {"highlight": {"fields": {"*": {}}}, "from": 45},
    {"highlight": {"type": "fvh", "fields": [{"text": {"pre_tags": ["["], "post_tags": ["]"]}}]}},
    {"suggest": {"text": "rosa", "a": {"term": {"field": "text"}}, "b": {"phrase": {"field": "text"}}}},
    {"suggest": {"a": {"prefix": "ro", "completion": {"field": "hint"}}}, "_source": ["n"]},
    {"suggest": {"a": {"prefix": "ro", "completion": {"field": "hint"}}}, "fields": ["n"], "version": True},
    {"aggs": {}}, {"aggs": {"a": {"global": {}, "aggs": {"b": BY_KIND}}}}, {"aggs": {"a": {"top_hits": {}}}},
    {"aggregations": {"a": {"significant_terms": {"field": "kind"}}, "b": {"cardinality": {"field": "n"}}}},
    {"aggs": {"a": {"composite": {"sources": [{"index": BY_KIND}], "after": {"index": "a"}}}}},
    {"aggs": {"a": {"children": {"type": "child"}}, "b": {"matrix_stats": {"fields": ["n"]}}}},
    {"aggs": {"index": BY_KIND}}, {"include_named_queries_score": True},
    {"aggs": {"a": BY_KIND | {"meta": OWN_DATA}}}, {"script_fields": {"a": {"script": DOUBLE | {"params": OWN_DATA}}}},
    {"aggs": {"a": {"composite": AFTER_INDEX_AND_ID}}},
    {"ext": {}}, {"search_pipeline": "PIPELINE"},
    # Mistakes.
    {"size": 10_001}, {"from": 10_000}, {"from": -1}, {"size": -2}, {"nope": 1}, {"sort": "none"},
    {"sort": "text"}, {"sort": {"n": "up"}}, {"sort": [1]}, {"search_after": [1]}, {"aggs": {"a": {"nope": {}}}},
    {"aggs": {"a": {"terms": {"field": "text"}}}}, {"aggs": []},
    {"collapse": {"field": "text"}}, {"rescore": RESCORE, "sort": "n"}, {"timeout": "soon"},
    {"highlight": {"nope": 1}}, {"suggest": {"a": {"term": {"field": "text"}}}}, {"slice": {"id": 0, "max": 2}},
    {"ext": {"nope": {}}}, {"terminate_after": -1},
    {"track_total_hits": -2}, {"size": -1}, {"query": {}}, {"post_filter": {}}, {"pit": {}},
    {"sort": "n", "search_after": []}, {"suggest": []}, {"suggest": False}, {"indices_boost": ""},
    *({name: None} for name in ("query", "post_filter", "_source", "sort", "aggs", "highlight", "suggest")),
]  # fmt: skip
PARAMS = """
    q=title:rose q=rose&df=title q=rose+clay&default_operator=AND q=ROSE&analyzer=keyword q=n:x&lenient=true q=n:x
    q=ro*&analyze_wildcard=true q=* q= q=( q=rose&default_operator=x df=title size=3&from=2 from=-1
    sort=n:desc sort=kind,n:desc sort=_score _source=false _source=title,n _source_includes=n _source_excludes=url,n
    _source=true&_source_excludes=n _source=n&_source_includes=title _source=false&_source_includes=n
    stored_fields=title docvalue_fields=n,kind explain=true version=true seq_no_primary_term=true version=x
    track_scores=true&sort=n track_total_hits=false track_total_hits=7 rest_total_hits_as_int=true
    rest_total_hits_as_int=true&track_total_hits=false rest_total_hits_as_int=true&track_total_hits=3
    terminate_after=2 terminate_after=0 timeout=9s stats=a,b routing=a preference=_local preference=_nope
    search_type=dfs_query_then_fetch search_type=nope request_cache=true allow_partial_search_results=false
    batched_reduce_size=5 max_concurrent_shard_requests=2 pre_filter_shard_size=1 ccs_minimize_roundtrips=false
    cancel_after_time_interval=10s phase_took=true ignore_throttled=true allow_no_indices=false
    expand_wildcards=all expand_wildcards=none expand_wildcards=nope ignore_unavailable=true
    typed_keys=true pretty human
    error_trace=true include_named_queries_score=true search_pipeline=PIPELINE search_pipeline=absent
    search_pipeline=_none search_pipeline=PIPELINE&verbose_pipeline=true nope=1
    suggest_field=text&suggest_text=rosa&suggest_mode=always&suggest_size=2
    filter_path=hits.hits._id filter_path=**.n filter_path=-hits.hits filter_path=hits.*.value,timed_out
    filter_path=hits.hits._source,-**.notes filter_path=nope filter_path=-hits.total.* filter_path=-**._source.*
    source={"size":1}&source_content_type=application/json
""".split()  # noqa: SIM905
SCRIPTED_SIZE = {"script": {"source": "ctx._source['size'] = 3"}}
PIPELINES = [
    {"request_processors": [{"filter_query": {"query": {"term": {"kind": "a"}}}}]},
    {"request_processors": [SCRIPTED_SIZE]},
    {"request_processors": [{"script": {"source": "ctx._source['size'] = 15"}}]},
    {"request_processors": [{"script": {"source": "ctx._source['from'] = 2; ctx._source['explain'] = false"}}]},
    {"request_processors": [{"oversample": {"sample_factor": 2}}]},
    {"request_processors": [{"oversample": {"sample_factor": 3}}], "response_processors": [{"truncate_hits": {}}]},
    {"response_processors": [{"truncate_hits": {"target_size": 2}}]},
    {"response_processors": [{"collapse": {"field": "kind"}}]},
    {"response_processors": [{"rename_field": {"field": "title", "target_field": "name"}}]},
    {"response_processors": [{"rename_field": {"field": "url", "target_field": "link"}}]},
    {"response_processors": [{"split": {"field": "csv", "separator": ","}}, {"sort": {"field": "list"}}]},
    {"response_processors": [{"rename_field": {"field": "none", "target_field": "name"}}]},
    {"response_processors": [{"nope": {}}]},
]
TEMPLATE = {"source": {"query": {"match": {"text": "{{word}}"}}, "size": 2}, "params": {"word": "rose"}}
TYPED = {"aggs": {"a": BY_KIND}, "suggest": {"s": {"text": "rosa", "term": {"field": "text"}}}}
OTHERS = [
    ("POST /INDEX/_search?typed_keys=true", TYPED), ("POST /INDEX/_search", {"suggest": TYPED["suggest"]}),
    ("POST /INDEX/_search?q=clay", {"query": ROSE}), ("POST /INDEX/_search?size=2&sort=n", {"size": 5, "sort": "kind"}),
    ("POST /INDEX/_search?_source_excludes=n", {"_source": ["n", "kind"]}), "GET /INDEX*/_search",
    "GET /absent/_search",
    "GET /absent*/_search", "GET /absent/_search?ignore_unavailable=true",
    "GET /absent*/_search?allow_no_indices=false",
    "GET /INDEX,absent/_search", "GET /INDEX*/_search?expand_wildcards=none", "GET /absent*/_count",
    ("POST /absent*/_search", TYPED), "GET /INDEX/_search?scroll=1m&from=3", "GET /INDEX/_search?scroll=1m&size=0",
    "GET /INDEX/_search?scroll=soon", ("POST /INDEX/_search?scroll=1m", {"track_total_hits": False}),
    ("POST /INDEX/_search?scroll=1m&size=1", TYPED),
    "GET /_search?index=INDEX", "GET /_count?index=absent", "GET /_mapping?index=INDEX",
    "GET /INDEX/_mapping/field/n?local=true&expand_wildcards=none&allow_no_indices=false&ignore_unavailable=true",
    "GET /INDEX/_mapping/field/*", "GET /INDEX/_alias?local=true&expand_wildcards=all", "GET /INDEX/_doc/3?_source",
    "GET /INDEX/_doc/3?stored_fields=_source,title", "GET /INDEX/_doc/3?_source_includes=n&stored_fields=title",
    ("POST /INDEX/_mget?refresh=true&realtime=true&preference=_local&routing=a", {"ids": ["3"]}),
    (
        "POST /INDEX/_mget?_source=false",
        {"docs": [{"_id": "3", "_source": ["n"]}, {"_id": "4", "stored_fields": ["title"]}]},
    ),
    ("POST /INDEX/_mget?_source_excludes=notes", {"docs": [{"_id": "3", "_source": {"exclude": ["n"]}}]}),
    ("POST /INDEX/_search/template?typed_keys=true", {"source": TYPED}),
    ("POST /INDEX/_search/template?explain=true&profile=true", TEMPLATE),
    ("POST /INDEX/_search/template?scroll=1m", TEMPLATE),
    ("POST /INDEX/_search/template", TEMPLATE | {"explain": False, "profile": False, "search_pipeline": "PIPELINE"}),
    ("POST /INDEX/_msearch?max_concurrent_searches=1&pre_filter_shard_size=1&ccs_minimize_roundtrips=true", [{}, {}]),
    ("POST /INDEX/_search", {"search_pipeline": "PIPELINE", "verbose_pipeline": True}),
    ("POST /INDEX/_search?search_pipeline=PIPELINE&scroll=1m", {"query": ROSE}),
    ("POST /INDEX/_search", {"rescore": RESCORE}),
    ("POST /INDEX/_search", {"highlight": {"fields": {"*": {}}}, "from": 45}),
    ("POST /INDEX/_search", {"search_pipeline": PIPELINES[0], "size": 1, "aggs": {"a": {"top_hits": {}}}}),
    ("POST /INDEX/_search", {"search_pipeline": PIPELINES[8], "_source": ["title"]}),
    ("POST /INDEX/_search", {"search_pipeline": PIPELINES[9], "_source": ["url"], "track_total_hits": False}),
    "GET /INDEX/_count?analyzer=standard&analyze_wildcard=true&default_operator=OR&df=text&lenient=true&q=ro*",
    "GET /INDEX/_count", "GET /INDEX/_count?q=title:rose", "GET /INDEX/_count?q=rose&df=text&min_score=0.9",
    "GET /INDEX/_count?terminate_after=3", "GET /INDEX/_count?routing=a&preference=_local", "GET /absent/_count",
    ("POST /INDEX/_count", {"query": ROSE}), ("POST /INDEX/_count", {"size": 1}),
    ("POST /INDEX/_count", {"query": KNN}),
    ("POST /INDEX/_search/template", TEMPLATE), ("POST /INDEX/_search/template", TEMPLATE | {"explain": True}),
    ("POST /INDEX/_search/template?rest_total_hits_as_int=true", {"id": "SCRIPT", "params": {"word": "clay"}}),
    ("POST /INDEX/_search/template", {"id": "absent"}), ("POST /INDEX/_search/template", {"source": "{{"}),
    ("POST /INDEX/_search/template", {}), ("POST /INDEX/_search/template?search_pipeline=PIPELINE", TEMPLATE),
    ("POST /INDEX/_search/template", TEMPLATE | {"profile": True}),
    ("POST /INDEX/_msearch/template", [{}, TEMPLATE, {"index": "absent"}, TEMPLATE]),
    ("POST /INDEX/_msearch?typed_keys=true", [{}, TYPED, {"index": "absent"}, {}, {}, {"sort": "none"}]),
    ("POST /_msearch?rest_total_hits_as_int=true", [{"index": ["INDEX"], "routing": "a", "request_cache": True}, {}]),
    ("POST /INDEX/_msearch?search_type=dfs_query_then_fetch", [{"expand_wildcards": ["open"]}, {"query": ROSE}]),
    ("POST /INDEX/_msearch", [{"allow_partial_search_results": True, "cancel_after_time_interval": "9s"}, {}]),
    ("POST /INDEX/_msearch?filter_path=responses.hits.total", [{}, {}]),
    ("POST /INDEX/_msearch", [{}, {"search_pipeline": "PIPELINE"}]),
    *(f"{method} /INDEX/{api}/{id_}" for method in ("GET", "HEAD") for api in ("_doc", "_source") for id_ in (3, "no")),
    *(
        f"GET /INDEX/{api}/3?{params}"
        for api in ("_doc", "_source")
        for params in (
            "_source=false", "_source=n", "_source_excludes=notes", "stored_fields=title",
            "realtime=false&refresh=true",
            "stored_fields=title&_source=true", "version=1", "version=7", "version=1&version_type=external", "nope=1",
            "preference=_local", "routing=a",
        )
    ),
    "GET /INDEX/_doc/1?routing=0", "GET /INDEX/_doc/a%2Fb%20c", "GET /absent/_doc/3", "GET /absent/_source/3",
    ("POST /INDEX/_mget", {"ids": ["3", 4, "none", "3"]}), ("POST /INDEX/_mget?_source=n", {"ids": ["3"]}),
    ("POST /INDEX/_mget?stored_fields=title", {"docs": [{"_id": "3"}, {"_id": "4", "_source": {"include": ["n"]}}]}),
    ("POST /_mget", {"docs": [{"_index": "INDEX", "_id": "1", "routing": "0"}, {"_index": "absent", "_id": "1"}]}),
    ("POST /INDEX/_mget", {"docs": [{"_id": "3", "version": 7}, {"_id": "4", "version": 7}, {"_id": "5"}]}),
    ("POST /INDEX/_mget", {"docs": []}), ("POST /_mget", {"ids": ["3"]}), ("POST /INDEX/_mget", {"nope": 1}),
    ("POST /INDEX/_mget", {"docs": [{}]}),
    "GET /INDEX", "HEAD /INDEX", "GET /absent", "HEAD /absent", "GET /absent*", "HEAD /absent*",
    "GET /INDEX?flat_settings",
    "GET /absent?ignore_unavailable=true", "GET /absent*?allow_no_indices=false", "GET /INDEX*?expand_wildcards=none",
    "GET /INDEX?cluster_manager_timeout=9s&local=true", "GET /INDEX/_mapping", "GET /absent/_mapping",
    "GET /absent*/_mapping?allow_no_indices=false", "GET /INDEX*/_mapping?expand_wildcards=closed",
    "GET /INDEX/_mapping/field/ti*,notes.by?include_defaults=true", "GET /INDEX/_mapping/field/none",
    "GET /INDEX/_field_caps?fields=*", "GET /INDEX/_field_caps?fields=n,none&include_unmapped=true",
    "GET /INDEX/_field_caps",
    ("POST /INDEX/_field_caps?fields=n", {"index_filter": {"range": {"day": {"gte": "2024-01-01"}}}}),
    ("POST /INDEX/_field_caps?fields=n", {"index_filter": {"match_none": {}}}), "GET /absent/_field_caps?fields=n",
    "GET /INDEX/_settings", "GET /INDEX/_settings/index.number_*", "GET /INDEX/_alias", "GET /INDEX/_alias/ALIAS",
    "GET /INDEX/_alias/none", "HEAD /INDEX/_alias/ALIAS", "HEAD /INDEX/_alias/none", "GET /_alias/ALIAS",
    "GET /INDEX/_alias/none*", "GET /INDEX/_alias/_all", "GET /INDEX/_alias/none_allowed",
]  # fmt: skip
REQUESTS = [
    *(("POST /INDEX/_search", {"query": query}) for query in QUERIES),
    *(("POST /INDEX/_search", {"query": query, "from": 45, "size": 3}) for query in QUERIES if isinstance(query, dict)),
    *(("POST /INDEX/_search", {"query": ROSE} | options) for options in OPTIONS),
    *((f"GET /INDEX/_search?{params}", None) for params in PARAMS),
    *(("POST /INDEX/_search", {"query": ROSE, "search_pipeline": pipeline}) for pipeline in PIPELINES),
    *(
        ("POST /INDEX/_search", {"from": 2, "size": 4, "search_pipeline": own, "aggs": {"a": BY_KIND}})
        for own in PIPELINES
    ),
    *((own, None) if isinstance(own, str) else own for own in OTHERS),
]


@pytest.fixture(scope="module")
def garden(knn_cluster):
    with Space(knn_cluster) as space:
        node, names = at(space.url), {name: space(name.lower()) for name in ("INDEX", "ALIAS", "PIPELINE", "SCRIPT")}
        index = space.index("index", [], PROPERTIES, **{"knn": True, "knn.derived_source.enabled": False})
        lines = [line for n in range(150) for line in ({"index": {"_id": n} | routing(n)}, document(n))]
        assert not node.ok(f"POST /{index}/_bulk?refresh", [*lines, {"index": {"_id": "a/b c"}}, document(151)])[
            "errors"
        ]
        space.alias("alias", index)
        node.ok(f"PUT /_search/pipeline/{names['PIPELINE']}", PIPELINES[0] | PIPELINES[8])
        node.ok(f"PUT /_scripts/{names['SCRIPT']}", {"script": {"lang": "mustache", "source": TEMPLATE["source"]}})
        yield SimpleNamespace(space=space, node=node, index=index, names=names)
        node.ok(f"DELETE /_search/pipeline/{names['PIPELINE']}")
        node.ok(f"DELETE /_scripts/{names['SCRIPT']}")


def routing(n):
    return {"routing": "0"} if n in (1, 2) else {}


@pytest.fixture(scope="module", params=["_id", "url"])
def wrapper(request, garden):
    with in_process(garden.space.reranker(garden.index, key=request.param)) as host:
        yield host


@pytest.mark.parametrize("text", list(map(json.dumps, REQUESTS)))
def test_a_read(garden, wrapper, text):
    for placeholder, name in garden.names.items():
        text = text.replace(placeholder, name)
    ours = wrapper(*json.loads(text))
    found = differences(garden.node(*json.loads(text)), ours)
    if found:
        pytest.fail(f"{found[:4]} {ours[1].get('error', '')}", pytrace=False)


@pytest.mark.parametrize(
    "body",
    [
        {"query": ROSE, "highlight": {"fields": {"text": {}}}},
        {"sort": "_doc", "_source": False},
        {"query": ROSE, "sort": {"day": "desc"}, "aggs": {"a": BY_KIND}, "fields": ["n"]},
        {"slice": {"id": 1, "max": 2}, "_source": ["n"]},
        {"query": KNN},
    ],
    ids=json.dumps,
)
def test_a_scroll(garden, wrapper, body):
    theirs, ours = (
        scrolled([host], f"/{garden.index}/_search?scroll=1m&size=40", body) for host in (garden.node, wrapper)
    )
    assert theirs and not differences(theirs, ours)


@pytest.mark.parametrize(
    "body",
    [
        {"sort": ["kind", "n"]},
        {"query": ROSE, "sort": ["_score", "n"], "aggs": {"a": BY_KIND}},
        {"sort": "n", "slice": {"id": 1, "max": 2}},
    ],
    ids=json.dumps,
)
def test_a_point_in_time(garden, wrapper, body):
    replies = []
    for host in (garden.node, wrapper):
        id_ = host.ok(f"POST /{garden.index}/_search/point_in_time?keep_alive=1m")["pit_id"]
        asked = body | {"size": 40, "pit": {"id": id_, "keep_alive": "1m"}}
        pages = searched_after([host], "/_search", asked)
        assert host.ok("DELETE /_search/point_in_time", {"pit_id": [id_]})["pits"] == [
            {"successful": True, "pit_id": id_}
        ]
        replies.append([pages, host("POST /_search", asked)])
    assert hits(replies[0][0][0]) and not differences(*replies)


@pytest.mark.parametrize(
    "body",
    [
        *({"size": "x"}, {"min_score": "x"}, {"explain": "x"}, {"explain": 1}, {"_source": 1}, {"sort": ""}),
        {"query": {"wrapper": {"query": "!"}}},
        {"query": {"wrapper": {"query": b64encode(b"{}").decode()}}},
        {"query": {"wrapper": {"query": b64encode(json.dumps(ALL).encode()).decode()}} | ROSE},
    ],
)
def test_a_value_that_the_wrapper_cannot_read_has_the_nodes_status(garden, wrapper, body):
    line = f"POST /{garden.index}/_search"
    assert wrapper(line, body)[0] == garden.node(line, body)[0] == 400


def test_a_closed_index(space):
    index, node = space.ranked("one", "a"), at(space.url)
    with in_process(space.reranker(index)) as wrapper:
        wrapper.search(index)
        node.ok(f"POST /{index}/_close")
        for rest in (
            "/_search",
            "/_count",
            "/_doc/0",
            "/_mapping",
            "",
            "*/_search",
            "/_search?ignore_unavailable=true",
        ):
            assert not differences(node(f"GET /{index}{rest}"), wrapper(f"GET /{index}{rest}")), rest


def test_the_stories_of_the_api_specification(data):
    """They treat every new index as their own, so they get a node to themselves."""
    script = data.parent / "same_as_cluster.py"
    if not script.exists():
        pytest.skip("the script that replays the stories is absent")
    with fresh_node("stories") as node:
        command = [sys.executable, script, node.url(), data / "api-stories"]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
