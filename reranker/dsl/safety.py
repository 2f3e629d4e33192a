"""Keeps a request from learning about the documents that a filter hides."""

from typing import Any

from reranker.dsl.grammar import VECTOR_QUERIES, Json, Walker, as_list, objects
from reranker.errors import InputError

# Options that look only at the documents that match. Scripts, suggesters, `rewrite`, `profile` and the like are not
# here, because they can read an index's whole dictionary. These hold plain values, so no query can hide in one.
_SAFE_OPTIONS = frozenset(
    """
    from size timeout search_after track_total_hits track_scores terminate_after version seq_no_primary_term
    stats exclude format include_unmapped fields docvalue_fields stored_fields _source name id max
    window_size query_weight rescore_query_weight score_mode max_concurrent_group_searches include_named_queries_score

    query value values terms boost _name operator default_operator minimum_should_match analyzer quote_analyzer lenient
    type tie_breaker slop phrase_slop zero_terms_query auto_generate_synonyms_phrase_query adjust_pure_negative flags
    fuzziness prefix_length transpositions fuzzy_transpositions fuzzy_prefix_length analyze_wildcard case_insensitive
    allow_leading_wildcard enable_position_increments escape quote_field_suffix max_determinized_states wildcard
    gt gte lt lte to include_lower include_upper relation time_zone negative_boost ignore_unmapped value_type ids
    index path routing boost_mode max_boost weight factor modifier missing seed scale offset decay pivot
    multi_value_mode flags_value term prefix in_order

    lat lon distance distance_type validation_method top left bottom right wkt coordinates unit precision wrap_longitude

    vector k max_distance oversample_factor expand_nested_docs query_text query_image model_id inference_id
    query_vector num_candidates similarity pagination_depth rank_constant rank_window_size

    mode unmapped_type numeric_type max_children

    pre_tags post_tags tags_schema encoder fragment_size number_of_fragments fragmenter no_match_size phrase_limit
    require_field_match boundary_scanner boundary_chars boundary_max_scan boundary_scanner_locale max_analyzer_offset
    max_analyzed_offset force_source highlight_filter fragment_offset

    shard_size show_term_doc_count_error collect_mode execution_hint max_doc_count keyed interval buckets
    calendar_interval fixed_interval minimum_interval other_bucket other_bucket_key show_distribution
    separator missing_bucket missing_order precision_threshold percents compression sigma max_docs_per_value
    """.split()  # noqa: SIM905
)
# These may hold objects, which the cluster reads as data.
_SAFE_DATA = frozenset(
    """
    indices_boost include order origin saturation log sigmoid ranges after extended_bounds hard_bounds tdigest hdr
    top_left top_right bottom_left bottom_right points shape bounds method_parameters query_tokens rescore_vector
    """.split()  # noqa: SIM905
)
_EXPANSIONS = 50  # the cluster's default. With fewer, one hidden word can crowd out a visible one.
_SCORE_PROCESSORS = {"normalization-processor", "score-ranker-processor"}  # they combine a hybrid query's scores
_FILTERED_SECTIONS = {"query", "knn", "retriever"}  # where dsl/filtering.py reaches each vector search
_FIXES = {
    "max_expansions": f"set it to {_EXPANSIONS} or more",
    "fuzzy_max_expansions": f"set it to {_EXPANSIONS} or more",
    "min_doc_count": "set it to 1 or more",
    "search_pipeline": "make it the index's default pipeline",
    **dict.fromkeys(VECTOR_QUERIES, "move it into [query]"),
}


class _FilteredEngine(Walker):
    def __init__(self, engine: str, allows_vectors: bool) -> None:
        self._engine, self._allows_vectors = engine, allows_vectors

    def refusal(self, name: str) -> InputError:
        why = f"it could read past the filter on the engine {self._engine}"
        return InputError(f"[{name}] is not allowed here, as {why}: {_FIXES.get(name, 'remove it')}")

    def clause(self, name: str, body: Any) -> Any:
        if name in VECTOR_QUERIES and not self._allows_vectors:
            raise self.refusal(name)
        return body

    def script(self, name: str, script: Any) -> Any:
        if script:
            raise self.refusal(name)
        return script

    def unknown(self, name: str, body: Any) -> Any:
        raise self.refusal(name)

    def option(self, owner: str, name: str, value: Any) -> Any:
        is_plain = name in _SAFE_OPTIONS and next(objects(value), None) is None
        if not (is_plain or name in _SAFE_DATA or _is_safe_value(owner, name, value)):
            raise self.refusal(name)
        return value


def check_filtered(body: Json, engine: str) -> None:
    """Allows in a search body only what is known to stay inside a filter. The error names the `engine`."""
    for name, part in body.items():
        _FilteredEngine(engine, allows_vectors=name in _FILTERED_SECTIONS).body({name: part})


def _is_safe_value(owner: str, name: str, value: Any) -> bool:
    match name:
        case "min_doc_count" | "shard_min_doc_count":  # with 0, `terms` lists the values of all documents
            is_positive = isinstance(value, int) and value > 0
            return is_positive or name == "shard_min_doc_count" or owner.endswith("histogram")
        case "max_expansions" | "fuzzy_max_expansions":
            return isinstance(value, int) and value >= _EXPANSIONS
        case "rewrite" | "fuzzy_rewrite":
            return value in ("constant_score", "constant_score_blended")
        case "min_score":  # in `function_score`, it computes scores before the filter, and those can fail
            return owner in ("search", "standard", *VECTOR_QUERIES)
        case "search_pipeline":
            return _only_combines_scores(value)
        case "explain" | "profile" | "suggest" | "ext":
            return not value
    return False


def _only_combines_scores(pipeline: Any) -> bool:
    """Other processors can rewrite the query, and a stored pipeline may have any."""
    if not isinstance(pipeline, dict) or not pipeline.keys() <= {"description", "phase_results_processors"}:
        return False
    processors = as_list(pipeline.get("phase_results_processors"))
    return bool(processors) and all(isinstance(own, dict) and own.keys() <= _SCORE_PROCESSORS for own in processors)
