"""The `cyclecot` command: finds a subcommand, and turns bad input into one short message."""

import gc
import io
import os
import sys
from importlib import import_module
from types import ModuleType

from .. import __version__
from ..model.errors import CycleCoTError
from .system.logs import log_to_stderr
from .system.storage import explain_full_disk

HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"
# Each is run by `main(argv)` of its module in commands/.
COMMANDS = {
    "train": "train a model, score it, write its card, and push it if asked",
    "ask": "stream a model's answer to one question",
    "eval": "score a model on a dataset",
    "predict": "answer a file's rows, which need no gold answer",
    "serve": "serve many checkpoints from one base, with the OpenAI API",
    "score": "score a predictions file again, with no model",
    "compare": "compare two result folders, question by question",
    "data": "print a dataset's examples as they were understood",
    "study": "run a grid of methods, datasets and seeds, and write its tables and plots",
    "bench": "time training and generation beside their baselines",
    "inspect": "write an HTML page on a model's thoughts about one question",
    "export": "write a model and its frozen models as one folder",
    "push": "upload a trained model's folder to the Hub",
    "release": "train and publish one model for each benchmark",
}


def _ask_for_huge_pages() -> None:
    """Page faults take several % of a CPU's training. torch reads this as it loads, and warns where there are none."""
    if "torch" not in sys.modules and os.path.isdir(HUGE_PAGES):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def _imported(module: str) -> ModuleType:
    """The libraries' objects last as long as the process, and searching them for garbage would take seconds."""
    if "torch" in sys.modules or not gc.isenabled():  # called by a program, whose own objects must stay collectable
        return import_module(module, __package__)
    gc.disable()
    try:
        return import_module(module, __package__)
    finally:
        gc.freeze()
        gc.enable()


def main(argv: list[str] | None = None) -> int:
    """Run one command and return its exit status: 0, 2 for bad input, or 130 after Ctrl-C."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "--version"):
        lines = "\n".join(f"  {command:<9}{text}" for command, text in COMMANDS.items())
        print(__version__ if name == "--version" else f"usage: cyclecot COMMAND [--help]\n\n{lines}")
        return 0
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a file or a pipe a code page, which lacks most signs
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    log_to_stderr()
    _ask_for_huge_pages()
    try:
        if name not in COMMANDS:
            raise CycleCoTError(f"There is no command {name!r}. Choose from: {', '.join(COMMANDS)}.")
        _imported(f".commands.{name}").main(rest)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has left, as `head` does
        pass
    except Exception as error:
        if not (full := explain_full_disk(error)) and not isinstance(error, CycleCoTError | OSError):
            raise
        print(f"error: {full or error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(f"\nInterrupted. {interrupt}".rstrip(), file=sys.stderr)
        return 130
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python would try again as it exits, and report that too
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
