"""What it means to give an option twice. By itself, the parser keeps the last value and says nothing."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from reranker.cli.terminal import say

# Not --cluster: its list has the hosts of one cluster, and two clusters must never be taken for that.
_COMMA_SEPARATED = ("indices", "columns", "field")


class Command(TyperCommand):
    """Joins the values of a repeated list, and warns of any other value that is dropped."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        repeated = self._repeated(ctx, list(args))
        rest = super().parse_args(ctx, args)
        for option, values in repeated:
            if option.name in _COMMA_SEPARATED:
                ctx.params[option.name] = ",".join(values)
            else:
                say(f"warning: only the last {option.opts[0]} is used: give it once")
        return rest

    def _repeated(self, ctx: Any, args: list[str]) -> list[tuple[TyperOption, list[str]]]:
        """The options that take one value and were given several, found by a parser that keeps them all."""
        keeper = copy(self)
        keeper.params = list(map(copy, self.params))
        singles = [own for own in keeper.params if isinstance(own, TyperOption) and not (own.multiple or own.is_flag)]
        for option in singles:
            option.multiple = True
        given, _, _ = keeper.make_parser(ctx).parse_args(args)
        return [(own, given[str(own.name)]) for own in singles if len(set(given.get(str(own.name), ()))) > 1]
