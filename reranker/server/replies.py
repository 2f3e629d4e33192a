"""Results and errors in OpenSearch's shapes."""

from typing import Any

from reranker.engines.query import Json
from reranker.errors import ClusterError, RerankerError, SearchError, UnknownIndexError
from reranker.fusion.ranking import Hit
from reranker.search.reranker import Results
from reranker.server.protocol import SearchRequest

_PLAIN = SearchRequest({})
_TYPES = {
    400: "illegal_argument_exception",
    401: "security_exception",
    403: "security_exception",
    404: "index_not_found_exception",
    413: "content_too_long_exception",
    429: "rejected_execution_exception",
    504: "timeout_exception",
}


class Refusal(RerankerError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def search_reply(results: Results, seconds: float, request: SearchRequest = _PLAIN) -> Json:
    """An engine stands where OpenSearch has a shard."""
    failures, asked = results.failures, len(results.weights.keys() | results.failures.keys())
    shards: Json = {"total": asked, "successful": asked - len(failures), "skipped": 0, "failed": len(failures)}
    if failures:
        shards["failures"] = _shard_failures(failures)
    total: Json = {"total": {"value": results.total, "relation": "gte" if results.cut else "eq"}}
    if request.total_as_int:
        total = {"total": results.total if request.has_total else -1}
    hits = {"max_score": results.max_score, "hits": [_hit(hit, results, request) for hit in results.hits]}
    fusion: Json = {"method": results.method, "failures": failures}
    if results.by_text:
        fusion["note"] = "no engine has recorded this query, so results are ranked by their titles and snippets"
    return {
        "took": round(seconds * 1000),
        "timed_out": any(why.startswith("timed out") for why in failures.values()),
        "_shards": shards,
        "hits": (total if request.has_total or request.total_as_int else {}) | hits,
        **({} if results.aggregations is None else {"aggregations": results.aggregations}),
        "ext": {"fusion": fusion},
    }


def error_reply(error: RerankerError) -> Json:
    if isinstance(error, Refusal):
        status = error.status
    elif isinstance(error, ClusterError):
        status = error.status if error.status in (400, 401, 403, 429, 504) else 503
    else:
        status = 404 if isinstance(error, UnknownIndexError) else 400
    cause = {"type": _TYPES.get(status, "search_phase_execution_exception"), "reason": str(error)}
    failed = {"failed_shards": _shard_failures(error.failures)} if isinstance(error, SearchError) else {}
    return {"error": {"root_cause": [cause], **cause, **failed}, "status": status}


def _shard_failures(failures: dict[str, str]) -> list[Json]:
    return [
        {"shard": -1, "index": name, "reason": {"type": "engine_failure", "reason": why}}
        for name, why in failures.items()
    ]


def _hit(hit: Hit, results: Results, request: SearchRequest) -> Json:
    reply: dict[str, Any] = {**hit.meta, "_score": hit.score}
    if request.arguments.get("source") is not False:
        reply["_source"] = hit.source
    reply["_fusion"] = {"ranks": hit.ranks, "url": hit.url, "links": hit.links}
    if request.explain:
        details = [
            {
                "value": share,
                "description": f"{engine}: rank {hit.ranks[engine]}, weight {results.weights[engine]:g}",
                "details": [],
            }
            for engine, share in hit.shares.items()
        ]
        if abs(rest := hit.score - sum(hit.shares.values())) > 1e-9 * abs(hit.score):
            details.append({"value": rest, "description": "from the engines that did not return it", "details": []})
        reply["_explanation"] = {"value": hit.score, "description": f"{results.method}, sum of:", "details": details}
        reply["_fusion"] |= {"weights": {engine: results.weights[engine] for engine in hit.ranks}, "shares": hit.shares}
    return reply
