"""Train a model, score it, write its card, and push it if asked."""

import argparse
import textwrap
from dataclasses import fields
from functools import partial

from transformers import TrainingArguments

from ...model.errors import CycleCoTError
from ..runs.recipes import flags_from, run_parser, shipped_recipes, with_recipe
from ..runs.run import describe_run, run
from ..runs.settings import GROUPS, Flags
from ..system.flags import FlagParser
from ..training.arguments import REFUSED
from .report import report

EXAMPLES = """\
examples:
  cyclecot train   # a first run, on generated problems
  cyclecot train --dataset tickets.csv --output_dir out
  cyclecot train --dataset chats.jsonl --method lora --dry_run
  cyclecot train --config paper-qwen --dataset gsm8k --output_dir out
"""
OF_HUB = {"push_to_hub": "Upload the finished model.", "hub_model_id": "Its repository: NAMESPACE/NAME, or NAME."}
COMMON = {
    "the data": ("dataset", "question_column", "answer_column", "eval_dataset", "max_train_samples", "json_schema"),
    "the model": ("base_model", "assistant_model", "method", "num_thoughts"),
    "training": ("num_train_epochs", "learning_rate", "per_device_train_batch_size", "start_from", "score_base"),
    "the run": ("output_dir", "dry_run", "resume_from_checkpoint", "overwrite", "push_to_hub", "hub_model_id"),
}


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
    """The common flags, or all of ours by topic and then transformers' own. Each has one spelling."""
    recipes = (
        f"--config takes a YAML file of flags, or one of: {', '.join(shipped_recipes())}. A flag beats the recipe. "
        "With neither --config nor --dataset, the recipe is quickstart. --help-all shows every flag."
    )
    page = argparse.ArgumentParser(
        parser.prog,
        "%(prog)s [--config RECIPE] [FLAGS]",
        f"{__doc__}\n\n{EXAMPLES}",
        textwrap.fill(recipes, 78, break_on_hyphens=False),
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=30),
        add_help=False,
    )
    ours = {*GROUPS["training"].__annotations__, *OF_HUB}
    inherited = [item.name for item in fields(TrainingArguments) if item.init and item.name not in ours]
    topics = {
        title: [item.name for item in fields(kind) if item.name not in inherited] for title, kind in GROUPS.items()
    }
    topics["from transformers' TrainingArguments"] = inherited
    for title, names in (topics if parser.shows_all else COMMON).items():
        group = page.add_argument_group(title)
        for name in (name for name in names if name in parser.actions and name not in REFUSED):
            action, default = parser.actions[name], parser.defaults[name]
            text = OF_HUB.get(name) or action.help or ""
            text += "" if default is None or default is False or "default" in text else f" (default: {default})"
            value = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else "VALUE"
            group.add_argument(f"--{name}", metavar="" if action.nargs == "?" else value, help=text)
    return page.format_help()
