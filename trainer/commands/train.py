"""Train a model, score it, write its card, and push it if asked."""

import argparse
from dataclasses import fields

from transformers import TrainingArguments

from ...model.errors import CycleCoTError
from ..runs.recipes import flags_from, run_parser, shipped_recipes, with_recipe
from ..runs.run import describe_run, run
from ..runs.settings import GROUPS, Flags
from ..system.flags import FlagParser
from ..training.arguments import REFUSED
from .report import report


def main(argv: list[str]) -> None:
    flags = parse(argv)
    if flags.run.dry_run:
        print(describe_run(flags))
    elif (result := run(flags, lambda scored: print(report(scored, flags), flush=True))) and result.url:
        print(f"Pushed to {result.url}")


def parse(argv: list[str]) -> Flags:
    parser = run_parser()
    parser.add_argument("--config", action="append", nargs="?", default=[])
    vars(parser)["format_help"] = lambda: _help(parser)
    given = vars(parser.parse(argv))
    if None in (recipes := given.pop("config")):
        raise CycleCoTError(f"--config needs a YAML file, or one of: {', '.join(shipped_recipes())}.")
    if len(recipes) > 1:
        raise CycleCoTError("--config is given twice. Give one recipe, and flags on top of it.")
    return flags_from(with_recipe(recipes[0] if recipes else None, given))


def _help(parser: FlagParser) -> str:
    """Our flags by topic and then transformers' own, each in one spelling."""
    about = (
        f"{__doc__} --config takes a YAML file of these flags, or one of: {', '.join(shipped_recipes())}. "
        "A flag beats the recipe. With neither --config nor --dataset, the recipe is quickstart."
    )
    page = argparse.ArgumentParser(parser.prog, "%(prog)s [--config RECIPE] [FLAGS]", about, add_help=False)
    ours = {*GROUPS["training"].__annotations__, "push_to_hub", "hub_model_id"}
    inherited = [item.name for item in fields(TrainingArguments) if item.init and item.name not in ours]
    topics = {
        title: [item.name for item in fields(kind) if item.name not in inherited] for title, kind in GROUPS.items()
    }
    for title, names in (topics | {"from transformers' TrainingArguments": inherited}).items():
        group = page.add_argument_group(title)
        for name in (name for name in names if name in parser.actions and name not in REFUSED):
            action, default = parser.actions[name], parser.defaults[name]
            text = action.help or ""
            text += "" if default is None or "default" in text else f" (default: {default})"
            value = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else "VALUE"
            group.add_argument(f"--{name}", metavar="" if action.nargs == "?" else value, help=text)
    return page.format_help()
