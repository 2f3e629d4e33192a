"""Keeps secrets out of a config that is written: each gives way to an environment variable."""

import re
from typing import Any

_SECRET_NAME = r"(?:.*[-_])?(?:password|secret|token|api[-_]?key|key|authorization|cookie)"
_PASSWORD_IN_URL = re.compile(r"((?:^|://)[^/:@]*:)([^/?#]+)(?=@)")
_TOKEN_IN_URL = re.compile(r"(://)([^/:@?#]+)(?=@[^@/]*(?:[/,]|$))")
_PARAMETER = re.compile(r"([?&]([^=&]+)=)([^&#]+)")


def hide_secrets(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """A config's plain form without its secrets, and where each new variable is first used, by its name."""
    hider = _Hider()
    hidden = dict(settings)
    for name in ("cluster", "clusters", "rerank", "collect"):
        if name in settings:
            hidden[name] = hider.section(settings[name], name)
    for name, engine in settings.get("engines", {}).items():
        if "vector" in engine:  # not its filter or template: those may well have a field called `token`
            vector = hider.section(engine["vector"], f"engines.{name}.vector")
            hidden["engines"] = hidden["engines"] | {name: engine | {"vector": vector}}
    return hidden, hider.places


class _Hider:
    def __init__(self) -> None:
        self.places: dict[str, str] = {}
        self._variables: dict[str, str] = {}  # by secret

    def section(self, value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {name: self.section(own, f"{path}.{name}") for name, own in value.items()}
        if isinstance(value, list):
            return [self.section(own, path) for own in value]
        name = path.rpartition(".")[2]
        if not isinstance(value, str) or name == "client_key":  # which is a file's name
            return value
        if name in ("url", "cluster"):
            return self._url(value, path)
        return self._hidden(value, path) if _is_secret(name) else value

    def _url(self, url: str, path: str) -> str:
        def parameter(match: re.Match[str]) -> str:
            return match[1] + self._hidden(match[3], path) if _is_secret(match[2]) else match[0]

        for pattern in (_PASSWORD_IN_URL, _TOKEN_IN_URL):
            url = pattern.sub(lambda match: match[1] + self._hidden(match[2], path), url)
        return _PARAMETER.sub(parameter, url)

    def _hidden(self, secret: str, path: str) -> str:
        if "${" in secret:
            return secret
        suffix = f"_{len(self._variables) + 1}" if self._variables else ""
        variable = self._variables.setdefault(secret, f"RERANKER_PASSWORD{suffix}")
        self.places.setdefault(variable, path)
        return f"${{{variable}}}"


def _is_secret(name: str) -> bool:
    return bool(re.fullmatch(_SECRET_NAME, name, re.IGNORECASE))
