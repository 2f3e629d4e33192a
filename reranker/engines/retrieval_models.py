"""The retrieval models of `load`: each is a similarity for the index, and a way to turn text into a query."""

from collections.abc import Callable
from math import log
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from reranker.cluster.connection import path
from reranker.cluster.messages import Call, Search, Task
from reranker.dsl.grammar import Json
from reranker.engines.boolean import parse_boolean
from reranker.errors import InputError
from reranker.models.embedding import DEFAULT_MODEL
from reranker.specs import Registry

FIELD = "text"
VECTOR_FIELD = "embedding"
BY_SCORE_THEN_ID = ["_score", {"id": "desc"}]  # as trec_eval breaks ties, whatever order documents were loaded in
STOP_WORDS = """
a about above after again against all also am an and any are as at be because been before being below between both
but by can could did do does doing down during each few for from further had has have having he her here hers him his
how i if in into is it its itself may me might more most must my no nor not of off on once only or other our out over
own same shall she should so some such than that the their them then there these they this those through to too under
until up upon very was we were what when where which while who whom why will with would you your
"""


class Model(NamedTuple):
    similarity: Json
    query: Callable[[str], Json] = lambda text: {"match": {FIELD: text}}
    expansion: tuple[int, int, float] | None = None  # documents, terms, and the weight of an added term
    keeps_stop_words: bool = False
    embedder: str | None = None  # the model that gives each document a vector


MODELS = Registry[Model]("model")
K1 = Annotated[float, Meta(ge=0, le=100)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=200)]


@MODELS.add
def bm25(*, k1: K1 = 1.2, b: Share = 0.75) -> Model:
    """Okapi BM25. Robertson and others, TREC-3."""
    return Model({"type": "BM25", "k1": k1, "b": b})


@MODELS.add
def tfidf() -> Model:
    """The vector space model: Σ (1 + ln tf) · ln(1 + N/df) / √(words in the document)."""
    weight = "return query.boost * Math.log(1.0 + field.docCount / (double) term.docFreq);"
    score = "return weight * (1 + Math.log(doc.freq)) / Math.sqrt(doc.length);"
    return Model({"type": "scripted", "weight_script": {"source": weight}, "script": {"source": score}})


@MODELS.add
def lm(*, mu: Annotated[float, Meta(gt=0, le=1e6)] = 1000) -> Model:
    """Query likelihood with Dirichlet smoothing. Zhai and Lafferty, SIGIR 2001."""
    return Model({"type": "LMDirichlet", "mu": mu})


@MODELS.add
def boolean() -> Model:
    """The exact set that AND, OR, NOT, brackets and quoted phrases describe, in BM25's order."""
    return Model(bm25().similarity, lambda text: parse_boolean(text, FIELD), keeps_stop_words=True)


@MODELS.add
def feedback(*, docs: Count = 5, terms: Count = 10, weight: Share = 0.2, k1: K1 = 1.2, b: Share = 0.75) -> Model:
    """BM25, with the query expanded from the top documents or judged ones. Robertson and Spärck Jones, 1976."""
    return Model(bm25(k1=k1, b=b).similarity, expansion=(docs, terms, weight))


@MODELS.add
def dense(*, model: str = DEFAULT_MODEL) -> Model:
    """The nearest neighbours of the query's embedding. It needs the extra `models`, and k-NN on the cluster."""
    return Model(bm25().similarity, embedder=model)


def index_body(model: Model) -> Json:
    filters = ["possessive", "lowercase", "asciifolding", *([] if model.keeps_stop_words else ["stops"]), "porter_stem"]
    analysis = {
        "filter": {
            "stops": {"type": "stop", "stopwords": STOP_WORDS.split()},
            "possessive": {"type": "stemmer", "language": "possessive_english"},
        },
        "analyzer": {"default": {"tokenizer": "standard", "filter": filters}},
    }
    properties = {
        "id": {"type": "keyword"},
        "title": {"type": "text", "copy_to": FIELD},
        FIELD: {"type": "text", "term_vector": "yes" if model.expansion else "no"},
    }
    settings = {"analysis": analysis, "similarity": {"default": model.similarity}}
    return {"settings": settings, "mappings": {"dynamic": False, "properties": properties}}


