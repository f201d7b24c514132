"""Command-line flags from dataclasses. A recipe's values are checked as the flags' are."""

import argparse
import dataclasses
import difflib
import re
import textwrap
import types
import typing
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NoReturn, TypeVar

from ...model.errors import CycleCoTError
from .private import actions_of

T = TypeVar("T")

HELP_LINES = 80
# Where the help of all flags is longer than that, `--help` describes these and a command's own, and names the others.
COMMON = (
    *("dataset", "data_dir", "eval_dataset", "question_column", "answer_column", "context_column", "test_size"),
    *("json_schema", "constrain", "system_prompt", "max_new_tokens", "batch_size", "num_thoughts", "dtype"),
)


def flag(default: Any, help: str, **options: Any) -> Any:
    """A dataclass field that is also a flag. `options` go to argparse."""
    return dataclasses.field(default=default, metadata={"help": help, **options})


def suggestion(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = [name for name in known if word.startswith(f"{name}_")] or difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else "See --help."


def _with_numbers(value: Any) -> Any:
    """YAML reads 1e-5 as text, and inside a mapping no flag's type would correct that."""
    if isinstance(value, dict):
        return {name: _with_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return float(value) if isinstance(value, str) and re.fullmatch(r"[-+]?\d+\.?\d*[eE][-+]?\d+", value) else value


def _truth(word: str) -> bool:
    if word.lower() not in ("true", "yes", "1", "false", "no", "0"):
        raise argparse.ArgumentTypeError(f"give true or false, not {word!r:.40}")
    return word.lower() in ("true", "yes", "1")


class _HelpAll(argparse.Action):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        parser.shows_all = True
        parser.print_help()
        parser.exit()


class FlagParser(argparse.ArgumentParser):
    """Every command's parser. Its errors are short, and a dataclass's flag that is not given is left out."""

    def __init__(self, command: str, description: str | None, parents: Sequence[argparse.ArgumentParser] = ()) -> None:
        super().__init__(prog=f"cyclecot {command}", description=description, parents=parents, allow_abbrev=False)
        taken = [action for parent in parents for action in actions_of(parent)]
        self.actions = {action.dest: action for action in reversed(taken)}  # of those, --x and not --no_x
        self.defaults = {name: action.default for name, action in self.actions.items()}
        self.mappings: set[str] = set()  # settings that may be a dict
        self.custom: set[str] = set()  # settings that have no flag, and are taken as they are
        self.rare: list[argparse.Action] = []
        self.shows_all = False
        for action in taken:
            action.default = argparse.SUPPRESS
        self.add_argument("--help-all", action=_HelpAll, nargs=0, default=argparse.SUPPRESS, help="show every flag")

    def format_help(self) -> str:
        if len((whole := super().format_help()).splitlines()) <= HELP_LINES or self.shows_all:
            return whole
        for action in self.rare:
            action.help = argparse.SUPPRESS
        needed = (action for action in actions_of(self) if action.required)
        words = (" ".join([*action.option_strings, str(action.metavar or action.dest).upper()]) for action in needed)
        self.usage = f"%(prog)s {' '.join(words)} [FLAGS]"
        others = f"--help-all also describes {', '.join(action.option_strings[0] for action in self.rare)}."
        return f"{super().format_help()}\n{textwrap.fill(others, 78, break_on_hyphens=False)}\n"

    def add_dataclass(self, cls: Any, skip: Iterable[str] = ()) -> None:
        """Add a flag for each field: a str, int, float, bool, `Literal` or list, each of which may be optional."""
        hints = typing.get_type_hints(cls)
        for field in dataclasses.fields(cls):
            if field.name in skip:
                continue
            kind = hints[field.name]
            if typing.get_origin(kind) in (typing.Union, types.UnionType):
                kind = typing.get_args(kind)[0]
            options: dict[str, Any] = {"type": kind}
            if kind is bool and field.default is True:  # as train takes it: --constrain false
                options = {"type": _truth, "nargs": "?", "const": True, "metavar": "{true,false}"}
            elif kind is bool:
                options = {"action": argparse.BooleanOptionalAction}
            elif typing.get_origin(kind) is Literal:
                options = {"choices": typing.get_args(kind)}
            elif typing.get_origin(kind) is list:
                options = {"nargs": "+", "type": typing.get_args(kind)[0]}
            options |= {"default": argparse.SUPPRESS, "help": field.metadata.get("help")}
            action = self.add_argument(f"--{field.name}", **options)
            if field.name not in COMMON:
                self.rare.append(action)

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        namespace, unknown = self.parse_known_args(argv)
        if unknown:
            word = next((word for word in unknown if word.startswith("--")), unknown[0]).split("=")[0]
            hint = suggestion(word, (name for action in actions_of(self) for name in action.option_strings[:1]))
            raise CycleCoTError(f"Unknown {'flag' if word.startswith('-') else 'argument'} {word}. {hint}")
        return namespace

    def takes_list(self, name: str) -> bool:
        return name in ("report_to", "optim_target_modules") or getattr(self.actions.get(name), "nargs", 0) == "+"

    def checked(self, settings: dict[str, Any], where: str) -> dict[str, Any]:
        """The settings as their flags would have read them. None stands for one that is not given."""
        read = {}
        for name, value in settings.items():
            if name in self.custom:
                read[name] = _with_numbers(value)
                continue
            if name not in self.actions:
                hint = suggestion(str(name), self.actions)
                raise CycleCoTError(f"{where[0].upper()}{where[1:]} has an unknown setting {name}. {hint}")
            try:
                read[name] = None if value is None else self._convert(self.actions[name], value)
            except (ValueError, TypeError, argparse.ArgumentTypeError):
                choices = self.actions[name].choices
                hint = f"Choose from: {', '.join(map(str, choices))}." if choices else "See --help."
                shown = "that" if name.endswith("_token") or isinstance(value, list | dict) else f"{value!r:.80}"
                raise CycleCoTError(f"In {where}, {name} cannot be {shown}. {hint}") from None
        return read

    def _convert(self, action: Any, value: Any) -> Any:
        def one(item: Any) -> Any:
            if isinstance(item, list | dict):
                raise TypeError
            if item is False and "no" in (action.choices or ()):  # YAML reads a bare no as false
                return "no"
            if (item := action.type(str(item))) not in (action.choices or [item]):
                raise ValueError
            return item

        if isinstance(value, dict) and action.dest in self.mappings:
            return _with_numbers(value)
        if isinstance(value, list) and self.takes_list(action.dest):
            return list(map(one, value))
        return [one(value)] if action.nargs == "+" else one(value)

    def error(self, message: str) -> NoReturn:
        raise CycleCoTError(f"{message}. See `{self.prog} --help`.")


def fill(cls: type[T], namespace: argparse.Namespace) -> T:
    """Build the dataclass from the flags that were given; the other fields keep their defaults."""
    names = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    return cls(**{name: value for name, value in vars(namespace).items() if name in names})
