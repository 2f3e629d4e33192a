"""Errors in OpenSearch's shape."""

from collections.abc import Mapping

from reranker.dsl.grammar import Json
from reranker.errors import ClusterError, ModelError, RerankerError, ResultWindowError, SearchError, UnknownIndexError

_TYPES = {
    400: "illegal_argument_exception",
    401: "security_exception",
    403: "security_exception",
    404: "index_not_found_exception",
    408: "timeout_exception",
    413: "content_too_long_exception",
    429: "rejected_execution_exception",
    504: "timeout_exception",
}


class Refusal(RerankerError):
    """An error of the wrapper's own. Without a `type`, the reply has the usual one for the `status`."""

    def __init__(self, status: int, message: str, type: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.type = type


def malformed(message: str) -> ClusterError:
    """For a body that the cluster could not parse."""
    return ClusterError(message, 400, "parsing_exception")


def invalid(message: str) -> Refusal:
    """For a request that the cluster would parse, and then refuse."""
    return Refusal(400, message, "action_request_validation_exception")


def error_reply(error: RerankerError) -> Json:
    """With the cluster's own status and type, where it gave them."""
    status = _status(error)
    own_type = error.type if isinstance(error, ClusterError | Refusal) else ""
    cause = {"type": own_type or _TYPES.get(status, "search_phase_execution_exception"), "reason": str(error)}
    root = cause | {"type": error.root_type} if isinstance(error, ClusterError) and error.root_type else cause
    details: Json = {"root_cause": [root], **cause}
    if isinstance(error, ResultWindowError):
        details["type"] = "search_phase_execution_exception"
    if isinstance(error, SearchError):
        details["failed_shards"] = shard_failures(error.errors)
    return {"error": details, "status": status}


def _status(error: RerankerError) -> int:
    if isinstance(error, Refusal):
        return error.status
    if isinstance(error, ClusterError):
        is_the_clusters_own = error.type or error.status in (400, 401, 403, 413, 429)
        return error.status if is_the_clusters_own and error.status >= 400 else 503
    if isinstance(error, ModelError):
        return 503
    return 404 if isinstance(error, UnknownIndexError) else 400


def shard_failures(errors: Mapping[str, RerankerError]) -> list[Json]:
    """Java's client reads the index only where there is a node too."""
    return [
        {"shard": -1, "index": name, "node": "reranker", "reason": {"type": "engine_failure", "reason": str(error)}}
        for name, error in errors.items()
    ]
