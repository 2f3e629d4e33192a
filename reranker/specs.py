"""Names that parse, such as `rrf(k=20)`, and the registries that give them meaning."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from reranker.errors import InputError, unknown

T = TypeVar("T")
_SPEC = re.compile(r"([\w-]+)\s*(?:\((.*)\))?", re.DOTALL)


@dataclass(frozen=True)
class Spec(Generic[T]):
    """A registered function with the parameters that were chosen for it."""

    name: str
    function: Callable[..., T]
    params: dict[str, Any]

    def __call__(self, *args: Any) -> T:
        return self.function(*args, **self.params)

    def __str__(self) -> str:
        params = ",".join(f"{name}={str(value).removesuffix('.0')}" for name, value in self.params.items())
        return f"{self.name}({params})" if params else self.name


class Registry(Generic[T]):
    """Functions by name. Their keyword-only parameters, checked against the annotations, are the options."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.functions: dict[str, Callable[..., T]] = {}
        self.options: dict[str, dict[str, inspect.Parameter]] = {}

    def add(self, function: Callable[..., T]) -> Callable[..., T]:
        parameters = inspect.signature(function).parameters.values()
        self.functions[function.__name__] = function
        self.options[function.__name__] = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        return function

    def parse(self, text: str) -> Spec[T]:
        match = _SPEC.fullmatch(str(text).strip())
        if not match:
            raise InputError(f"cannot read the {self.kind} {text!r}: write it as name or name(option=value)")
        name = match[1].lower()
        if name not in self.functions:
            raise unknown(self.kind, match[1], self.functions)
        params = {}
        for pair in filter(str.strip, (match[2] or "").split(",")):
            option, _, value = (part.strip(" '\"") for part in pair.partition("="))
            if option not in self.options[name] or option in params:
                raise InputError(f"cannot read {pair.strip()!r} in the {self.kind}: write {self.defaults(name)}")
            try:
                value = re.sub(r"^\.(?=\d)", "0.", value)
                params[option] = msgspec.convert(value, self.options[name][option].annotation, strict=False)
            except msgspec.ValidationError as error:
                raise InputError(f"bad {option} in {text!r} ({error}): write {self.defaults(name)}") from None
        return Spec(name, self.functions[name], params)

    def defaults(self, name: str) -> Spec[T]:
        return Spec(name, self.functions[name], {p.name: p.default for p in self.options[name].values()})

    def describe(self) -> dict[str, str]:
        """Each entry, written with its defaults, and the first paragraph of its docstring."""
        return {
            str(self.defaults(name)): " ".join((function.__doc__ or "").split("\n\n")[0].split())
            for name, function in self.functions.items()
        }
