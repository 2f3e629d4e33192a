"""Makes one engine of a target: what kind it is, how its key is read, and what is wrong with it."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from reranker.cluster.discovery import Target, expand
from reranker.cluster.mappings import FROM_FIELD_CAPS, KeyField, field_types, key_field, stamp_of, too_new
from reranker.config import Config, EngineConfig, VectorConfig
from reranker.dsl.fields import field_names
from reranker.engines.engine import Engine
from reranker.engines.live import LiveEngine, ModelEngine, TemplateEngine, VectorEngine
from reranker.engines.recorded import RecordedEngine
from reranker.engines.request import WINDOW
from reranker.engines.retrieval_models import MODELS, VECTOR_FIELD, Model
from reranker.errors import ClusterError, InputError, MissingFieldError, RerankerError, some
from reranker.patterns import matches

# For one cluster: its targets by name, or why they are not known.
Discovered = Mapping[str, Target] | ClusterError
_VECTOR_TYPES = ("knn_vector", "dense_vector")
_RECORDED_FIELDS = {"query", "query.raw", "query_id", "title", "snippet"}
_GRANT_MAPPINGS = "grant indices:admin/mappings/get on it"


def inspect(config: Config, name: str | None, target: str, discovered: Discovered, forwards: bool = False) -> Engine:
    """The engine for a target.

    Args:
        name: None to take the name that an index of ours stores, or else the target.
        forwards: whether callers search its cluster with their own credentials.
    """
    if isinstance(discovered, ClusterError):
        name = name or target
        return LiveEngine(name, target, config.engines.get(name, EngineConfig()), problem=discovered)
    return _Inspection(config, name, target, discovered).engine(forwards)


class _Inspection:
    def __init__(self, config: Config, name: str | None, target: str, found: Mapping[str, Target]) -> None:
        patterns = target.split(",")
        self._target = target
        self._refusal = next((found[own].refusal for own in patterns if own in found and found[own].refusal), None)
        self._parts = [found[own] for own in expand(patterns, found) if not found[own].refusal]
        self._mappings = {index: mapping for part in self._parts for index, mapping in part.mappings.items()}
        self._stamps = {index: stamp_of(mapping) for index, mapping in self._mappings.items() if stamp_of(mapping)}
        is_ours = len(self._mappings) == len(self._stamps) == 1
        self._about: dict[str, Any] = next(iter(self._stamps.values())) if is_ours else {}
        self._is_recorded = self._about.get("kind") == "recorded"
        self._name = name or str(self._about.get("engine", target))
        self._settings = self._with_dense_model(config.engines.get(self._name, EngineConfig()))
        self._types = field_types(list(self._mappings.values()))
        self._key = self._key_name(config)

    def engine(self, forwards: bool) -> Engine:
        parts, settings = self._parts, [own for part in self._parts for own in part.settings.values()]
        key = self._key_field()
        # A user who may not even read the settings is taken to have a role that can hide things.
        may_be_limited = forwards or not settings
        # A role that hides or masks `url` leaves the doc values of `url.raw` open.
        if key and (forwards or (may_be_limited and key.values != key.path)):
            key = key._replace(values=None, is_in_source=True)
        is_single = len(parts) == 1 and "*" not in self._target
        common: dict[str, Any] = {
            "name": self._name,
            "target": self._target,
            "settings": self._settings,
            "key": key or KeyField(self._key),
            "indices": frozenset(self._mappings),
            "field_types": self._types,
            "window": min((int(own.get("index.max_result_window", WINDOW)) for own in settings), default=WINDOW),
            "is_alias": is_single and parts[0].is_alias,
            "is_index": is_single and self._target in self._mappings,
            "has_filtered_alias": any(part.is_filtered for part in parts),
            "alias_filter": parts[0].filter if is_single else None,
            "has_pipeline": any(own.get("index.search.default_pipeline", "_none") != "_none" for own in settings),
            "problem": next(self._mistakes(key), None) or self._state(),
            "warning": self._warning(),
        }
        if self._is_recorded:
            return RecordedEngine(**common)
        common["may_be_limited"] = may_be_limited
        if self._settings.template:
            return TemplateEngine(**common)
        if self._settings.vector:
            return VectorEngine(**common)
        if self._about.get("model"):
            return ModelEngine(**common, model=self._about["model"])
        return LiveEngine(**common)

    def _with_dense_model(self, settings: EngineConfig) -> EngineConfig:
        """An index that `load --model dense` made says which model embeds its queries."""
        model = self._model()
        if settings.vector or not (model and model.embedder):
            return settings
        return msgspec.structs.replace(settings, vector=VectorConfig(VECTOR_FIELD, model.embedder))

    def _model(self) -> Model | None:
        """None also for one that a newer release has stored."""
        try:
            return MODELS.parse(self._about["model"])() if self._about.get("model") else None
        except InputError:
            return None

    def _key_name(self, config: Config) -> str:
        """An index of ours keeps its stored key unless it has the column that was asked for."""
        own = self._settings.key
        if own is not None:
            return own if isinstance(own, str) else "_id"
        if config.key and config.key.split(".")[0] in self._about.get("columns", ()):
            return config.key
        key = str(self._about.get("key") or config.key or "url")
        return self._settings.rename.get(key, key)

    def _key_field(self) -> KeyField | None:
        if self._is_recorded or self._key == "_id":
            return KeyField(self._key)
        return key_field(list(self._mappings.values()), self._key)

    def _mistakes(self, key: KeyField | None) -> Iterator[InputError]:
        """What the user must change. The first is reported."""
        for index, stamp in self._stamps.items():
            if why := too_new(index, stamp):
                yield InputError(why)
        if self._about.get("model") and not self._model():
            yield InputError(
                f"{self._target} has the model {self._about['model']}, which is not known: upgrade reranker"
            )
        if self._is_recorded:
            yield from self._recorded_mistakes()
        elif any(stamp.get("kind") == "recorded" for stamp in self._stamps.values()):
            yield InputError(f"{self._target} joins a recorded index with others: make each an engine of its own")
        else:
            yield from self._live_mistakes(key)

    def _recorded_mistakes(self) -> Iterator[InputError]:
        settings, columns = self._settings, self._about.get("columns", ())
        for name in ("filter", "template", "fields", "collapse", "rename", "vector"):
            if getattr(settings, name) or (name == "filter" and any(part.is_filtered for part in self._parts)):
                yield InputError(f"{self._target} is recorded, so it takes no {name}: remove that")
        if self._key not in ("url", "_id") and self._key.split(".")[0] not in columns:
            yield InputError(f"{self._target} has no column {self._key!r}: choose the key from {some(columns)}")

    def _live_mistakes(self, key: KeyField | None) -> Iterator[InputError]:
        settings, target = self._settings, self._target
        may_be_ours = any(FROM_FIELD_CAPS in mapping for mapping in self._mappings.values())
        if may_be_ours and self._types.keys() == _RECORDED_FIELDS:
            yield MissingFieldError(f"{target} is recorded, and its mapping cannot be read: {_GRANT_MAPPINGS}")
        if key is None:
            fix = f"set `key` to one of {some(['_id', *self._stored_fields()])}"
            fix += f" (for this engine alone: under [engines.{self._name}] in the config)"
            if may_be_ours:
                fix += f". If reranker made this index, {_GRANT_MAPPINGS}"
            yield MissingFieldError(f"{target} has no key field {self._key!r}: {fix}")
        if settings.fields and self._absent(settings.fields) == settings.fields:
            yield self._no_field(settings.fields[0], "fields")
        for own in self._absent(list(settings.rename.values())):
            yield self._no_field(own, "rename")
        if len(set(settings.rename.values())) < len(settings.rename):
            yield InputError(f"the engine {self._name} renames two fields to the same one: remove one")
        yield from self._vector_mistakes()

    def _vector_mistakes(self) -> Iterator[InputError]:
        settings, target = self._settings, self._target
        if settings.vector and settings.template:
            yield InputError(f"the engine {self._name} has both a vector and a template: keep one")
        if settings.vector and self._types and self._types.get(settings.vector.field) not in _VECTOR_TYPES:
            vectors = some(name for name, kind in self._types.items() if kind in _VECTOR_TYPES) or "none"
            yield MissingFieldError(f"{target} has no vector field {settings.vector.field!r}: it has {vectors}")

    def _state(self) -> RerankerError | None:
        """What is wrong on the cluster's side."""
        if self._refusal and not self._parts:
            return ClusterError(self._refusal, 403, "security_exception")
        if not self._parts:
            message = f"no such index [{self._target}]: check the name and the cluster"
            return ClusterError(message, 404, "index_not_found_exception")
        if all(part.is_closed for part in self._parts):
            return ClusterError(f"the index {self._target} is closed: open it", 400, "index_closed_exception")
        if self._about.get("complete") is False:
            return ClusterError(f"{self._target} is not fully loaded: run the same `reranker load` again", 503)
        return None

    def _warning(self) -> str | None:
        """No error, as a filter may name a field that no document has yet."""
        in_filter = [name for name in field_names(self._settings.filter) if not name.startswith("_")]
        for setting, names in (("fields", self._settings.fields), ("filter", in_filter)):
            for name in self._absent(names):
                return str(self._no_field(name, setting))
        return None

    def _absent(self, fields: list[str]) -> list[str]:
        """Those that match no field. An index that has no fields yet may still get them."""

        def is_present(name: str) -> bool:
            pattern = name.partition("^")[0]
            return any(matches(pattern, own) or _is_inside(own, pattern) or _is_inside(pattern, own) for own in types)

        types = self._types
        return [name for name in fields if types and not is_present(name)]

    def _no_field(self, name: str, setting: str) -> MissingFieldError:
        fields = some(self._stored_fields())
        cause = f"{self._target} has no field {name.partition('^')[0]!r}"
        return MissingFieldError(f"{cause}: in the engine's [{setting}], choose from {fields}")

    def _stored_fields(self) -> list[str]:
        return sorted(name for name in self._types if name.rpartition(".")[0] not in self._types)


def _is_inside(field: str, parent: str) -> bool:
    return field.startswith(f"{parent}.")
