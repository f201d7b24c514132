"""What a linear classifier reads from an encoder's states, on validation rows. This chose the default encoder.

    python experiments/encoders.py ENCODER XSID_FOLDER BANKING77_TRAIN.csv

Of each of Banking77's intents, 30 training rows train and up to 15 others validate. It needs sentence-transformers.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean

import pandas as pd
import torch
from sentence_transformers import SentenceTransformer

from cyclecot.model.classifier import Classifier


def accuracies(encoder, training, *validations):
    """Each table has the texts in its first column, and their labels in the second."""

    def states(rows):
        return encoder.encode(list(rows.iloc[:, 0]), convert_to_tensor=True, batch_size=64).float()[:, None]

    inputs, labels = states(training), list(training.iloc[:, 1])
    (deviation, mean), names = torch.std_mean(inputs, 0), sorted(set(labels))
    classifier = Classifier(len(names), inputs.shape[-1])
    classifier.fit((inputs - mean) / deviation, labels)
    for rows in validations:
        chosen = classifier.probabilities((states(rows) - mean) / deviation).argmax(-1)
        yield fmean(names[number] == label for number, label in zip(chosen, rows.iloc[:, 1], strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder")
    parser.add_argument("xsid", type=Path)
    parser.add_argument("banking77")
    args = parser.parse_args()
    encoder = SentenceTransformer(args.encoder, model_kwargs={"dtype": torch.bfloat16})
    parts = ["train.en", *(f"validation.{language}" for language in ("de", "it", "tr", "id", "ar", "zh"))]
    tables = [pd.read_json(args.xsid / f"{part}.jsonl", lines=True)[["text", "intent"]] for part in parts]
    print(f"xSID outside English: {fmean(accuracies(encoder, *tables)):.1%}")

    rows = pd.read_csv(args.banking77).values.tolist()
    random.Random(0).shuffle(rows)
    intents = pd.DataFrame(rows).groupby(1)
    print(f"Banking77: {next(accuracies(encoder, intents.head(30), intents.nth(slice(30, 45)))):.1%}")
