"""`reranker.toml`: its keys, their limits, and reading it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from reranker.errors import InputError, unknown
from reranker.formats.qrels import read_classes
from reranker.formats.text import PathLike, content_lines, open_text
from reranker.fusion.lists import check_weights
from reranker.fusion.methods import parse_method
from reranker.identity.rules import DEFAULT_IDENTITY, Identity

T = TypeVar("T")
Depth = Annotated[int, Meta(ge=1)]
LONGEST_TIMEOUT = 86_400  # seconds: a day
Seconds = Annotated[float, Meta(gt=0, le=LONGEST_TIMEOUT)]
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class _Section(Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    pass


class ClusterConfig(_Section, frozen=True):
    url: str | list[str]
    ca_certs: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    verify_certs: bool = True
    username: str | None = None
    password: str | None = None
    token: str | None = None
    api_key: str | None = None
    aws_region: str | None = None
    aws_service: Literal["es", "aoss"] = "es"
    forward_credentials: bool = False


class VectorConfig(_Section, frozen=True):
    field: str
    model: str | None = None
    url: str | None = None
    api_key: str | None = None


class RerankConfig(_Section, frozen=True):
    model: str | None = None
    url: str | None = None
    api_key: str | None = None
    top: Annotated[int, Meta(ge=1, le=1000)] = 50
    fields: list[str] = []
    weight: Annotated[float, Meta(ge=0, le=1)] = 0.7


class EngineConfig(_Section, frozen=True):
    index: str | None = None
    cluster: str = "default"
    key: str | bool | None = None  # false: its ids mean nothing elsewhere
    base_url: str | None = None
    fields: list[str] = []
    weight: float | None = None
    depth: Depth | None = None
    filter: dict[str, Any] | list[dict[str, Any]] | None = None
    collapse: bool = False
    template: dict[str, Any] | str | None = None
    rename: dict[str, str] = {}
    vector: VectorConfig | None = None


class IdentityConfig(_Section, frozen=True):
    compare: Literal["canonical", "exact"] = "canonical"
    drop_params: list[str] = []
    rewrite: list[tuple[str, str]] = []
    never: list[str] = []
    never_file: str | None = None
    duplicates: str | None = None
    content: list[str] = []
    similarity: float = 0.8
    sections: bool = False

    def build(self) -> Identity:
        if self == IdentityConfig():
            return DEFAULT_IDENTITY
        listed = [line for _, line in content_lines(Path(self.never_file))] if self.never_file else []
        classes = read_classes(Path(self.duplicates)) if self.duplicates else []
        return Identity(
            compare=self.compare,
            drop_params=self.drop_params,
            rewrite=self.rewrite,
            never=[*self.never, *listed],
            classes=classes,
            content=self.content,
            similarity=self.similarity,
            sections=self.sections,
        )


class Paging(_Section, frozen=True):
    param: str
    start: int = 1
    step: int = 1  # 0: by the number of results so far


class ApiConfig(_Section, frozen=True):
    """An HTTP search API. What is left unset comes from the preset."""

    preset: str | None = None
    url: str | None = None
    method: Literal["GET", "POST"] = "GET"
    params: dict[str, Any] = {}
    headers: dict[str, str] = {}
    body: dict[str, Any] | None = None
    results: str | None = None
    error: str | None = None
    no_results: str | None = None
    fields: dict[str, str] = {}
    paging: Paging | None = None
    pages: Annotated[int, Meta(ge=1, le=1000)] = 1
    rate: Annotated[float, Meta(gt=0)] = 1.0
    retries: Annotated[int, Meta(ge=0, le=20)] = 4
    timeout: Seconds = 30.0


class Config(_Section, frozen=True):
    version: Literal[1] = 1
    cluster: str | list[str] | ClusterConfig | None = None
    clusters: dict[str, ClusterConfig] = {}
    indices: str | None = None
    key: str | None = None
    method: str = "auto"
    depth: Depth | None = None
    timeout: Seconds = 3.0
    repeats: bool = False
    weights: dict[str, Any] = {}
    engines: dict[str, EngineConfig] = {}
    identity: IdentityConfig = IdentityConfig()
    rerank: RerankConfig | None = None
    collect: dict[str, ApiConfig] = {}

    def __post_init__(self) -> None:
        parse_method(self.method)
        check_weights(self.all_weights(), self.all_weights())

    def all_weights(self) -> dict[str, float]:
        own = {name: engine.weight for name, engine in self.engines.items() if engine.weight is not None}
        return own | self.weights

    def cluster_at(self, url: str | None) -> str | list[str] | ClusterConfig | None:
        """The default cluster. `url` moves it, and keeps the config's other settings for it."""
        own = self.cluster or self.clusters.get("default")
        if url and isinstance(own, ClusterConfig):
            return msgspec.structs.replace(own, url=url)
        return url or own

    def depth_of(self, engine: str) -> int | None:
        own = self.engines.get(engine)
        return own.depth if own and own.depth else self.depth

    def overridden(self, **options: Any) -> "Config":
        """With the options that are not None in place of the file's."""
        given = {name: value for name, value in options.items() if value is not None}
        checked = convert(given, Config, "the options")
        return msgspec.structs.replace(self, **{name: getattr(checked, name) for name in given})


