import shlex

import hub_fixtures
import pytest
from hub_fixtures import model_folder, weights_file
from huggingface_hub import HfApi, constants
from stand_in_hub import StandInHub

from cyclecot import CycleCoTError
from cyclecot.trainer.cli import main
from cyclecot.trainer.publishing.card import write_card
from cyclecot.trainer.publishing.hub import Repository

hub = hub_fixtures.hub
MODEL_FILES = {"README.md", "config.json", "model.safetensors", "modeling_cyclecot.py", "tokenizer_config.json"}
MODEL_FILES |= {"tokenizer.json", "generation_config.json", "chat_template.jinja", "NOTICE-base"}


@pytest.fixture
def folder(tmp_path):
    folder = model_folder(tmp_path / "it's a run; $HOME")
    write_card(folder, task=None, repo_id="me/first-name")
    return folder


def test_a_bare_name_goes_to_the_users_account(hub):
    assert Repository("x", private=True).check(own_data=False) == "me/x"
    assert hub.repos["me/x"].private
    assert Repository("me/x").check(own_data=False) == "me/x"  # an empty repository may be checked again


def test_a_missing_token_is_found_without_a_request(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(CycleCoTError, match="hf auth login"):
        Repository("me/x").check(own_data=False)
    assert hub.requests == []


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("repo_id", "token", "message"),
    [
        ("me/x", StandInHub.read_token, "read-only"),
        ("refused/x", StandInHub.token, "may not write to refused/x"),
        ("me/x", "hf_revokedSecret", "does not accept the token"),
        ("me/x", "hf_two\nlinesSecret", "no token has"),
        ("me/x", "hf_curly”Secret", "no token has"),
    ],
)
def test_a_token_that_cannot_write_is_refused_and_never_shown(hub, tmp_path, exists, repo_id, token, message):
    if exists:  # creating a repository that exists succeeds with any token
        (tmp_path / "empty").mkdir()
        hub.add_repo(repo_id, tmp_path / "empty")
    with pytest.raises(CycleCoTError, match=message) as caught:
        Repository(repo_id, token).check(own_data=False)
    assert token not in str(caught.value) and "Secret" not in str(caught.value)


@pytest.mark.parametrize("repo_id", ["", "a/b/c", "me/two words", "me/", "https://huggingface.co/me/x"])
def test_a_malformed_id_is_refused(hub, repo_id):
    with pytest.raises(CycleCoTError, match="not a repository id"):
        Repository(repo_id).check(own_data=False)


def test_a_public_repository_is_refused_when_a_private_one_is_asked_for(hub, folder):
    Repository("me/x").check(own_data=False)
    with pytest.raises(CycleCoTError, match="is public"):
        Repository("me/x", private=True).upload(folder)
    assert set(hub.files("me/x")) == {".gitattributes"}


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(CycleCoTError, match="Unset HF_HUB_OFFLINE"):
        Repository("me/x").check(own_data=False)


def test_a_hub_that_is_down_is_named(hub):
    hub.__exit__()
    with pytest.raises(CycleCoTError, match="cannot be reached"):
        Repository("me/x").check(own_data=False)


def test_one_commit_holds_the_model_and_nothing_private(hub, folder):
    model_folder(folder / "checkpoint-3")
    for name in ("training_args.bin", "optimizer.pt", "predictions.jsonl", "notes.py", ".env"):
        (folder / name).write_text("{}")
    assert Repository("x").upload(folder) == f"{hub.url}/me/x"
    assert set(hub.files("me/x")) == MODEL_FILES | {".gitattributes"}
    assert hub.files("me/x")["model.safetensors"] == weights_file(b"weights")
    assert len(hub.repos["me/x"].commits) == 2  # the Hub's first, and ours


def test_the_card_names_the_repository_that_it_is_pushed_to(hub, folder):
    card = folder / "README.md"
    card.write_text(card.read_text() + "\nAn edit by hand.\n")
    Repository("other-name", revision="v2").upload(folder)
    pushed = hub.files("me/other-name", "v2")["README.md"].decode()
    assert pushed.count('.from_pretrained("me/other-name", revision="v2", trust_remote_code=True)') == 2
    assert "first-name" not in pushed and pushed.endswith("An edit by hand.\n")
    assert set(hub.files("me/other-name")) == {".gitattributes"}


