"""The benchmarks in both shapes, with rows written for these tests, and the real files where they are at hand."""

import json
import re
from collections import Counter
from functools import cache
from itertools import combinations
from pathlib import Path

import datasets
import pytest
from benchmark_rows import (
    HUB,
    gsm8k,
    lines,
    write_files,
)
from hub_fixtures import COMMIT, pretend_commit

from cyclecot import CycleCoTError
from cyclecot.trainer.data import BENCHMARKS, DataArguments, load_data
from cyclecot.trainer.publishing.allowed import public_notes

DATA_DIR = Path(__file__).parents[3] / "shared" / "data"
real = pytest.mark.skipif(not DATA_DIR.is_dir(), reason="the benchmarks' files are not beside the checkout")
SPLITS = ("train", "validation", "test")


TARGETS = {
    "gsm8k": "It is 2*600 = 1,200.\nThe answer is 1200.",
    "asdiv_aug": "3-9=-6\nThe answer is -6.",
    "aqua": "1 + 1 = 2\nThe answer is (B).",
    "strategyqa": "One.\nTwo.\nThe answer is no.",
    "commonsenseqa": "The answer is (B).",
    "date_understanding": "It is 2*600 = 1,200.\nThe answer is 1200.",
    "svamp": "(4 + 2) * 10 = 60\nThe answer is 60.",
    "banking77": "The answer is card_arrival.",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The files above in a folder, and the same rows on a stand-in for the Hub."""
    write_files(tmp_path)

    def load_dataset(*key, revision):
        assert revision == COMMIT
        return {split: datasets.Dataset.from_list(rows) for split, rows in HUB[key].items()}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    pretend_commit(monkeypatch)
    return tmp_path


@pytest.mark.parametrize("name", [name for name in BENCHMARKS if name != "svamp_1000"])
def test_the_hub_and_the_files_give_the_same_examples(folder, name):
    hub, files = load_data(DataArguments(name)), load_data(DataArguments(name, str(folder)))
    for split in SPLITS:
        assert hub.split(split) == files.split(split)
    assert {example.target for example in hub.split("train")} == {TARGETS[name]}
    assert any("not the published" in note for note in hub.notes)
    assert f"{hub.task.hub_id} was read at the commit {COMMIT}." in public_notes(hub.notes)
    assert (hub.task.card, hub.describe()["source"]) == (name, hub.task.hub_id)
    assert str(folder) not in json.dumps([files.describe(), files.notes])


def test_all_of_svamp_is_scored_after_training_on_rows_that_only_a_file_holds(folder):
    hub, files = load_data(DataArguments("svamp_1000")), load_data(DataArguments("svamp_1000", str(folder)))
    assert hub.split("test") == files.split("test") and len(hub.split("test")) == 25
    example = files.split("train")[0]
    assert (example.question[3:], example.target) == ("'s pen is $4, or 0.5%.", "(4 + 2) * 0.5 = 3\nThe answer is 3.")
    with pytest.raises(CycleCoTError, match=r"not on the Hub\. Pass --data_dir with extra/mawps"):
        hub.split("train")


def test_dates_are_shuffled_and_trained_on_gsm8k(folder):
    data = load_data(DataArguments("date_understanding"))
    assert {e.choices["ABCDE".index(e.answer)] for e in data.split("test")} == {"01/01/2001"}
    assert len({e.answer for e in data.split("test")}) == 5
    assert (data.task.kind, data.train_task) == ("choice", BENCHMARKS["gsm8k"].task)
    assert "no training set" in data.notes[0]


def test_stories_and_templates_stay_on_one_side(folder):
    for name in ("svamp", "asdiv_aug"):
        data = load_data(DataArguments(name))
        stories = [{re.sub(r"\d+", "", e.question) for e in data.split(split)} for split in SPLITS]
        assert not any(one & other for one, other in combinations(stories, 2))


def test_what_differs_from_the_paper_is_noted(folder):
    assert any("not in the official order" in note for note in load_data(DataArguments("strategyqa")).notes)
    notes = " ".join(load_data(DataArguments("aqua", str(folder))).notes)
    assert "partial: 20 of the published 97,467" in notes and "Left out 1 of the train rows" in notes


def test_an_absent_training_set_still_lets_the_test_rows_be_scored(folder):
    (folder / "asdiv_aug/train.jsonl").unlink()
    data = load_data(DataArguments("asdiv_aug", str(folder)))
    assert len(data.split("test")) == 5 and "training set is absent" in data.notes[0]
    for split in ("train", "validation"):
        with pytest.raises(CycleCoTError, match="--eval_dataset asdiv_aug"):
            data.split(split)
    other = load_data(DataArguments("commonsenseqa", str(folder), eval_dataset="asdiv_aug"))
    assert (other.train_task.kind, other.task.kind, other.split("test")) == ("choice", "number", data.split("test"))


def test_a_malformed_training_row_does_not_block_the_test_rows(folder):
    whole, file = load_data(DataArguments("gsm8k", str(folder))), folder / "gsm8k/train.jsonl"
    good, bad = file.read_text().rstrip() + "\n", '{"question": "q", "answer": "7"}\n'
    file.write_text(good + bad)
    data = load_data(DataArguments("gsm8k", str(folder)))
    assert all(data.split(split) == whole.split(split) for split in SPLITS)
    assert any("Left out 1 of GSM8K's train rows as malformed, such as line" in note for note in data.notes)
    for rest, message in [(bad * 5, "no row of GSM8K"), ('{"question": ', "not valid JSON")]:
        file.write_text(good + rest)
        data = load_data(DataArguments("gsm8k", str(folder)))
        assert data.split("test") == whole.split("test") and str(folder) not in str(data.notes)
        for split in ("train", "validation"):
            with pytest.raises(CycleCoTError, match=message):
                data.split(split)


def test_bad_folders_rows_and_flags(folder):
    (folder / "gsm8k/test.jsonl").write_text(lines([gsm8k(1), {"question": "q", "answer": "7"}]))
    for args, message in [
        (DataArguments("gsm8k", str(folder)), r"test\.jsonl, line 2: this is no row of GSM8K"),
        (DataArguments("gsm8k", str(folder / "nowhere")), "is not a folder"),
        (DataArguments("gsm8k", str(folder / "aqua")), "has no file of GSM8K"),
        (DataArguments("gsm8k", question_column="q"), "--question_column is for your own data"),
    ]:
        with pytest.raises(CycleCoTError, match=message):
            load_data(args)


@cache
def load_real(name):
    return load_data(DataArguments(name, str(DATA_DIR)))


@real
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("gsm8k", {"train": 7217, "validation": 256, "test": 1319}),
        ("asdiv_aug", {"test": 1038}),
        ("aqua", {"train": 2724, "validation": 254, "test": 254}),
        ("strategyqa", {"train": 1649, "validation": 183, "test": 458}),
        ("commonsenseqa", {"train": 9485, "validation": 256, "test": 1221}),
        ("date_understanding", {"test": 369}),
        ("svamp", {"train": 623, "validation": 70, "test": 307}),
        ("svamp_1000", {"train": 2882, "validation": 256, "test": 1000}),
        ("banking77", {"train": 9718, "validation": 256, "test": 3080}),
    ],
)
def test_real_splits(name, sizes):
    """These sizes are in the docs. A change to them needs a new version of the task."""
    splits = {split: load_real(name).split(split) for split in sizes}
    assert {split: len({e.id for e in examples}) for split, examples in splits.items()} == sizes
    questions = [{re.sub(r"\W", "", e.question.lower()) for e in examples} for examples in splits.values()]
    assert not any(one & other for one, other in combinations(questions, 2))
    assert not any("<<" in e.target or "####" in e.target for e in splits["test"])


@real
def test_real_answers():
    assert list(Counter(e.answer for e in load_real("banking77").split("train", 2310)).values()) == [30] * 77
    assert sum(e.answer.startswith("-") for e in load_real("asdiv_aug").split("test")) == 59
    assert Counter(e.answer for e in load_real("strategyqa").split("test")) == {"yes": 221, "no": 237}
    assert max(Counter(e.answer for e in load_real("date_understanding").split("test")).values()) < 369 / 4


@real
@pytest.mark.parametrize("story", ["Paco", "Danny", "Razorback", "grasshopper", "push-ups", "Ferris", "Buckingham"])
def test_real_svamp_stories_are_in_one_split(story):
    assert sum(any(story in e.question for e in load_real("svamp").split(split)) for split in SPLITS) == 1