def load_config(path: PathLike | None) -> Config:
    if path is None:
        return Config()
    path = Path(path)
    with open_text(path) as text:
        content = text.read()
    try:
        raw = msgspec.toml.decode(content)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    _resolve_paths(raw, path.parent)
    return convert(raw, Config, str(path))


def convert(raw: Any, kind: type[T], where: str) -> T:
    """Checks plain data against a type. `where` starts the message if it does not fit."""
    try:
        return msgspec.convert(raw, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {_explained(str(error), raw, kind)}") from None


def _explained(message: str, raw: Any, kind: type) -> str:
    """msgspec's message, with the name of the section where it writes `[...]`, and the choices for a misspelt key."""
    place = re.search(r" - at `\$\.(\w+)(\[\.\.\.\])?", message)
    group = section = place[1] if place else ""
    if place and place[2] and group in _SECTIONS:
        name = next(name for name, own in raw[group].items() if not _fits(own, _SECTIONS[group]))
        section = f"{group}.{name}"
        message = message.replace(f"{group}[...]", section, 1)
    if misspelt := re.match(r"Object contains unknown field `(.*?)`", message):
        fields = _SECTIONS.get(group, kind).__struct_fields__  # type: ignore[attr-defined]
        return str(unknown(f"key in [{section}]" if section else "key", misspelt[1], fields))
    return message.replace("`$.", "`")


def _fits(raw: Any, kind: type) -> bool:
    try:
        msgspec.convert(raw, kind)
    except msgspec.ValidationError:
        return False
    return True


def from_environment(text: str) -> str:
    """Replaces each `${NAME}` with that environment variable."""
    if unset := [name for name in _VARIABLE.findall(text) if name not in os.environ]:
        raise InputError(f"the config uses ${{{unset[0]}}}: set that environment variable")
    return _VARIABLE.sub(lambda match: os.environ[match[1]], text)


def secret(name: str, value: str) -> str:
    """The value of a setting that may only be given as `${NAME}`."""
    if not _VARIABLE.fullmatch(value):
        raise InputError(f'{name} must come from the environment: write {name} = "${{SOME_VARIABLE}}"')
    return from_environment(value).strip()


def _resolve_paths(raw: dict[str, Any], folder: Path) -> None:
    """Files that a config names are relative to it."""
    sections: list[Any] = [raw.get("identity"), raw.get("cluster")]
    if isinstance(raw.get("clusters"), dict):
        sections += raw["clusters"].values()
    for section in sections:
        for name in ("never_file", "duplicates", "ca_certs", "client_cert", "client_key"):
            file = section.get(name) if isinstance(section, dict) else None
            if isinstance(file, str) and not file.startswith("${"):
                section[name] = str(folder.absolute() / Path(file).expanduser())


_SECTIONS: dict[str, type] = {
    "cluster": ClusterConfig,
    "clusters": ClusterConfig,
    "engines": EngineConfig,
    "identity": IdentityConfig,
    "rerank": RerankConfig,
    "collect": ApiConfig,
}
