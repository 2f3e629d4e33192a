"""The search page: its files, and the endpoints that only it uses."""

from importlib.resources import files

from reranker.fusion.methods import METHODS
from reranker.search import listing
from reranker.server.calls import Call, Reply

# Each path, with its file and that file's type.
FILES = {"ui": ("ui.html", "text/html"), "ui.js": ("ui.js", "text/javascript"), "ui.css": ("ui.css", "text/css")}


def read_file(name: str) -> bytes:
    return (files(__package__) / name).read_bytes()


def methods(call: Call) -> Reply:
    return Reply({"default": call.pipeline.config.method, "methods": list(METHODS.functions)})


def suggest(call: Call) -> Reply:
    return Reply({"queries": listing.queries(call.pipeline, call.caller, call.params.get("q", "")[:200], 10)})
