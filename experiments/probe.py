"""A linear classifier on the states that CycleCoT reads, with the rows of the study smollm2-banking77.

python experiments/probe.py --data_dir DATA
"""

import argparse

import torch

from cyclecot import CycleCoTForCausalLM
from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.evaluation.intervals import accuracy_interval
from cyclecot.trainer.training.fast_path.states import AssistantStates

ASSISTANT = "HuggingFaceTB/SmolLM2-135M-Instruct"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir")
    data = load_data(DataArguments("banking77", parser.parse_args().data_dir))
    prompt = {name: getattr(data.task, name) for name in ("assistant_instruction", "assistant_cue")}
    model = CycleCoTForCausalLM.from_backbones(ASSISTANT, ASSISTANT, dtype="bfloat16", **prompt)
    read = AssistantStates(model.assistant_module, pack=True)
    intents = sorted({example.answer for example in data.split("train")})
    states, labels = {}, {}
    for split, count in (("train", 2310), ("validation", 128), ("test", 1000)):
        rows = data.split(split, count)
        states[split] = read([example.messages for example in rows])[:, 0].double()  # after a cue, all slots are alike
        labels[split] = torch.tensor([intents.index(example.answer) for example in rows])

    deviation, mean = torch.std_mean(states["train"], 0)
    x = {split: (part - mean) / deviation for split, part in states.items()}
    gram, targets = x["train"].T @ x["train"], x["train"].T @ torch.eye(len(intents)).double()[labels["train"]]

    def accuracy(split, ridge):
        weights = torch.linalg.solve(gram + ridge * len(x["train"]) * torch.eye(len(gram)), targets)
        return float(((x[split] @ weights).argmax(1) == labels[split]).double().mean())

    ridge = max((0.003, 0.01, 0.03, 0.1, 0.3), key=lambda ridge: accuracy("validation", ridge))
    low, high = accuracy_interval(score := accuracy("test", ridge), 1000)
    print(f"Ridge {ridge}, chosen on validation: {score:.1%} of the test rows ({low:.1%} to {high:.1%}).")
