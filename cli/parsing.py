"""Two changes to Typer: how `--help` shows a switch, and what a repeated flag does."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


class _PlainSwitches:
    """A mixin that shows no value beside a boolean flag, where Typer would show `<bool>`."""

    def get_params(self, ctx: Any) -> list[Any]:
        params: list[Any] = super().get_params(ctx)  # type: ignore[misc]
        for switch in (x for x in params if isinstance(x, TyperOption) and x.is_flag):
            switch.metavar = ""
        return params


class CommandGroup(_PlainSwitches, TyperGroup):
    """The top-level `gramshard` command."""


class StrictCommand(_PlainSwitches, TyperCommand):
    """A command that refuses a flag given twice with different values. Typer keeps the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single = [x for x in self.params if isinstance(x, TyperOption) and not x.multiple]
        collecting = copy(self)
        collecting.params = [_repeatable(x) if x in single else x for x in self.params]
        given, _, _ = collecting.make_parser(ctx).parse_args(list(args))
        for option in single:
            values = given.get(option.name or "")
            if isinstance(values, list) and len(set(values)) > 1:
                names = "/".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} takes one value, and was given {len(set(values))}. Keep one.")
        return super().parse_args(ctx, args)


def _repeatable(option: Any) -> Any:
    repeatable = copy(option)
    repeatable.multiple = True
    return repeatable
