"""Results in OpenSearch's shape."""

from math import isnan

from reranker.dsl.grammar import Json
from reranker.engines.request import SearchRequest
from reranker.fusion.ranking import Hit
from reranker.search.results import Results
from reranker.server.refusals import shard_failures


def search_reply(results: Results, seconds: float, request: SearchRequest, total_as_int: bool = False) -> Json:
    hits: Json = {}
    if total_as_int:
        hits["total"] = -1 if request.track_total_hits is False else results.total
    elif request.track_total_hits is not False:
        hits["total"] = {"value": results.total, "relation": "eq" if results.is_total_exact else "gte"}
    hits["max_score"] = _max_score(results, request)
    hits["hits"] = [_hit(hit, results, request) for hit in results.hits]
    fusion: Json = {"method": results.method, "failures": results.failures}
    if results.by_text:
        fusion["note"] = "no engine has recorded this query, so results are ranked by their titles and snippets"
    if results.selection:
        fusion["selection"] = results.selection
    reply = {"took": round(seconds * 1000), "timed_out": results.timed_out, "_shards": shards(results), "hits": hits}
    for name, part in (("aggregations", results.aggregations), ("suggest", results.suggest)):
        if part is not None and results.weights:
            reply[name] = part
    return reply | results.extras | {"ext": results.extras.get("ext", {}) | {"fusion": fusion}}


def _max_score(results: Results, request: SearchRequest) -> float | None:
    """As on the cluster: 0 where there was no index to search, and none where no hit was asked for."""
    if not results.weights:
        return 0.0
    return results.max_score if request.size or results.hits else None


def shards(results: Results) -> Json:
    """An engine stands where OpenSearch has a shard."""
    asked, failed = len(results.weights.keys() | results.errors.keys()), len(results.errors)
    counts: Json = {"total": asked, "successful": asked - failed, "skipped": 0, "failed": failed}
    return counts | {"failures": shard_failures(results.errors)} if failed else counts


def _hit(hit: Hit, results: Results, request: SearchRequest) -> Json:
    reply = _document(hit, request)
    fusion = reply["_fusion"] = {"ranks": hit.ranks, "scores": hit.scores, "url": hit.url, "links": hit.links}
    if hit.passage is not None:
        fusion |= {"passage": hit.passage, "rerank_score": hit.rerank_score}
    if request.chunks:
        fusion["chunks"] = [_document(chunk, request) | {"url": chunk.url} for chunk in hit.chunks]
    if request.explain and not isnan(hit.score):  # a sort by field has no score to explain
        reply["_explanation"] = _explanation(hit, results)
        fusion |= {"weights": {engine: results.weights[engine] for engine in hit.ranks}, "shares": hit.shares}
    return reply


def _document(hit: Hit, request: SearchRequest) -> Json:
    document = hit.meta | {"_score": hit.score}  # NaN is written as null
    if request.source is not False:
        document["_source"] = hit.source
    return document


def _explanation(hit: Hit, results: Results) -> Json:
    details = []
    for engine, share in hit.shares.items():
        facts = [f"rank {hit.ranks[engine]}", f"weight {results.weights[engine]:g}"]
        if engine in hit.scores:
            facts.append(f"own score {hit.scores[engine]:g}")
        if engine in results.selection:
            facts.append(f"factor {results.selection[engine]['factor']:.3g} for this query")
        own = [hit.meta["_explanation"]] if engine == hit.engine and "_explanation" in hit.meta else []
        details.append({"value": share, "description": f"{engine}: {', '.join(facts)}", "details": own})
    rest = hit.score - sum(hit.shares.values())
    if hit.rerank_score is not None:
        description = f"the second stage, whose model gave {hit.rerank_score:g}"
        details.append({"value": rest, "description": description, "details": []})
    elif abs(rest) > 1e-9 * abs(hit.score):
        description = "from the engines that did not return it, or for being past the depth"
        details.append({"value": rest, "description": description, "details": []})
    return {"value": hit.score, "description": f"{results.method}, sum of:", "details": details}
