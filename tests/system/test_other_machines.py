"""Code pages, shells, limits on a file's size, and a user's files beside ours."""

import io
import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from cyclecot.trainer.cli import main
from cyclecot.trainer.system.shell import can_be_quoted, command_line
from cyclecot.trainer.system.storage import explain_full_disk, folder_aside, write_text


def test_output_that_is_redirected_under_a_code_page_keeps_every_sign(tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text("question,answer\n" + "".join(f"√{n * n} é?,{n}\n" for n in range(9)), "utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert main(["data", str(tmp_path / "rows.csv"), "--split", "train"]) == 0
    assert {json.loads(line)["question"][0] for line in written.getvalue().splitlines()} == {"√"}


def test_a_printed_command_is_quoted_for_the_platform(monkeypatch):
    words = ["ask", r"C:\runs\out", "my runs\\", "Tom's A&B", ""]
    assert command_line("ask", "Tom's $5") == "ask 'Tom'\"'\"'s $5'" and can_be_quoted('"$5"')
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line(*words) == r'''ask C:\runs\out "my runs\\" "Tom's A&B" ""'''
    assert can_be_quoted("Tom's A&B") and not any(map(can_be_quoted, ["$5", "5 %", 'a "b"', "a\nb"]))


@pytest.fixture
def small_files():
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def within(work):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
        try:
            return work()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return within


def test_each_librarys_file_size_limit_is_recognised(small_files, make_model, tmp_path):
    tokenizer, path, big = make_model().tokenizer.backend_tokenizer, tmp_path / "file", torch.ones(9000)
    for write in (
        lambda: path.write_text("x" * 9000),
        lambda: tokenizer.save(str(path)),
        lambda: save_file({"big": big}, path),
        lambda: torch.save(big, path),
    ):
        with pytest.raises(Exception, match=r"too large|enforce fail") as caught:
            small_files(write)
        assert "ulimit -f" in explain_full_disk(caught.value)


def test_a_file_size_limit_ends_train_with_a_message(small_files, command, tmp_path, capsys):
    assert small_files(lambda: main(["train", *command(tmp_path, "--max_steps", 1)])) == 2
    assert "ulimit -f" in capsys.readouterr().err.splitlines()[-1]


def test_a_users_files_with_temporary_names_stay(tmp_path):
    dead = subprocess.Popen([sys.executable, "-S", "-c", ""])
    dead.wait()
    (tmp_path / ".out.unfinished").mkdir()
    theirs = [tmp_path / name for name in (f".notes.{dead.pid}.partial", ".out.unfinished/notes")]
    for path in theirs:
        path.write_text("mine")
    write_text(tmp_path / "ours", "")
    with folder_aside(tmp_path / "out") as aside:
        assert not any(aside.iterdir())
    assert [path.read_text() for path in theirs] == ["mine", "mine"] and not aside.exists()
