"""The linear classifier inside a trained checkpoint, on the questions that the checkpoint has answered.

    python experiments/probe.py CHECKPOINT PREDICTIONS...

The second figure of each line is the checkpoint's own.
"""

import argparse
from pathlib import Path
from statistics import fmean

import torch

from cyclecot import CycleCoTForCausalLM
from cyclecot.model.conversations import as_messages
from cyclecot.trainer.evaluation.predictions import read_predictions
from cyclecot.trainer.training.fast_path.states import AssistantStates

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("predictions", nargs="+", type=Path)
    args = parser.parse_args()
    model = CycleCoTForCausalLM.from_pretrained(args.checkpoint)
    projector, labels = model.forward_projector, sorted(model.config.answer_labels)
    for path in args.predictions:
        lines = read_predictions(path)
        states = AssistantStates(model.assistant_module)([as_messages(line["question"]) for line in lines])
        with torch.no_grad():
            chosen = projector.classifier.probabilities(projector.whiten(states)).argmax(-1).tolist()
        right = [labels[number] == line["answer"] for number, line in zip(chosen, lines, strict=True)]
        print(f"{path.name}: {fmean(right):.1%} against {fmean(line['correct'] for line in lines):.1%}")
