"""What we know of some search APIs, as defaults for their `[collect.NAME]` sections."""

from typing import Any

import msgspec

from reranker.config import ApiConfig
from reranker.errors import unknown

PRESETS: dict[str, dict[str, Any]] = {
    "searxng": {
        "params": {"q": "{{query}}", "format": "json"},
        "results": "results",
        "error": "unresponsive_engines",
        "paging": {"param": "pageno"},
    },
    "serpapi": {
        "url": "https://serpapi.com/search.json",
        "params": {"engine": "google", "q": "{{query}}", "api_key": "${SERPAPI_API_KEY}"},
        "results": "organic_results",
        "error": "error",
        "no_results": "hasn't returned any results",
        "paging": {"param": "start", "start": 0, "step": 10},
    },
}


def with_preset(config: ApiConfig) -> dict[str, Any]:
    """The section's settings on top of its preset's. A parameter that is None is not to be sent."""
    if config.preset and config.preset not in PRESETS:
        raise unknown("preset", config.preset, PRESETS)
    engine = _serpapi_engine(config.params) if config.preset == "serpapi" else {}
    layers = [PRESETS.get(config.preset or "", {}), engine, msgspec.to_builtins(config)]
    merged = {key: value for layer in layers for key, value in layer.items()}
    merged["params"] = {key: value for layer in layers for key, value in layer.get("params", {}).items()}
    return merged


def _serpapi_engine(params: dict[str, Any]) -> dict[str, Any]:
    """Where one of SerpApi's engines differs from Google."""
    match params.get("engine"):
        case "baidu":
            page_size = str(params.get("rn"))
            return {"paging": {"param": "pn", "start": 0, "step": int(page_size) if page_size.isdecimal() else 10}}
        case "bing":
            return {"paging": {"param": "first", "step": 0}}
        case "duckduckgo":
            return {"paging": {"param": "start", "start": 0, "step": 0}}
        case "yahoo":
            return {"params": {"p": "{{query}}", "q": None}, "paging": {"param": "b", "step": 10}}
        case "yandex":
            return {"params": {"text": "{{query}}", "q": None}, "paging": {"param": "p", "start": 0}}
    return {}
