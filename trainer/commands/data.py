"""Print a dataset's examples as they were understood, one JSON line each, with no model."""

import io
import json
import logging
import sys

from ..data.arguments import DataArguments
from ..data.loading import load_data
from ..data.splits import SPLITS
from ..system.flags import FlagParser, fill

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    parser = FlagParser("data", __doc__)
    parser.add_argument("dataset", help="A benchmark's name, word_problems, a file, a folder, or a Hub id.")
    parser.add_argument(
        "--split",
        choices=SPLITS,
        help="A split as training sees it. By default: all of a file, or else the test split.",
    )
    parser.add_dataclass(
        DataArguments, skip=("dataset", "base_instruction", "assistant_instruction", "chat_template_kwargs")
    )
    namespace = parser.parse(argv)

    data = load_data(fill(DataArguments, namespace), whole_as_test=namespace.split is None)
    split = namespace.split or "test"
    examples = data.split(split)
    task = data.task if split == "test" else data.train_task
    if namespace.split is None and data.testing.is_whole:
        logger.info("%s: all rows (%d).", task.title, len(examples))
    else:
        hint = "" if namespace.split else " --split chooses another."
        logger.info("%s: the %s split (%d rows, kind %s).%s", task.title, split, len(examples), task.kind, hint)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON Lines is UTF-8 in every locale
    for example in examples:
        print(json.dumps(example.to_dict(), ensure_ascii=False))
