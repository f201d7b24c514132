"""The anchored projector with one change at a time, on validation rows. Started again, it skips what it has.

python experiments/ablations.py --data_dir DATA --dataset svamp
"""

import argparse
import csv
import tempfile
from pathlib import Path

from reader import ReaderModel
from transformers import set_seed

from cyclecot import CycleCoTForCausalLM
from cyclecot.trainer import CycleCoTTrainer, CycleCoTTrainingArguments
from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.training.fast_path.states import AssistantStates

BASE, SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "135M", "1.7B"))
LETTER = 'Reply with "The answer is" and the letter of one option.'  # as in the study smollm2-commonsenseqa
LEARNING_RATES = {"svamp": 3e-4, "banking77": 1e-3, "commonsenseqa": 1e-3}  # as in the studies
INTENTS = 20
# The model's settings, or `measure`'s own arguments.
CHANGES = {
    "none": {},
    "no align or cycle": {"lambda_align": 0, "lambda_cycle": 0},
    "no align": {"lambda_align": 0},
    "no cycle": {"lambda_cycle": 0},
    "a bfloat16 assistant": {"assistant_dtype": "bfloat16"},
    "no decorrelation": {"decorrelate": False},  # the default with a cue, as on Banking77
    "decorrelation": {"decorrelate": True},  # the default without one
    "decorrelation at three times the rate": {"decorrelate": True, "faster": 3},
    "no cue": {"assistant_cue": None},
    "no cue or decorrelation": {"assistant_cue": None, "decorrelate": False},
    "small thoughts": {"initial_gain": "embedding"},
    "16 thoughts": {"num_thoughts": 16},
    "a trained reader": {"kind": ReaderModel},
}


def rows_of(data):
    """The training and validation rows: SVAMP's, a sample of CommonsenseQA's, or 30 and 6 of some intents each."""
    if data.task.name == "commonsenseqa":
        return data.split("train", 400), data.split("validation", 128)
    train, validation = data.split("train"), data.split("validation")
    if data.task.name == "svamp":
        return train, validation
    intents = sorted({example.answer for example in train})[:INTENTS]
    return (
        [one for intent in intents for one in [row for row in rows if row.answer == intent][:count]]
        for rows, count in ((train, 30), (validation, 6))
    )


def measure(data, seed, decorrelate=None, faster=1, kind=CycleCoTForCausalLM, **settings):
    train, validation = rows_of(data)
    prompt = {name: getattr(data.task, name) for name in ("base_instruction", "assistant_instruction", "assistant_cue")}
    assistant, epochs = SMALL, 1
    if data.task.name == "commonsenseqa":
        assistant, epochs, prompt["base_instruction"] = LARGE, 2, LETTER
    set_seed(seed)
    model = kind.from_backbones(BASE, assistant, dtype="bfloat16", **prompt | settings)
    if decorrelate is not None:
        states = AssistantStates(model.assistant_module, pack=True)([example.messages for example in train])
        model.forward_projector.whiten.fit(states, decorrelate)
    with tempfile.TemporaryDirectory() as folder:
        pace = {
            "num_train_epochs": epochs,
            "per_device_train_batch_size": 4,
            "learning_rate": faster * LEARNING_RATES[data.task.name],
        }
        args = CycleCoTTrainingArguments(folder, seed=seed, cache_prefixes=True, eval_on_start=False, **pace)
        trainer = CycleCoTTrainer(model, args, train, validation)
        trainer.train()
    summary = trainer.summary()
    return summary["validation_lm"], summary["validation_lm"] + summary["validation_swap_gap"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir")
    parser.add_argument("--dataset", choices=LEARNING_RATES, default="svamp")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--output", type=Path, default=Path(__file__).with_suffix(".csv"))
    flags = parser.parse_args()
    data = load_data(DataArguments(flags.dataset, flags.data_dir))
    if not flags.output.exists():
        flags.output.write_text("dataset,change,seed,lm,lm_swapped\n")
    for name in flags.changes:
        run = [flags.dataset, name, str(flags.seed)]
        if run not in (row[:3] for row in csv.reader(flags.output.read_text().splitlines())):
            own, swapped = measure(data, flags.seed, **CHANGES[name])
            with flags.output.open("a") as file:
                file.write(f"{','.join(run)},{own:.4f},{swapped:.4f}\n")
