"""The study smollm2-svamp-1000, apart for the questions that give more numbers than their equation takes.

python experiments/spare_numbers.py --data_dir DATA [--predictions studies/runs/svamp_1000-cyclecot-*/]
"""

import argparse
import re
from pathlib import Path
from statistics import fmean

from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.evaluation.intervals import resampled_interval, shown_difference
from cyclecot.trainer.evaluation.predictions import read_predictions
from cyclecot.trainer.evaluation.results import read_results

RESULTS = Path(__file__).with_name("results")


def numbers(text):
    return len(re.findall(r"\d+(?:\.\d+)?", text.partition("=")[0]))


def has_spare(example):
    return numbers(example.question) > numbers(example.rationale)


def stored(method):
    """Each test row's verdict and story."""
    [path] = RESULTS.glob(f"svamp_1000-{method}-*.json")
    [score] = (score for score in read_results(path)["scores"].values() if score["thoughts"] == "own")
    return list(map(int, score["correct"])), score["families"].split()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir")
    parser.add_argument("--predictions", type=Path, help="CycleCoT's, to count its equations that are too long")
    flags = parser.parse_args()
    data = load_data(DataArguments("svamp_1000", flags.data_dir))
    for split in ("train", "validation", "test"):
        print(f"{split}: {fmean(map(has_spare, data.split(split))):.1%} have a spare number")
    test = data.split("test")
    (ours, stories), (static, _) = stored("cyclecot"), stored("static_prompt")
    for spare in (True, False):
        rows = [row for row, example in enumerate(test) if has_spare(example) == spare]
        gains = [ours[row] - static[row] for row in rows]
        gain = shown_difference(fmean(gains), *resampled_interval(gains, [stories[row] for row in rows]))
        print(
            f"{len(rows)} {'with' if spare else 'without'}: CycleCoT {fmean(ours[row] for row in rows):.1%}, ", end=""
        )
        print(f"the static prompt {fmean(static[row] for row in rows):.1%}, {gain}")
    if flags.predictions:
        written = {line["id"]: line["completion"] for line in read_predictions(flags.predictions)}
        lost = [example for row, example in enumerate(test) if has_spare(example) and ours[row] < static[row]]
        longer = sum(numbers(written[example.id]) > numbers(example.rationale) for example in lost)
        print(f"Of {len(lost)} with one that only the static prompt solves, CycleCoT takes too many in {longer}.")
