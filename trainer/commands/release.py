"""Train one model for each benchmark, each with its card, and publish them with --push_to_hub.

Every other flag goes to `cyclecot train`. Started again, it skips what is finished and resumes the rest.
"""

import argparse
import gc
import json
import logging
from pathlib import Path

from ...model.errors import CycleCoTError
from ..data import BENCHMARKS
from ..publishing.hub import Repository
from ..system.flags import FlagParser
from ..system.shell import command_line
from ..system.storage import write_json
from .push import add_hub_flags

logger = logging.getLogger(__name__)

FINISHED_FILE = "release.json"  # written last in a benchmark's folder, with the flags of that run
USUAL = ["gsm8k", "asdiv_aug", "aqua", "strategyqa", "commonsenseqa", "date_understanding", "svamp"]
REFUSED = {
    "--dataset": "Choose the benchmarks with --benchmarks.",
    "--eval_dataset": "Each model is scored on its own benchmark.",
    "--hub_model_id": "Choose the account with --hub_namespace.",
    "--resume_from_checkpoint": "It resumes by itself.",
}


def main(argv: list[str]) -> None:
    args, flags = _parse(argv)
    folders = {name: args.output_dir / name for name in args.benchmarks}
    prefix = f"{args.hub_namespace}/" if args.hub_namespace else ""
    hub = args.hub_token, args.hub_private_repo, args.hub_revision
    repos = {name: Repository(f"{prefix}cyclecot-{name.replace('_', '-')}", *hub) for name in folders}
    finished = {name: folder for name, folder in folders.items() if _is_finished(folder, flags)}
    for name in folders if args.push_to_hub else ():
        repos[name].check("--start_from" in _by_flag(flags), args.overwrite, finished.get(name))

    outcomes, failed = {}, []
    for number, (name, folder) in enumerate(folders.items(), 1):
        logger.info("Benchmark %d of %d: %s", number, len(folders), name)
        try:
            if name not in finished:
                _train(name, folder, repos[name].id, flags, args.hub_token)
            outcomes[name] = f"in {folder}"
            if args.push_to_hub and not args.overwrite and repos[name].holds(folder):
                outcomes[name] += f", already at {repos[name].id}"
            elif args.push_to_hub:
                outcomes[name] += f", pushed to {repos[name].upload(folder)}"
        except Exception as error:  # also a lack of memory: the next benchmark's rows may be shorter
            cause = str(error) if isinstance(error, CycleCoTError | OSError) else f"{type(error).__name__}: {error}"
            logger.error("%s failed. %s", name, cause)
            outcomes[name] = f"failed. {' '.join(cause.split())}"
            failed.append(name)
        gc.collect()  # frees this run's backbones before the next run loads its own

    for name, outcome in outcomes.items():
        print(f"{name}: {outcome}")
    if failed:
        raise CycleCoTError(
            f"{len(failed)} of {len(folders)} benchmarks failed. "
            f"Remove the cause, and run the command again with --benchmarks {' '.join(failed)}."
        )


def _parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """This command's own flags, and those that go to `train`."""
    parser = FlagParser("release", __doc__)
    add = parser.add_argument
    add("--output_dir", required=True, type=Path, help="Gets one folder for each benchmark.")
    add("--benchmarks", nargs="+", choices=BENCHMARKS, default=USUAL, help="Default: the paper's and svamp.")
    add("--push_to_hub", action="store_true", help="Upload each model as NAMESPACE/cyclecot-BENCHMARK.")
    add("--hub_namespace", metavar="NAMESPACE", help="A user or an organisation. Default: your account.")
    add("--hub_token", help="Default: HF_TOKEN, or the token of `hf auth login`.")
    add_hub_flags(parser)
    args, flags = parser.parse_known_args([_with_underscores(word) for word in argv])
    for flag in (word.partition("=")[0] for word in flags):
        if flag in REFUSED:
            raise CycleCoTError(f"`cyclecot release` takes no {flag}. {REFUSED[flag]}")
    return args, flags


def _with_underscores(word: str) -> str:
    """`train` also takes --hub-private-repo, which must not slip past this command to it."""
    flag, equals, value = word.partition("=")
    return f"--{flag[2:].replace('-', '_')}{equals}{value}" if flag.startswith("--") and flag != "--help-all" else word


def _is_finished(folder: Path, flags: list[str]) -> bool:
    if not (folder / FINISHED_FILE).exists():
        return False
    try:
        before = json.loads((folder / FINISHED_FILE).read_bytes())["flags"]
    except (ValueError, KeyError, TypeError):
        raise CycleCoTError(f"{folder / FINISHED_FILE} is damaged. Delete it, and that run is resumed.") from None
    if _by_flag(before) != _by_flag(flags):
        raise CycleCoTError(
            f"{folder} was trained with other flags ({command_line(*before) or 'none'}). "
            "Give those, leave it out with --benchmarks, or choose another --output_dir."
        )
    return True


def _by_flag(words: list[str]) -> dict[str, list[str]]:
    """Each flag's values, so that the order of the flags and `=` make no difference."""
    values: list[str] = []
    flags = {"": values}
    for word in words:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            values = flags[flag] = [value] if equals else []
        else:
            values.append(word)
    return flags


def _train(name: str, folder: Path, repo_id: str, flags: list[str], token: str | None) -> None:
    from .train import main as train  # the trainers are slow to import

    # The upload is left to this command, whatever a recipe says, and so is the meaning of --overwrite.
    own = ["--dataset", name, "--output_dir", str(folder), "--hub_model_id", repo_id, "--push_to_hub", "false"]
    own += ["--resume_from_checkpoint", "last"] if folder.is_dir() and any(folder.iterdir()) else []
    train([*flags, *own, *(["--hub_token", token] if token else [])])
    write_json(folder / FINISHED_FILE, {"flags": flags})
