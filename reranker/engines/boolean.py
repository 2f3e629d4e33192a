"""Boolean queries: words, "phrases", brackets, and NOT, AND and OR in that order of binding. A space means AND."""

import re
from typing import Any

from reranker.errors import InputError

_TOKEN = re.compile(r'"[^"]*"?|[()]|[^\s()"]+')
_DEEPEST = 20
Clause = dict[str, Any]


def parse_boolean(text: str, field: str) -> Clause:
    tokens = [token for token in reversed(_TOKEN.findall(text)) if re.search(r'[\w()"]', token)]

    def refuse(why: str) -> InputError:
        return InputError(f"cannot read the boolean query {text[:80]!r}: {why}")

    def take(token: str) -> bool:
        return tokens[-1:] == [token] and bool(tokens.pop())

    def any_of(depth: int) -> Clause:
        clauses = [all_of(depth)]
        while take("OR"):
            clauses.append(all_of(depth))
        return clauses[0] if len(clauses) == 1 else {"bool": {"should": clauses}}

    def all_of(depth: int) -> Clause:
        clauses = [operand(depth)]
        while take("AND") or (tokens and tokens[-1] not in ("OR", ")")):
            clauses.append(operand(depth))
        return clauses[0] if len(clauses) == 1 else {"bool": {"must": clauses}}

    def operand(depth: int) -> Clause:
        is_negated = False
        while take("NOT"):
            is_negated = not is_negated
        if not tokens or tokens[-1] in ("AND", "OR", ")"):
            raise refuse(f"put a word before {tokens[-1] if tokens else 'the end'}")
        if take("("):
            if depth >= _DEEPEST:
                raise refuse(f"nest brackets at most {_DEEPEST} deep")
            clause = any_of(depth + 1)
            if not take(")"):
                raise refuse("close the bracket")
        elif (token := tokens.pop()).count('"') == 1:
            raise refuse("close the quote")
        else:
            clause = {"match_phrase": {field: token.strip('"')}}
        return {"bool": {"must_not": clause}} if is_negated else clause

    query = any_of(0)
    if tokens:
        raise refuse("a closing bracket has no opening one")
    return query
