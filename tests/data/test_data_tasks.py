"""Labels, JSON, replies as written and chats."""

import pytest
from own_tasks import CHATS, LABELS, ORDERS, SYSTEM, TICKETS, save

from cyclecot import CycleCoTError
from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.data.questions import load_questions
from cyclecot.trainer.data.reading import to_examples
from cyclecot.trainer.evaluation import score_answer
from cyclecot.trainer.publishing.card import _layout


@pytest.fixture
def load(tmp_path):
    def load(rows, name="rows.jsonl", **flags):
        return load_data(DataArguments(save(tmp_path / name, rows), **flags))

    return load


def test_a_closed_set_is_named_and_no_steps_are_asked_for(load):
    data = load(TICKETS, "tickets.csv")
    assert (data.task.kind, data.task.labels, data.task.version) == ("label", LABELS, 3)
    assert data.task.base_instruction == "Reply with a label only. The labels are: billing, lost_card, tech support."
    assert {example.target for example in data.split("train")} == {*LABELS}


@pytest.mark.parametrize(
    ("column", "answers", "kind"),
    [
        ("label", [0, 1, 2], "label"),
        ("answer", [0, 1, 2], "number"),
        ("label", ["yes", "no"], "yes_no"),
        ("answer", ["007", "008"], "text"),
        ("answer", [f"city {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"], "text"),
    ],
)
def test_what_is_a_label(load, column, answers, kind):
    assert load([{"question": f"Q{n}", column: answers[n % len(answers)]} for n in range(30)]).task.kind == kind


def test_many_labels_are_not_listed(load):
    data = load([{"text": f"Q{n}", "intent": f"kind_{chr(97 + n % 26)}"} for n in range(90)])
    assert data.task.base_instruction == "Reply with a label only." and len(data.task.labels) == 26


def test_json_and_free_replies_are_trained_on_as_written_and_a_note_says_so(load):
    for rows, kind in ((ORDERS, "json"), (CHATS, "text")):
        data = load(rows, replies="last")
        replies = {row.get("completion") or row["messages"][-1]["content"] for row in rows}
        assert data.task.kind == kind and {example.target for example in data.split("train")} <= replies
        assert {example.target for example in to_examples(rows, replies="last")} == replies
        assert any("verbatim" in note for note in data.notes)
        assert all(one.target.startswith("The answer is") for one in load(rows, target_format="answer").split("test"))
    assert load(ORDERS).task.base_instruction == "Reply with JSON only. The keys are: item, count."


def test_word_problems_stay_as_they_were_unless_asked(load):
    rows = [{"prompt": f"{n} + 1?", "completion": f"{n} + 1 = {n + 1}"} for n in range(20)]
    data, verbatim = load(rows), load(rows, target_format="verbatim")
    assert all("\nThe answer is" in one.target for one in data.split("train"))
    assert all(one.target == f"{one.question[:-1]} = {one.answer}" for one in verbatim.split("train"))


def test_a_chat_keeps_its_messages(load):
    data = load(CHATS, replies="last")
    assert data.task.system_prompt == SYSTEM["content"]
    assert all(example.messages in [row["messages"][:-1] for row in CHATS] for example in data.split("train"))


def test_test_rows_of_another_file_get_the_prompt_of_training(load, tmp_path):
    data = load(TICKETS, eval_dataset=save(tmp_path / "few.csv", [{"text": "Help", "category": "billing"}]))
    assert (data.task.kind, data.task.labels) == ("label", LABELS)
    assert data.task.base_instruction == data.train_task.base_instruction


@pytest.mark.parametrize(("size", "rows"), [(0.4, 12), (7, 7)])
def test_the_test_rows_and_their_ids(load, size, rows):
    test = load(TICKETS, test_size=size, id_column="ref").split("test")
    assert len(test) == rows and all(example.id.startswith("T") for example in test)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"test_size": 0}, "a share between 0 and 1"),
        ({"test_size": 2.5}, "a share between 0 and 1"),
        ({"test_size": 29}, "too few of the 30 rows"),
        ({"test_size": 0.2, "eval_dataset": "word_problems"}, "these are given"),
        ({"id_column": "category", "answer_column": "ref"}, "line 1: the id 'billing' comes again"),
        ({"chat_template_kwargs": "thinking"}, "a JSON object"),
    ],
)
def test_what_is_refused(load, flags, message):
    with pytest.raises(CycleCoTError, match=message):
        load(TICKETS, **flags)


