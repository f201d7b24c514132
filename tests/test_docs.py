"""The manual's examples run, and its links and commands exist."""

import doctest
import os
import re
import runpy
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from stand_in_hub import StandInHub
from stand_in_vllm import StandInVLLM

import cyclecot
from cyclecot import CycleCoTForCausalLM, trainer
from cyclecot.trainer.cli import main
from cyclecot.trainer.data import BENCHMARKS, Example, register_benchmark, to_example
from cyclecot.trainer.evaluation import score_answer
from cyclecot.trainer.generation.loading import DEFAULT_PAIR
from cyclecot.trainer.runs.recipes import custom_defaults

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def served(backbones, tmp_path, monkeypatch):
    """Tiny models under the default pair's names, a checkpoint of them, and the address of a server for its base."""
    monkeypatch.chdir(tmp_path)
    base, assistant = DEFAULT_PAIR["base_model"], DEFAULT_PAIR["assistant_model"]
    with (
        StandInHub(tmp_path / "hub") as hub,
        hub.as_default(tmp_path / "cache"),
        StandInVLLM(backbones["llama"], base) as server,
        mock.patch.dict(BENCHMARKS),
    ):
        hub.add_repo(base, backbones["llama"])
        hub.add_repo(assistant, backbones["qwen2"])
        CycleCoTForCausalLM.from_backbones(base, assistant, dtype="float32").save_pretrained("cyclecot-model")
        yield SimpleNamespace(hub=hub, url=server.url)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and page != "extending.md"])
def test_the_python_examples_run_with_tiny_models(page, served):
    names = {}
    for block in blocks(page, "python"):
        exec(block.replace("http://localhost:8000", served.url), names)


READER = """
import sys
sys.modules["cyclecot"] = None
from transformers import AutoModel
for repo in sys.argv[1:]:
    model = AutoModel.from_pretrained(repo, trust_remote_code=True)
    inputs = model.tokenizer(["Why?"], return_tensors="pt")
    losses = model(**inputs, labels=inputs["input_ids"])
    print(type(model).__name__, *losses, f"{losses.loss.item():.3f}")
"""


def recorded(runs, train, *args, **settings):
    runs.append(train(*args, **settings))
    return runs[-1]


def test_each_extension_is_trained_pushed_and_loaded_in_a_fresh_process(served, tmp_path):
    expected, repos = [], []
    for number, block in enumerate(blocks("extending.md", "python")):
        runs, repo = [], f"me/extension{number}"
        (script := tmp_path / f"extension{number}.py").write_text(block)
        push = partial(trainer.train, dtype="float32", push_to_hub=True, hub_model_id=repo, hub_private_repo=False)
        with mock.patch.object(trainer, "train", partial(recorded, runs, push)):
            runpy.run_path(str(script), run_name="__main__")
        for model in (run.model for run in runs[-1:]):
            inputs = model.tokenizer(["Why?"], return_tensors="pt")
            losses = model(**inputs, labels=inputs["input_ids"])
            expected.append(" ".join([type(model).__name__, *losses, f"{losses.loss.item():.3f}"]))
            repos.append(repo)
            card = served.hub.files(repo)["README.md"].decode()
            assert all(f"| {name} | {getattr(model.config, name)} |" in card for name in custom_defaults(type(model)))
    assert repos
    variables = os.environ | {"HF_HUB_CACHE": str(tmp_path / "fresh"), "HF_MODULES_CACHE": str(tmp_path / "modules")}
    done = subprocess.run([sys.executable, "-c", READER, *repos], env=variables, capture_output=True, text=True)
    assert done.stdout.splitlines() == expected, done.stderr


def test_every_public_name_has_an_example_that_runs(served):
    model = CycleCoTForCausalLM
    methods = (
        "from_backbones from_pretrained save_pretrained forward generate think new_projectors loss_terms fit_projector"
    )
    public = [cyclecot.CycleCoTConfig, model, *(getattr(model, name) for name in methods.split())]
    public += [getattr(trainer, name) for name in trainer.__all__ if name != "RunResult"]
    public += [Example, register_benchmark, to_example, score_answer]
    names = {one.__name__: one for one in public} | {"model": model.from_pretrained("cyclecot-model")}
    for one in public:
        text = one.__doc__.replace("http://localhost:8000", served.url)
        test = doctest.DocTestParser().get_doctest(text, dict(names), one.__name__, None, None)
        assert test.examples, one
        for example in test.examples:
            if example.want:
                assert repr(eval(example.source, test.globs)) == example.want.strip()
            else:
                exec(example.source, test.globs)


def test_every_flag_in_a_command_exists(capsys):
    used = {}
    for block in (block for page in PAGES for block in blocks(page, "bash")):
        for line in re.findall(r"^cyclecot .*", block.replace("\\\n", ""), re.MULTILINE):
            _, command, *words = shlex.split(line, comments=True)
            used.setdefault(command, set()).update(word for word in words if word.startswith("--"))
    known = {}
    for command in used:
        with pytest.raises(SystemExit):
            main([command, "--help-all"])
        known[command] = set(re.findall(r"--\w+", capsys.readouterr().out))
    for command, flags in used.items():
        assert flags <= known[command] | (known["train"] if command in ("study", "release") else set()), command


@pytest.mark.parametrize("page", PAGES)
def test_every_link_within_the_project_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor
