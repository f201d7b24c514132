"""Evaluating in two CPU processes. Run as a script, this file is what each of them does."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from accelerate import PartialState

from cyclecot import CycleCoTError
from cyclecot.trainer import cli
from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.evaluation import runner, shards
from cyclecot.trainer.generation.loading import LoadArguments, load_reasoner

VOTING = runner.GenerationArguments(max_new_tokens=6, batch_size=2, num_samples=3, sampling_seeds=[1, 2])


def load(checkpoint, folder):
    data = load_data(DataArguments(dataset=str(folder / "sums.jsonl")), whole_as_test=True)
    return load_reasoner(str(checkpoint), LoadArguments(dtype="float32", device_map="cpu")), data


def command(checkpoint, folder, name):
    flags = ["--dataset", str(folder / "sums.jsonl"), "--output_dir", str(folder / name), "--max_new_tokens", "6"]
    return ["eval", str(checkpoint), *flags, "--dtype", "float32", "--device_map", "cpu"]


def work(checkpoint, folder):
    rank, generate, seen = PartialState(cpu=True).process_index, runner.generate_completions, {}
    reasoner, data = load(checkpoint, folder)

    def attempt(name, output, failing=None, **options):
        def watched(*arguments):
            for count, item in enumerate(generate(*arguments), 1):
                if rank == failing and count > 6:
                    raise CycleCoTError(f"Process {rank} gives up.")
                seen[name]["chains"] = count
                yield item

        runner.generate_completions, seen[name] = watched, {"chains": 0}
        output = folder / output if rank == 0 else folder / "never written"
        try:
            runner.check_evaluation(data, VOTING, output, **options)
            seen[name]["results"] = runner.evaluate_model(reasoner, data, VOTING, output, **options)
        except CycleCoTError as error:
            seen[name]["error"] = str(error)

    attempt("whole", "whole")
    attempt("other settings", "whole", max_samples=2)
    attempt("one question", "one", max_samples=1)
    attempt("first fails", "first", failing=0)
    attempt("second fails", "second", failing=1)
    attempt("resumed", "second")
    (folder / f"seen{rank}.json").write_text(json.dumps(seen))
    runner.generate_completions = generate
    return cli.main(command(checkpoint, folder, "command"))


def timeless(results):
    return results | {"seconds_per_answer": 0}


def read_lines(folder):
    return [json.loads(line) | {"seconds": 0} for line in (folder / "predictions.jsonl").read_bytes().splitlines()]


@pytest.fixture(scope="module")
def launched(checkpoint, tmp_path_factory):
    """The folder, what each process saw, and what each printed."""
    folder = tmp_path_factory.mktemp("shards")
    rows = [{"question": "Tom has 12 apples. " * (n % 3) + f"What is {n} + 1?", "answer": str(n + 1)} for n in range(5)]
    (folder / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    shared |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}  # the loopback interface
    processes = [
        subprocess.Popen(
            [sys.executable, __file__, checkpoint, folder],
            env=shared | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        printed = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    return folder, [json.loads((folder / f"seen{rank}.json").read_text()) for rank in "01"], printed


def test_every_process_gets_the_results_of_a_single_one(launched, checkpoint):
    folder, seen, _ = launched
    alone = runner.evaluate_model(*load(checkpoint, folder), VOTING, folder / "alone")
    assert [process["whole"]["chains"] for process in seen] == [18, 12]
    for name in ("whole", "resumed"):
        assert seen[0][name]["results"] == seen[1][name]["results"]
        assert timeless(seen[0][name]["results"]) == timeless(alone)
    assert read_lines(folder / "whole") == read_lines(folder / "second") == read_lines(folder / "alone")
    assert seen[1]["resumed"]["chains"] < 12
    assert seen[1]["one question"]["results"]["n"] == 1
    assert not (folder / "never written").exists()


def test_an_error_in_one_process_reaches_both(launched):
    for process in launched[1]:
        assert "other settings" in process["other settings"]["error"]
        assert process["first fails"]["error"] == "Process 0 gives up."
        assert process["second fails"]["error"] == "Process 1 gives up."


def test_the_command_prints_once(launched, checkpoint, capsys):
    folder, _, printed = launched
    assert cli.main(command(checkpoint, folder, "single")) == 0
    assert timeless(json.loads(printed[0])) == timeless(json.loads(capsys.readouterr().out))
    assert printed[1] == ""
    assert read_lines(folder / "command") == read_lines(folder / "single")


def test_a_process_that_has_shared_results_leaves_gloo_time_before_it_exits(monkeypatch):
    at_exit, processes = [], shards.Processes()
    monkeypatch.setattr(shards.atexit, "register", lambda *call: at_exit.append(call))
    monkeypatch.setattr(shards.distributed, "all_gather_object", lambda into, own: into.__init__([own, (None, None)]))
    shards._pause_at_exit.cache_clear()
    assert processes.on_main(lambda: "alone") == "alone" and not at_exit
    processes.count = 2
    assert [processes.on_main(lambda: "shared") for _ in range(2)] == ["shared", "shared"]
    assert at_exit == [(time.sleep, shards.PAUSE_SECONDS)]


if __name__ == "__main__":
    sys.exit(work(*map(Path, sys.argv[1:])))
