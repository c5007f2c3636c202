"""Refusing an option that is given two values, of which the last would silently win."""

from typing import Any

from typer.core import TyperCommand


class OneValueCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The parser keeps only an option's last value, so it reads ever more of the line.
        parser = self.make_parser(self.context_class(self, resilient_parsing=True))
        lines = [parser.parse_args(args[: end + 1])[0] for end in range(len(args))]
        for option in self.params:
            if option.param_type_name != "option" or getattr(option, "multiple", False):
                continue
            values = list(dict.fromkeys(each[option.name] for each in lines if option.name in each))
            if len(values) > 1:
                name = "/".join([*option.opts, *option.secondary_opts])
                raise ValueError(f"{name} takes one value, got {' and '.join(map(repr, values))}")
        return super().parse_args(ctx, args)
