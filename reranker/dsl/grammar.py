"""Where a search body has queries, field names and scripts. What the clauses mean is left to the cluster."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

Json = dict[str, Any]

TEXT_QUERIES = {
    "match", "match_phrase", "match_phrase_prefix", "match_bool_prefix", "multi_match", "combined_fields",
    "query_string", "simple_query_string",
}  # fmt: skip
# Written as {"match": {FIELD: options}}.
KEYED_BY_FIELD = {
    "match", "match_phrase", "match_phrase_prefix", "match_bool_prefix", "term", "terms", "terms_set", "range",
    "prefix", "wildcard", "regexp", "fuzzy", "geo_distance", "geo_bounding_box", "geo_polygon", "geo_shape", "xy_shape",
    "span_term", "knn", "neural", "neural_sparse", "gauss", "exp", "linear", "_geo_distance",
}  # fmt: skip
QUERIES = TEXT_QUERIES | KEYED_BY_FIELD | {
    "bool", "dis_max", "boosting", "constant_score", "function_score", "script_score", "script", "nested", "hybrid",
    "pinned", "match_all", "match_none", "ids", "exists", "rank_feature", "distance_feature", "semantic",
    "sparse_vector", "span_near", "span_or",
}  # fmt: skip
VECTOR_QUERIES = {"knn", "neural"}  # these find the k nearest, among the documents that pass their own filter
AGGREGATIONS = {
    "terms", "multi_terms", "rare_terms", "range", "date_range", "ip_range", "histogram", "date_histogram",
    "auto_date_histogram", "variable_width_histogram", "filter", "filters", "adjacency_matrix", "missing", "nested",
    "reverse_nested", "composite", "sampler", "diversified_sampler", "geo_distance", "geohash_grid", "geotile_grid",
    "geohex_grid", "min", "max", "sum", "avg", "weighted_avg", "stats", "extended_stats", "value_count", "cardinality",
    "percentiles", "percentile_ranks", "median_absolute_deviation", "geo_bounds", "geo_centroid", "top_hits",
    "boxplot", "matrix_stats", "string_stats", "top_metrics",
}  # fmt: skip
# These read the results of other aggregations, and never a document.
PIPELINE_AGGREGATIONS = {
    "avg_bucket", "max_bucket", "min_bucket", "sum_bucket", "stats_bucket", "extended_stats_bucket", "derivative",
    "percentiles_bucket", "cumulative_sum", "serial_diff", "moving_avg", "moving_fn", "bucket_script",
    "bucket_selector", "bucket_sort",
}  # fmt: skip

_SUBQUERIES = {
    "query", "must", "should", "filter", "must_not", "queries", "positive", "negative", "organic", "post_filter",
    "highlight_query", "rescore_query", "nested_filter", "background_filter", "clauses",
}  # fmt: skip
_FIELD_NAMES = {"field", "path", "nested_path", "default_field", "minimum_should_match_field"}
_FIELD_LISTS = {"fields", "matched_fields", "docvalue_fields", "stored_fields", "_source", "includes", "excludes"}
_SCRIPTS = {"script", "minimum_should_match_script", "script_fields", "_script", "runtime_mappings", "derived"}
_SECTIONS = {
    "highlight", "collapse", "inner_hits", "functions", "field_value_factor", "random_score", "script_score", "nested",
    "slice", "knn", "retriever", "retrievers", "standard", "rrf", "weight", "direct_generator", "metrics",
}  # fmt: skip
_DECAYS = {"gauss", "exp", "linear"}
# These stand beside the field's name in a clause that is keyed by it.
_BESIDE_FIELD = {
    "terms": {"boost", "_name", "value_type"},
    "geo_distance": {"boost", "_name", "distance", "distance_type", "validation_method", "ignore_unmapped"},
    "_geo_distance": {"order", "unit", "mode", "distance_type", "ignore_unmapped", "nested", "nested_filter"},
}


class Walker:
    """Rebuilds a search body. A subclass changes or refuses parts of it in the first seven methods."""

    def clause(self, name: str, body: Any) -> Any:
        """A query that the grammar has, after its parts were walked."""
        return body

    def field(self, name: str) -> str:
        return name

    def fields(self, pattern: str) -> list[str]:
        """A name in a list of fields, where it may have wildcards and a boost."""
        return [pattern]

    def script(self, name: str, script: Any) -> Any:
        return script

    def option(self, owner: str, name: str, value: Any) -> Any:
        """Any other option of the clause `owner`."""
        return value

    def meta(self, meta: Any) -> Any:
        """An aggregation's `meta`, which the cluster only sends back."""
        return meta

    def unknown(self, name: str, body: Any) -> Any:
        """A query, aggregation or suggester that the grammar does not have."""
        return body

    def body(self, body: Json) -> Json:
        walked: Json = self._options("search", body)
        return walked

    def query(self, query: Any) -> Any:
        return _each(query, lambda one: {name: self._clause(name, body) for name, body in one.items()})

    def _clause(self, name: str, body: Any) -> Any:
        if name not in QUERIES:
            return self.unknown(name, body)
        if name in KEYED_BY_FIELD and not is_elastic_knn(name, body):
            return self.clause(name, self._keyed(name, body))
        return self.clause(name, self._options(name, body))

    def _keyed(self, owner: str, body: Any) -> Any:
        def walk(one: Json) -> Json:
            beside = {name: one[name] for name in _BESIDE_FIELD.get(owner, set()) & one.keys()}
            fields = {self.field(name): self._options(owner, own) for name, own in one.items() if name not in beside}
            return {**fields, **self._options(owner, beside)}

        return _each(body, walk)

    def _options(self, owner: str, options: Any) -> Any:
        return _each(options, lambda one: {name: self._part(owner, name, value) for name, value in one.items()})

    def _part(self, owner: str, name: str, value: Any) -> Any:
        is_nested = isinstance(value, dict | list)
        if name in _SCRIPTS:
            return self.script(name, value)
        if name in _FIELD_NAMES and isinstance(value, str) and (owner, name) != ("terms", "path"):
            return self.field(value)
        if name in _FIELD_LISTS:
            return self._field_list(owner, name, value)
        if (owner, name) in (("rescore", "query"), ("multi_terms", "terms"), ("weighted_avg", "value")):
            return self._options(name, value)
        if name in _SUBQUERIES and is_nested:
            return self.query(value)
        if name in _SECTIONS and is_nested:
            return self._options(name, value)
        if name in _DECAYS:
            return self._keyed(name, value)
        return self._special(owner, name, value)

    def _special(self, owner: str, name: str, value: Any) -> Any:
        match name:
            case "aggs" | "aggregations" | "sources":
                return _each(value, lambda named: {own: self._aggregation(agg) for own, agg in named.items()})
            case "filters" if isinstance(value, dict):
                return {bucket: self.query(query) for bucket, query in value.items()}
            case "filters":
                return self.query(value)
            case "sort" if owner != "suggest":
                return self._sort(value)
            case "rescore":
                return self._options(name, value)
            case "suggest":
                return self._suggest(self.option(owner, name, value))
        return self.option(owner, name, value)

    def _field_list(self, owner: str, name: str, value: Any) -> Any:
        if name == "_source" and isinstance(value, dict):
            return self._options(name, value)
        if owner == "highlight" and name == "fields":
            return _each(value, self._highlighted)
        if not isinstance(value, str | list):
            return self.option(owner, name, value)
        if isinstance(value, str):
            names = self.fields(value)
            return value if names == [value] else names
        items = (self.fields(item) if isinstance(item, str) else [self._options(name, item)] for item in value)
        return [own for item in items for own in item]

    def _highlighted(self, fields: Json) -> Json:
        return {own: self._options("highlight", fields[pattern]) for pattern in fields for own in self.fields(pattern)}

    def _sort(self, sort: Any) -> Any:
        if isinstance(sort, list):
            return list(map(self._sort, sort))
        if isinstance(sort, str):
            return self.field(sort)
        if isinstance(sort, dict) and "_script" in sort:
            return self.script("_script", sort)
        if isinstance(sort, dict) and "_geo_distance" in sort:
            return {name: self._keyed(name, own) for name, own in sort.items()}
        return self._keyed("sort", sort)

    def _aggregation(self, aggregation: Any) -> Any:
        def part(name: str, body: Any) -> Any:
            if name == "meta":
                return self.meta(body)
            if name in PIPELINE_AGGREGATIONS:
                return body
            if name in ("aggs", "aggregations", "filter"):
                return self._part("aggregation", name, body)
            return self._options(name, body) if name in AGGREGATIONS else self.unknown(name, body)

        return _each(aggregation, lambda one: {name: part(name, body) for name, body in one.items()})

    def _suggest(self, suggest: Any) -> Any:
        def suggester(one: Json) -> Json:
            return {kind: self._options("suggest", body) for kind, body in one.items()}

        return _each(suggest, lambda named: {name: _each(own, suggester) for name, own in named.items()})


def is_elastic_knn(name: str, body: Any) -> bool:
    """OpenSearch keys `knn` by the field. Elasticsearch names the field in an option."""
    return name == "knn" and isinstance(body, dict) and isinstance(body.get("field"), str)


def as_list(value: Any) -> list[Any]:
    """The DSL takes one item in place of a list nearly everywhere."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def only(options: Mapping[str, Any], names: Container[str]) -> Json:
    return {name: value for name, value in options.items() if name in names}


def without(options: Mapping[str, Any], names: Container[str]) -> Json:
    return {name: value for name, value in options.items() if name not in names}


def objects(part: Any) -> Iterator[Json]:
    """Every JSON object inside, whatever the grammar says of it."""
    waiting = [part]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item


def has_key(part: Any, names: set[str]) -> bool:
    return any(not names.isdisjoint(one) for one in objects(part))


def _each(value: Any, change: Callable[[Json], Any]) -> Any:
    """Changes an object, or each object of a list. Anything else is data, or a mistake that the cluster reports."""
    if isinstance(value, list):
        return [_each(item, change) for item in value]
    return change(value) if isinstance(value, dict) else value
