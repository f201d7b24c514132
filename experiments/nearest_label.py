"""How many answers name no label, and the accuracy if each of those is read as the label that is spelled most like it.

python experiments/nearest_label.py studies/runs/banking77-*/
"""

import argparse
import difflib
from pathlib import Path

from cyclecot.trainer.evaluation.intervals import accuracy_interval
from cyclecot.trainer.evaluation.predictions import read_predictions


def nearest(line):
    said = line["completion"].removeprefix("The answer is ").removesuffix(".")
    return difflib.get_close_matches(said, line["labels"], n=1, cutoff=0)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    for folder in parser.parse_args().folders:
        lines = read_predictions(folder)
        unnamed = [line for line in lines if line["prediction"] is None]
        right = sum(line["correct"] for line in lines)
        score = (right + sum(nearest(line) == line["answer"] for line in unnamed)) / len(lines)
        low, high = accuracy_interval(score, len(lines))
        print(f"{folder.name}: {right} right, {len(lines) - right - len(unnamed)} with another label, ", end="")
        print(f"{len(unnamed)} with none. With the nearest: {score:.1%} ({low:.1%} to {high:.1%}).")
