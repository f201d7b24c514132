"""Fixtures that the publishing tests share."""

import json
from pathlib import Path

import numpy
import pytest
import safetensors.numpy
from huggingface_hub import HfApi, ResolvedRevision
from stand_in_hub import StandInHub

COMMIT = "c" * 40
CONFIG = {
    "model_type": "cyclecot",
    "base_model": "makers/large",
    "base_revision": "a" * 40,
    "base_license": "llama3.1",
    "assistant_model": "makers/small",
    "assistant_revision": "b" * 40,
    "assistant_license": None,
    "num_thoughts": 4,
    "lambda_align": 0.15,
    "lambda_cycle": 0.08,
    "projector": "residual",
    "bottleneck_size": 1024,
    "distance": "mean",
    "detach_align_target": True,
    "base_instruction": "Solve it.",
    "assistant_instruction": "Plan it.",
    "dtype": "float32",
}


def weights_file(mark: bytes = b"weights") -> bytes:
    return safetensors.numpy.save({"mark": numpy.array(list(mark), dtype="float32")})


def model_folder(folder: Path, weights: bytes = b"weights", **config) -> Path:
    """A folder with the file names of a model, for tests that never load one."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    (folder / "model.safetensors").write_bytes(weights_file(weights))
    (folder / "modeling_cyclecot.py").write_text("# code\n")
    for name in ("tokenizer_config.json", "tokenizer.json", "generation_config.json", "chat_template.jinja"):
        (folder / name).write_text("{}")
    return folder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in Hub that this process uses, signed in with a token that can write."""
    monkeypatch.setattr("cyclecot.trainer.publishing.hub.WAITS", (0, 0))
    with StandInHub(tmp_path / "hub") as hub, hub.as_default(tmp_path / "cache"):
        yield hub


def pretend_commit(monkeypatch) -> None:
    """Every dataset on the Hub is at `COMMIT`."""
    monkeypatch.setattr(HfApi, "resolve_revision", lambda *_, **__: ResolvedRevision(resolved=COMMIT))
