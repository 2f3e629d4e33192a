"""What a request may not do: read an index that is not served, or learn about documents that a filter hides."""

from base64 import b64decode
from collections.abc import Callable
from typing import Any

from reranker.dsl.grammar import Json, Walker, as_list, objects
from reranker.errors import InputError
from reranker.formats.text import DEEPEST, decode_json

# Options that look only at the documents that match. Scripts, suggesters, `rewrite`, `profile` and the like are not
# here, because they can read an index's whole dictionary.
_SAFE_OPTIONS = frozenset(
    """
    from size timeout search_after track_total_hits track_scores terminate_after version seq_no_primary_term
    stats indices_boost include exclude format include_unmapped fields docvalue_fields stored_fields _source name id max
    window_size query_weight rescore_query_weight score_mode max_concurrent_group_searches include_named_queries_score

    query value values terms boost _name operator default_operator minimum_should_match analyzer quote_analyzer lenient
    type tie_breaker slop phrase_slop zero_terms_query auto_generate_synonyms_phrase_query adjust_pure_negative flags
    fuzziness prefix_length transpositions fuzzy_transpositions fuzzy_prefix_length analyze_wildcard case_insensitive
    allow_leading_wildcard enable_position_increments escape quote_field_suffix max_determinized_states wildcard
    gt gte lt lte to include_lower include_upper relation time_zone negative_boost ignore_unmapped value_type ids
    index path routing boost_mode max_boost weight factor modifier missing seed origin scale offset decay pivot
    multi_value_mode saturation log sigmoid

    lat lon distance distance_type validation_method top_left top_right bottom_left bottom_right top left bottom right
    wkt points shape coordinates unit bounds precision wrap_longitude

    vector k max_distance method_parameters oversample_factor expand_nested_docs query_text model_id query_tokens
    query_vector num_candidates similarity pagination_depth rank_constant rank_window_size

    order mode unmapped_type numeric_type max_children

    pre_tags post_tags tags_schema encoder fragment_size number_of_fragments fragmenter no_match_size phrase_limit
    require_field_match boundary_scanner boundary_chars boundary_max_scan boundary_scanner_locale max_analyzer_offset
    max_analyzed_offset force_source highlight_filter

    shard_size show_term_doc_count_error collect_mode execution_hint max_doc_count ranges keyed interval buckets after
    calendar_interval fixed_interval minimum_interval extended_bounds hard_bounds other_bucket other_bucket_key
    separator missing_bucket missing_order precision_threshold percents tdigest hdr compression sigma max_docs_per_value
    """.split()  # noqa: SIM905
)
_EXPANSIONS = 50  # the cluster's default. With fewer, one hidden word can crowd out a visible one.
_POINTS_AT_DOCUMENT = {"id", "_id", "path", "doc", "query", "field"}


class _FilteredEngine(Walker):
    def __init__(self, engine: str) -> None:
        self._engine = engine

    def refusal(self, name: str) -> InputError:
        return InputError(
            f"[{name}] is not allowed here: the engine {self._engine} is filtered, and it could read past the filter"
        )

    def script(self, name: str, script: Any) -> Any:
        if script:
            raise self.refusal(name)
        return script

    def unknown(self, name: str, body: Any) -> Any:
        raise self.refusal(name)

    def option(self, owner: str, name: str, value: Any) -> Any:
        if name not in _SAFE_OPTIONS and not _is_safe_value(owner, name, value):
            raise self.refusal(name)
        return value


def check_filtered(body: Json, engine: str) -> None:
    """Allows only what is known to stay inside the engine's filter."""
    _FilteredEngine(engine).body(body)


def _is_safe_value(owner: str, name: str, value: Any) -> bool:
    match name:
        case "min_doc_count" | "shard_min_doc_count":  # with 0, `terms` lists the values of all documents
            is_positive = isinstance(value, int) and value > 0
            return is_positive or name == "shard_min_doc_count" or owner.endswith("histogram")
        case "max_expansions" | "fuzzy_max_expansions":
            return isinstance(value, int) and value >= _EXPANSIONS
        case "rewrite" | "fuzzy_rewrite":
            return bool(value == "constant_score")
        case "min_score":  # inside a query, it computes scores before the filter, and those can fail
            return owner == "search"
        case "explain" | "profile" | "suggest" | "ext":
            return not value
    return False


class _UnknownClauses(Walker):
    def script(self, name: str, script: Any) -> Any:
        return self.unknown(name, script) if name in ("runtime_mappings", "derived") else script

    def option(self, owner: str, name: str, value: Any) -> Any:
        return (
            self.unknown(name, value) if owner in ("search", "retriever", "knn") and name != "indices_boost" else value
        )

    def unknown(self, name: str, body: Any) -> Any:
        if name == "template":
            raise InputError("[template] is not allowed here: the query inside cannot be checked. Send it plainly")
        for part in objects(body):
            checked = set() if _POINTS_AT_DOCUMENT.isdisjoint(part) else {"index", "_index"}  # by their shape
            if any(key.endswith(("index", "indices")) for key in part.keys() - checked):
                raise InputError(f"[{name}] is not allowed here: it names an index")
        return body


def check_lookups(body: Json, is_open: Callable[[str], bool]) -> None:
    """Refuses clauses that read documents of another index, unless `is_open` says that the caller may read all of it.

    This goes by shape, wherever that stands, so that no new kind of compound query can hide a lookup.
    """
    for part in objects(body):
        for name, value in part.items():
            for index in _looked_up(name, value):
                if not (isinstance(index, str) and is_open(index)):
                    raise InputError(f"[{name}] is not allowed here: it reads an index that is not served in full")
    _UnknownClauses().body(body)


def _looked_up(name: str, value: Any) -> list[Any]:
    named = []
    for part in as_list(value):
        if isinstance(part, dict) and name == "indexed_shape":
            named.append(part.get("index", "shapes"))
        elif isinstance(part, dict) and not _POINTS_AT_DOCUMENT.isdisjoint(part):
            named += [part[key] for key in ("index", "_index") if key in part and not isinstance(part[key], dict)]
    return named


def unwrapped(part: Any, depth: int = 0) -> Any:
    """With each `wrapper` query replaced by the query inside, which can then be checked like any other."""
    if depth > DEEPEST:
        raise InputError(f"the query nests deeper than {DEEPEST} levels: simplify it")
    if isinstance(part, list):
        return [unwrapped(item, depth + 1) for item in part]
    if not isinstance(part, dict):
        return part
    wrapper = part.get("wrapper")
    if isinstance(wrapper, dict) and "query" in wrapper:
        try:
            return unwrapped(decode_json(b64decode(wrapper["query"], validate=True)), depth + 1)
        except (ValueError, TypeError):
            raise InputError("[wrapper] must hold a query as base64 of JSON") from None
    return {name: unwrapped(value, depth + 1) for name, value in part.items()}
