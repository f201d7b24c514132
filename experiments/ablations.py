"""The anchored projector without one part at a time, on SVAMP's validation rows. Started again, it skips what it has.

python experiments/ablations.py --data_dir DATA
"""

import argparse
import csv
import tempfile
from pathlib import Path

import torch
from transformers import set_seed

from cyclecot import CycleCoTForCausalLM
from cyclecot.trainer import CycleCoTTrainer, CycleCoTTrainingArguments
from cyclecot.trainer.data import DataArguments, load_data

TABLE = Path(__file__).with_suffix(".csv")
PAIR = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
# What is left out: the settings that do so, and the projector's weight that stays at zero.
ABLATIONS = {
    "align and cycle": ({"lambda_align": 0, "lambda_cycle": 0}, None),
    "the hidden layer": ({}, "w2.weight"),
    "the decorrelation": ({}, "whiten.shrinkage"),
    "the size": ({"initial_gain": "embedding"}, None),
    "align": ({"lambda_align": 0}, None),
    "cycle": ({"lambda_cycle": 0}, None),
    "the skip": ({}, "skip.weight"),
    "nothing": ({}, None),
}


def measure(data, seed, settings, zeroed):
    set_seed(seed)
    instructions = {name: getattr(data.task, name) for name in ("base_instruction", "assistant_instruction")}
    model = CycleCoTForCausalLM.from_backbones(*PAIR, dtype="bfloat16", **instructions, **settings)
    if zeroed == "whiten.shrinkage":
        questions = [example.prompt for example in data.split("train")]
        with torch.no_grad():
            states = torch.cat([model.assistant_states(questions[n : n + 16], 4) for n in range(0, len(questions), 16)])
        model.fit_projector(states)
        whiten = model.forward_projector.whiten
        whiten.shrinkage.zero_()
        whiten.scale.copy_(1 / states.float().std(0).clamp(min=1e-6))
    elif zeroed:
        model.forward_projector.get_parameter(zeroed).requires_grad_(False)
    with tempfile.TemporaryDirectory() as folder:
        length = {"num_train_epochs": 1, "per_device_train_batch_size": 4, "eval_on_start": False}
        args = CycleCoTTrainingArguments(folder, seed=seed, cache_prefixes=True, **length)
        trainer = CycleCoTTrainer(model, args, data.split("train"), data.split("validation"))
        trainer.train()
    summary = trainer.summary()
    return summary["validation_lm"], summary["validation_lm"] + summary["validation_swap_gap"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--without", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    flags = parser.parse_args()
    data = load_data(DataArguments("svamp", flags.data_dir))
    if not TABLE.exists():
        TABLE.write_text("without,seed,lm,lm_swapped\n")
    for name in flags.without:
        if [name, str(flags.seed)] not in (row[:2] for row in csv.reader(TABLE.read_text().splitlines())):
            own, swapped = measure(data, flags.seed, *ABLATIONS[name])
            with TABLE.open("a") as file:
                file.write(f"{name},{flags.seed},{own:.4f},{swapped:.4f}\n")