def test_a_model_is_replaced_only_on_request_and_then_wholly(hub, folder, tmp_path, capsys):
    old = model_folder(tmp_path / "old", b"old weights")
    for name in ("results.json", "vocab.json", "LICENSE"):
        (old / name).write_text("{}")
    hub.add_repo("me/x", old, private=True)
    assert main(["push", str(folder), "--hub_model_id", "me/x"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Repository("me/x").holds(old) and not Repository("me/x").holds(folder)

    assert main(["push", str(folder), "--hub_model_id", "me/x", "--overwrite"]) == 0
    assert set(hub.files("me/x")) == MODEL_FILES | {"LICENSE"}
    assert Repository("me/x").holds(folder)


def test_a_new_branch_replaces_nothing_but_a_commit_is_no_branch(hub, folder):
    commit = hub.add_repo("me/x", folder)
    assert Repository("me/x", revision="v2").check(own_data=False) == "me/x"
    with pytest.raises(CycleCoTError, match="a branch's name"):
        Repository("me/x", revision=commit).check(own_data=False, overwrite=True)


@pytest.mark.parametrize("occupied", [False, True])
def test_a_failed_upload_prints_a_command_that_works(hub, folder, tmp_path, occupied, capsys):
    if occupied:
        hub.add_repo("me/x", model_folder(tmp_path / "old", b"old weights"), private=True)
    hub.fail_commits = True
    with pytest.raises(CycleCoTError, match="still on disk") as caught:
        Repository("x", token=hub.token, private=True, revision="v2").upload(folder)
    assert hub.token not in str(caught.value)

    hub.fail_commits = False
    program, *arguments = shlex.split(str(caught.value).splitlines()[-1])
    assert program == "cyclecot" and ("--overwrite" in arguments) == occupied
    assert main(arguments) == 0
    assert capsys.readouterr().out == f"{hub.url}/me/x/tree/v2\n"
    assert hub.files("me/x", "v2")["model.safetensors"] == weights_file(b"weights")
    assert HfApi().model_info("me/x").private


def test_a_card_that_the_hub_rejects_is_a_failed_upload(hub, folder):
    (folder / "README.md").write_text("---\nbase_model: /a/folder\n---\n")
    with pytest.raises(CycleCoTError, match=r"(?s)Invalid metadata.*cyclecot push"):
        Repository("me/x").upload(folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: folder.rename(folder.with_name("gone")), "There is no folder"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda folder: (folder / "config.json").write_text("{}"), "not a CycleCoT config"),
    ],
)
def test_a_folder_without_a_model_creates_no_repository(hub, folder, damage, message, capsys):
    damage(folder)
    assert main(["push", str(folder), "--hub_model_id", "me/x"]) == 2
    assert message in capsys.readouterr().err
    assert hub.repos == {}


def test_a_local_backbone_is_warned_of(hub, tmp_path, capsys):
    folder = model_folder(tmp_path / "run", base_model="/home/someone/base")
    assert main(["push", str(folder), "--hub_model_id", "me/x"]) == 0
    assert "local folder as the base" in capsys.readouterr().err


@pytest.mark.parametrize("route", ["/repos/create", "/auth-check", "/validate-yaml", "/preupload/", "/commit/"])
def test_a_503_does_not_end_an_upload(hub, folder, route):
    hub.faults[route] = [503, 503]
    assert main(["push", str(folder), "--hub_model_id", "me/x"]) == 0
    assert hub.faults[route] == [] and len(hub.repos["me/x"].commits) == 2


def test_a_reply_that_is_not_json_is_explained(hub, folder):
    hub.faults["/validate-yaml"] = [502] * 3
    with pytest.raises(CycleCoTError, match=r"(?s)reply is not JSON.*cyclecot push"):
        Repository("me/x").upload(folder)


def test_a_card_that_the_hub_rejects_stops_train_before_it_starts(hub, command, tmp_path, capsys):
    hub.faults["/validate-yaml"] = [400]
    assert main(["train", *command(tmp_path / "out", "--push_to_hub")]) == 2
    assert "Invalid metadata" in capsys.readouterr().err and hub.repos == {} and not (tmp_path / "out").exists()