def vector_mapping(dimensions: int, is_elastic: bool) -> Json:
    """Lucene's engine needs no native library. On a node that lacks those, the default engine stops the node."""
    if is_elastic:
        return {"type": "dense_vector", "dims": dimensions, "index": True, "similarity": "cosine"}
    method = {"name": "hnsw", "engine": "lucene", "space_type": "cosinesimil"}
    return {"type": "knn_vector", "dimension": dimensions, "method": method}


def expanded(
    model: Model, target: str, params: dict[str, str], text: str, filters: list[Json], relevant: Any
) -> Task[Json]:
    """Adds the terms with the highest offer weight, and puts each term's relevance weight in place of its idf."""
    assert model.expansion
    documents = model.expansion[0]
    is_blind = relevant is None
    if is_blind:
        query = {"bool": {"must": model.query(text), "filter": filters}}
        body = {"query": query, "size": documents, "_source": False, "sort": BY_SCORE_THEN_ID}
        relevant = [hit["_id"] for hit in (yield Search(target, body, params)).hits]
    elif not isinstance(relevant, list | tuple):
        raise InputError("the param 'relevant' must be a list of document ids")
    else:  # term vectors ignore filters, also an alias's
        query = {"bool": {"filter": [{"ids": {"values": list(map(str, relevant))}}, *filters]}}
        body = {"query": query, "size": len(relevant), "_source": False}
        relevant = [hit["_id"] for hit in (yield Search(target, body, params)).hits]
    wanted = [{"doc": {FIELD: text}}, *({"_id": str(id_)} for id_ in relevant)]
    options = {"fields": FIELD, "term_statistics": "true", "positions": "false", "offsets": "false"}
    options["preference"] = params["preference"]
    reply = yield Call("POST", path(target, "_mtermvectors"), {"docs": wanted}, options)
    asked, *seen = (doc.get("term_vectors", {}).get(FIELD) for doc in reply["docs"])
    seen = list(filter(None, seen))
    if not asked or not seen:
        return model.query(text)
    return _weighted_terms(asked, seen, model.expansion, is_blind)


def _weighted_terms(asked: Json, seen: list[Json], expansion: tuple[int, int, float], is_blind: bool) -> Json:
    """From the term vectors of the query and of the relevant documents."""
    _, most_terms, added_weight = expansion
    total = max(vector["field_statistics"]["doc_count"] for vector in seen)
    frequency = {term: about.get("doc_freq", 0) for vector in (asked, *seen) for term, about in vector["terms"].items()}
    holders = {term: sum(term in vector["terms"] for vector in seen) for term in frequency}
    weights = {term: relevance_weight(holders[term], len(seen), n, total) for term, n in frequency.items()}
    offers = sorted(frequency.keys() - asked["terms"].keys(), key=lambda term: (-holders[term] * weights[term], term))
    shares = dict.fromkeys(offers[:most_terms], added_weight) | {t: a["term_freq"] for t, a in asked["terms"].items()}
    idf = {term: log(1 + (max(total - frequency[term], 0) + 0.5) / (frequency[term] + 0.5)) for term in shares}
    boosts = {term: share * max(weights[term], 0.01) / idf[term] for term, share in shares.items()}
    if is_blind:  # the top documents were chosen for having the query's terms, so they are no evidence on those
        boosts |= {term: shares[term] for term in asked["terms"]}
    return {"bool": {"should": [{"term": {FIELD: {"value": term, "boost": boost}}} for term, boost in boosts.items()]}}


def relevance_weight(r: int, relevant: int, n: int, total: int) -> float:
    """Of a term in `r` of the `relevant` documents and `n` of all. Statistics are per shard, so `r` can pass `n`."""
    return log((r + 0.5) * (max(total - n - relevant + r, 0) + 0.5) / ((max(n - r, 0) + 0.5) * (relevant - r + 0.5)))
