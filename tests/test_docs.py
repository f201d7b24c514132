"""The manual's examples run, and its links and commands exist."""

import re
import shlex
from pathlib import Path

import pytest
from stand_in_hub import StandInHub
from stand_in_vllm import StandInVLLM

from cyclecot import CycleCoTForCausalLM
from cyclecot.trainer.cli import main
from cyclecot.trainer.loading import DEFAULT_PAIR

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_run_with_tiny_models(page, backbones, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base, assistant = DEFAULT_PAIR["base_model"], DEFAULT_PAIR["assistant_model"]
    with (
        StandInHub(tmp_path / "hub") as hub,
        hub.as_default(tmp_path / "cache"),
        StandInVLLM(backbones["llama"], base) as server,
    ):
        hub.add_repo(base, backbones["llama"])
        hub.add_repo(assistant, backbones["qwen2"])
        CycleCoTForCausalLM.from_backbones(base, assistant, dtype="float32").save_pretrained("cyclecot-model")
        names = {}
        for block in blocks(page, "python"):
            exec(block.replace("http://localhost:8000", server.url), names)


def test_every_flag_in_a_command_exists(capsys):
    used = {}
    for block in (block for page in PAGES for block in blocks(page, "bash")):
        for line in re.findall(r"^cyclecot .*", block.replace("\\\n", ""), re.MULTILINE):
            _, command, *words = shlex.split(line, comments=True)
            used.setdefault(command, set()).update(word for word in words if word.startswith("--"))
    known = {}
    for command in used:
        with pytest.raises(SystemExit):
            main([command, "--help"])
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
