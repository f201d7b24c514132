"""Rows and small runs that the training tests share."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import torch

from cyclecot.model.checkpoint import trained_weights
from cyclecot.trainer import CycleCoTTrainer, CycleCoTTrainingArguments

SCRIPT = Path(__file__).parents[1] / "trainer" / "run.py"


def rows(count, start=0):
    """Questions and targets of many lengths, so that a wrong denominator shows."""
    return [
        {
            "question": f"Tom has {n} apples{' and a box' * (n % 4)}. How many are left?",
            "rationale": f"{n} - 1 = {n - 1}" + " apples" * (n % 5 * 2),
            "answer": str(n - 1),
        }
        for n in range(start + 2, start + 2 + count)
    ]


def make_trainer(model, folder, train=None, validation=None, callbacks=None, **settings):
    args = CycleCoTTrainingArguments(str(folder), **{"disable_tqdm": True, "num_train_epochs": 1, **settings})
    return CycleCoTTrainer(model, args, train or rows(16), validation or rows(5, 100), callbacks=callbacks)


def weights(model):
    return torch.cat([weight.detach().cpu().flatten() for _, weight in sorted(trained_weights(model).items())])


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def completions(folder):
    return [json.loads(line)["completion"] for line in (folder / "predictions.jsonl").read_bytes().splitlines()]


def launch(launcher, flags):
    """Run the script in two processes on loopback, and return what it printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {
        "torchrun": f"torch.distributed.run --nproc_per_node=2 --master_addr=127.0.0.1 --master_port={port}",
        "accelerate": "accelerate.commands.launch --multi_gpu --num_processes=2 --main_process_ip=127.0.0.1 "
        f"--main_process_port={port}",
    }
    command = [sys.executable, "-m", *options[launcher].split(), SCRIPT, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout
