"""xSID's studies outside English: each method's figure over the six languages, and its lead over the last method.

    python experiments/languages.py A.json,A_OF_ANOTHER_SEED.json B.json [--fields all|intent|slots]

The files are a study's results. Intervals resample requests, each with its six translations and all seeds.
--fields gives F1 over those fields in place of accuracy, from the predictions in the study's runs/.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

from cyclecot.trainer.evaluation.intervals import shown_difference
from cyclecot.trainer.evaluation.predictions import read_predictions
from cyclecot.trainer.evaluation.results import read_results
from cyclecot.trainer.scoring.json_values import fields_of, gold_json

KEPT = {"all": lambda key: True, "intent": lambda key: key == "intent", "slots": lambda key: key != "intent"}


def fields(text, kept):
    return Counter({field: count for field, count in fields_of(text).items() if KEPT[kept](field[0])})


def counts(path, kept):
    """For each request, the numerator and the denominator of the figure."""
    for name, score in read_results(path)["scores"].items():
        if name.startswith("test_en") or score["thoughts"] != "own":
            continue
        if not kept:
            yield [(int(verdict), 1) for verdict in score["correct"]]
            continue
        lines = read_predictions(path.parents[1] / "runs" / path.stem / "scores" / name)
        pairs = [(fields(line["prediction"], kept), fields(gold_json(line["answer"]), kept)) for line in lines]
        yield [(2 * (said & gold).total(), said.total() + gold.total()) for said, gold in pairs]


def figure(table, rows=slice(None)):
    return np.divide(*table[rows].sum(0))


def lead(ours, theirs):
    rows = [np.arange(len(ours))]
    drawn = bootstrap(rows, lambda some: figure(ours, some) - figure(theirs, some), method="percentile", rng=0)
    return shown_difference(figure(ours) - figure(theirs), *drawn.confidence_interval)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--fields", choices=KEPT)
    args = parser.parse_args()
    tables = [
        np.sum([one for path in method.split(",") for one in counts(Path(path).resolve(), args.fields)], axis=0)
        for method in args.methods
    ]
    for method, table in zip(args.methods, tables, strict=True):
        print(f"{method}: {figure(table):.1%}", "" if table is tables[-1] else lead(table, tables[-1]))
