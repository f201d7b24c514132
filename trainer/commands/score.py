"""Score a predictions file again, with no model, and print the results as JSON."""

import json
import logging
from pathlib import Path

from ... import __version__
from ..evaluation.metrics import MetricArguments
from ..evaluation.predictions import read_predictions
from ..evaluation.results import FORMAT_VERSION, summary, tally
from ..scoring.scorer import KINDS, SCORER_VERSION
from ..system.flags import FlagParser, fill

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    parser = FlagParser("score", __doc__)
    parser.add_argument("file", type=Path, help="Lines with `answer`, `completion` and any `choices`, or their folder.")
    parser.add_argument("--answer_kind", choices=KINDS, help="How answers are compared. By default it is inferred.")
    parser.add_argument("--encoding", help="The file's, such as cp1250. By default it is detected.")
    parser.add_argument("--trust_remote_code", action="store_true", help="Allow --metric to be a Space on the Hub.")
    parser.add_dataclass(MetricArguments)
    flags = parser.parse(argv)

    metric = fill(MetricArguments, flags).load_metric(flags.trust_remote_code)
    figures = tally(lines := read_predictions(flags.file, flags.answer_kind, flags.encoding))
    figures |= metric.apply(lines) if metric else {}
    versions = {"cyclecot": __version__, "scorer": SCORER_VERSION}
    logger.info("Scored as %s: %s", figures["kind"], summary(figures))
    print(json.dumps({"format_version": FORMAT_VERSION, **figures, "versions": versions}, indent=2))
