"""Boolean queries: words, "phrases", brackets, and NOT, AND and OR in that order of binding. A space means AND."""

import re

from reranker.dsl.grammar import Json
from reranker.errors import InputError

_TOKEN = re.compile(r'"[^"]*"?|[()]|[^\s()"]+')
_DEEPEST = 20


def parse_boolean(text: str, field: str) -> Json:
    parser = _Parser(text, field)
    query = parser.any_of(0)
    if parser.tokens:
        raise parser.refusal("a closing bracket has no opening one")
    return query


class _Parser:
    def __init__(self, text: str, field: str) -> None:
        self._text, self._field = text, field
        self.tokens = [token for token in reversed(_TOKEN.findall(text)) if re.search(r'[\w()"]', token)]

    def refusal(self, why: str) -> InputError:
        return InputError(f"cannot read the boolean query {self._text[:80]!r}: {why}")

    def any_of(self, depth: int) -> Json:
        clauses = [self._all_of(depth)]
        while self._take("OR"):
            clauses.append(self._all_of(depth))
        return clauses[0] if len(clauses) == 1 else {"bool": {"should": clauses}}

    def _all_of(self, depth: int) -> Json:
        clauses = [self._negatable(depth)]
        while self._take("AND") or (self.tokens and self.tokens[-1] not in ("OR", ")")):
            clauses.append(self._negatable(depth))
        return clauses[0] if len(clauses) == 1 else {"bool": {"must": clauses}}

    def _negatable(self, depth: int) -> Json:
        is_negated = False
        while self._take("NOT"):
            is_negated = not is_negated
        clause = self._operand(depth)
        return {"bool": {"must_not": clause}} if is_negated else clause

    def _operand(self, depth: int) -> Json:
        token = self.tokens.pop() if self.tokens else "the end"
        if token in ("AND", "OR", ")", "the end"):
            raise self.refusal(f"put a word before {token}")
        if token.count('"') == 1:
            raise self.refusal("close the quote")
        if token != "(":
            return {"match_phrase": {self._field: token.strip('"')}}
        if depth >= _DEEPEST:
            raise self.refusal(f"nest brackets at most {_DEEPEST} deep")
        clause = self.any_of(depth + 1)
        if not self._take(")"):
            raise self.refusal("close the bracket")
        return clause

    def _take(self, token: str) -> bool:
        return self.tokens[-1:] == [token] and bool(self.tokens.pop())
