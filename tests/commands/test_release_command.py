"""`cyclecot release` around a stand-in for `train`. The end-to-end tests run it with the real one."""

import argparse
import sys
from pathlib import Path
from types import SimpleNamespace

import hub_fixtures
import pytest
from hub_fixtures import model_folder, weights_file

from cyclecot import CycleCoTError
from cyclecot.trainer.cli import main
from cyclecot.trainer.commands.release import USUAL
from cyclecot.trainer.publishing.card import write_card

hub = hub_fixtures.hub
TWO = ("--benchmarks", "gsm8k", "asdiv_aug")


@pytest.fixture
def train(monkeypatch):
    """Records each call in `calls`, and raises what `faults` holds for a benchmark."""
    state = SimpleNamespace(calls=[], faults={})

    def train(argv):
        parser = argparse.ArgumentParser()
        for flag in ("dataset", "output_dir", "resume_from_checkpoint", "seed", "hub_token"):
            parser.add_argument(f"--{flag}")
        state.calls.append(args := parser.parse_known_args(argv)[0])
        Path(args.output_dir, "checkpoint-1").mkdir(parents=True, exist_ok=True)
        if args.dataset in state.faults:
            raise state.faults.pop(args.dataset)
        write_card(model_folder(Path(args.output_dir), args.dataset.encode()), own_data=False)

    monkeypatch.setitem(sys.modules, "cyclecot.trainer.commands.train", SimpleNamespace(main=train))
    return state


@pytest.fixture
def release(hub, train, tmp_path):
    return lambda *flags: main(["release", "--output_dir", str(tmp_path / "release"), *flags])


def test_it_trains_every_benchmark_and_uploads_only_when_asked(release, train, hub):
    assert release("--seed", "3", "--hub_namespace", "lab") == 0
    assert [(call.dataset, call.seed) for call in train.calls] == [(name, "3") for name in USUAL]
    assert hub.requests == []

    assert release("--seed=3", "--hub_namespace", "lab", "--push_to_hub", "--hub-private-repo") == 0
    assert len(train.calls) == len(hub.repos) == len(USUAL)
    assert hub.files("lab/cyclecot-date-understanding")["model.safetensors"] == weights_file(b"date_understanding")
    assert all(repo.private for repo in hub.repos.values())


def test_every_repository_is_checked_before_any_training(release, train, hub, tmp_path, capsys):
    hub.add_repo("me/cyclecot-svamp", model_folder(tmp_path / "old"))
    assert release("--push_to_hub") == 2
    assert "me/cyclecot-svamp already holds" in capsys.readouterr().err
    assert train.calls == []
    assert release("--push_to_hub", "--overwrite") == 0
    assert hub.files("me/cyclecot-svamp")["model.safetensors"] == weights_file(b"svamp")


@pytest.mark.parametrize("fault", [CycleCoTError("No training set."), RuntimeError("No training set.")])
def test_it_goes_on_past_a_failure_and_then_does_only_what_is_left(release, train, hub, fault, capsys):
    train.faults["gsm8k"] = fault
    assert release(*TWO, "--push_to_hub") == 2
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("gsm8k: failed.") and first.endswith("No training set.")
    assert second.endswith(f"pushed to {hub.url}/me/cyclecot-asdiv-aug")

    assert release(*TWO, "--push_to_hub") == 0
    calls = [(call.dataset, call.resume_from_checkpoint) for call in train.calls]
    assert calls == [("gsm8k", None), ("asdiv_aug", None), ("gsm8k", "last")]
    assert [len(repo.commits) for repo in hub.repos.values()] == [2, 2]


def test_ctrl_c_stops_all_of_it(release, train):
    train.faults["gsm8k"] = KeyboardInterrupt()
    assert release(*TWO) == 130
    assert len(train.calls) == 1


def test_a_failed_upload_is_tried_again_without_training(release, train, hub, tmp_path):
    hub.fail_commits = True
    assert release(*TWO, "--push_to_hub", "--hub_token", hub.token) == 2
    hub.fail_commits = False
    assert release(*TWO, "--push_to_hub") == 0
    assert [call.hub_token for call in train.calls] == [hub.token] * 2
    assert hub.token not in (tmp_path / "release" / "gsm8k" / "release.json").read_text()
    assert hub.files("me/cyclecot-gsm8k")["model.safetensors"] == weights_file(b"gsm8k")


def test_a_run_that_finished_with_other_flags_is_not_taken_for_this_one(release, train, capsys):
    assert release(*TWO, "--seed", "1") == 0
    assert release(*TWO, "--seed", "2", "--overwrite") == 2
    assert "other flags (--seed 1)" in capsys.readouterr().err
    assert len(train.calls) == 2


@pytest.mark.parametrize("flags", ["--dataset gsm8k", "--hub-model-id=me/x", "--benchmarks gsm9k"])
def test_flags_that_cannot_be_honoured_are_refused(release, train, flags):
    assert release(*flags.split()) == 2
    assert train.calls == []
