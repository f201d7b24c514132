"""Answer a file's rows, which need no gold answer. The output keeps them, and adds the answers."""

from ..runs.answering import GROUPS
from ..runs.predicting import NOT_FOR_PREDICTIONS, predict
from ..system.flags import FlagParser


def main(argv: list[str]) -> None:
    parser = FlagParser("predict", __doc__)
    parser.add_argument("model", help="A folder or a Hub id.")
    parser.add_argument("--dataset", required=True, help="A file, a folder or a Hub id.")
    parser.add_argument("--output", required=True, metavar="FILE", help="A .csv, .xlsx, .jsonl or .parquet file.")
    parser.add_argument("--overwrite", action="store_true", help="Start again, and replace that file.")
    for arguments in GROUPS:
        parser.add_dataclass(arguments, skip=("dataset", *NOT_FOR_PREDICTIONS))
    flags = parser.parse(argv)
    print(f"Wrote {len(predict(**vars(flags))):,} rows to {flags.output}.")