def test_an_agents_reply_is_not_the_way_to_a_label(load):
    rows = [{"text": row["text"], "label": row["category"], "response": f"Dear {row['ref']}."} for row in TICKETS]
    assert {one.target for one in load(rows).split("train")} == {*LABELS}
    steps = [row | {"reasoning": "It says so."} for row in TICKETS]
    assert "It says so." in load(steps).split("train")[0].target
    assert {one.target for one in load(steps, rationale_column="").split("train")} == {*LABELS}


def test_a_label_has_one_spelling(load):
    data = load([*TICKETS, {"text": "Help", "category": "Lost Card"}])
    assert data.task.labels == LABELS and any("'Lost Card'" in note for note in data.notes)


def test_a_free_reply_is_the_answer_as_a_whole(load, tmp_path):
    odd = ["Your total is 3 + 4 = 3", "Sure. The answer is in our FAQ."]
    rows = [{"prompt": f"Q{n}", "completion": reply} for n, reply in enumerate([*odd, "Hi Al", "Hi Bo", "Hi Cy"])]
    examples = load_data(DataArguments(save(tmp_path / "a.csv", rows)), whole_as_test=True).split("test")
    assert [one.answer for one in examples[:2]] == odd
    assert all(score_answer(one.target, one.answer, kind="text").correct for one in examples)


def test_rows_are_read_as_in_the_models_training(tmp_path):
    rows = [row | {"team": "ab"[n % 2], "options": "gift|express"} for n, row in enumerate(TICKETS)]
    columns = {"question": "text", "context": "subject", "answer": "team"}
    trained = {"task_name": "t", "answer_kind": "label", "task_columns": columns}
    first = load_data(DataArguments(save(tmp_path / "a.csv", rows)), True, trained=trained).split("test")[0]
    assert (first.prompt, first.answer) == ("Case 0\nMy bill is 0 days old", "a")
    former = load_data(DataArguments(save(tmp_path / "a.jsonl", CHATS)), True, trained={"task_name": "chats"})
    assert former.split("test")[0].messages == [
        {"role": "user", "content": "You route tickets.\n\nWhere are my 0 eggs?"}
    ]


PLAIN = {"question": "Why?", "answer": "So"}
OPTIONS = {"A": "So", "B": "No", "C": "Oh"}
MORE = {"passage": "It rains.", "system_prompt": "Be rude.", "history": CHATS[0]["messages"][-2:]}


def asked_after_training(trained_row, row):
    """The chats that `eval` and `predict` make of a row."""
    task = load_data(DataArguments(), rows=[trained_row]).task
    trained = {"answer_kind": task.kind, "task_columns": task.columns}
    scored = load_data(DataArguments(), rows=[row], trained=trained).split("test")
    return [example.messages for example in scored + load_questions(DataArguments(), trained, [row])[1]]


@pytest.mark.parametrize(
    ("trained_row", "row", "prompt"),
    [
        (PLAIN, PLAIN | MORE | OPTIONS, "Why?"),
        (PLAIN | OPTIONS, PLAIN | MORE | OPTIONS, "Why?\n(A) So\n(B) No\n(C) Oh"),
        ({"question": "(A) x (B) y", "answer": "A"}, PLAIN | {"options": "So|No"}, "Why?"),
    ],
)
def test_eval_and_predict_read_only_the_roles_of_training(trained_row, row, prompt):
    assert asked_after_training(trained_row, row) == [[{"role": "user", "content": prompt}]] * 2


def test_roles_of_training_and_chats_in_another_layout_are_read():
    chat = [{"role": "system", "content": "Be rude."}, *MORE["history"], {"role": "user", "content": "It rains.\nWhy?"}]
    assert asked_after_training(PLAIN | MORE, PLAIN | MORE) == [chat] * 2
    assert asked_after_training(CHATS[0], PLAIN | MORE | {"passage": "", "question": "It rains.\nWhy?"}) == [chat] * 2


def test_the_card_lays_out_only_a_context_that_training_had():
    columns = [load_data(DataArguments(), rows=[row]).task.columns for row in (PLAIN, PLAIN | MORE)]
    assert list(map(_layout, columns)) == [None, "<passage>\n<question>"]


def test_the_recorded_columns_are_those_of_the_training_split(tmp_path):
    rows = [PLAIN | {"question": f"Why {n}?"} for n in range(6)]
    save(tmp_path / "train.jsonl", [row | MORE for row in rows[:5]])
    save(tmp_path / "test.jsonl", rows[5:])
    columns = load_data(DataArguments(str(tmp_path))).train_task.columns
    assert columns == {"question": "question", "answer": "answer", "context": "passage", "choices": ""}
