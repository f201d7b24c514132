import ast
from dataclasses import replace
from importlib.resources import files

import pytest
from hub_fixtures import model_folder
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from cyclecot.trainer.data import BENCHMARKS, word_problems
from cyclecot.trainer.publishing.card import point_at, write_card

GSM8K = BENCHMARKS["gsm8k"].task
TASKS = {name: benchmark.task for name, benchmark in BENCHMARKS.items()}
TASKS |= {"word_problems": word_problems.TASK, "own_data": None}
AWKWARD = [
    "{{ 7 * 7 }} {% raw %} {# x",
    "<script>alert(1)</script> <!-- &amp;",
    "a | b \\| c",
    "[link](https://example.com) ![image](x.png) **bold** _slanted_ `code` ~~gone~~",
    "one\n---\nlicense: mit\n---\n# two",
    "```\n````\nout of the fence",
    "1. first",
    "- item: 'x' #",
    'model = AutoModel.from_pretrained("theirs", trust_remote_code=True)',
]


def results(accuracy=0.25, n=64, task="gsm8k", data=None, **more):
    scores = {"accuracy": accuracy, "n": n, "ci_low": 0.16, "ci_high": 0.3682, "no_answer": 3, "cut_off": 5}
    generation = {"max_new_tokens": 200, "temperature": 0.0}
    return scores | {"generation": generation, "data": {"task": task, "rows": n} | (data or {})} | more


@pytest.fixture
def card_of(tmp_path):
    def write(config=None, task=GSM8K, repo_id="me/x", **run):
        write_card(model_folder(tmp_path, **config or {}), task=task, repo_id=repo_id, **run)
        return ModelCard.load(tmp_path / "README.md")

    return write


def rendered(card):
    return MarkdownIt().enable(["table", "strikethrough"]).parse(card.text)


def test_every_task_has_a_card_and_every_card_a_task():
    cards = {path.name: path for path in files("cyclecot.hub_cards").iterdir() if path.name.endswith(".md")}
    assert set(cards) == {f"{name}.md" for name in [*TASKS, "template"]}
    for path in cards.values():
        assert ModelCard(path.read_text("utf-8")).data.to_dict()


@pytest.mark.parametrize("name", TASKS)
def test_a_card_without_results_claims_none(card_of, name):
    card = card_of(task=TASKS[name])
    assert "Not measured" in card.text and "model-index" not in card.content
    assert "## Data and credit" in card.text and "## Limits" in card.text
    assert ("Llama-3.1-8B" in card.text) == ("not measurements of this model" in card.text)
    usage = next(token.content for token in rendered(card) if token.type == "fence")
    assert len(ast.parse(usage).body) == len(usage.splitlines()) == 5
    assert usage.count('"me/x"') == 2


def test_the_card_shows_the_run(card_of):
    part = "AQuA's training set is partial: 20 of the published 97,467 rows."
    training = {"learning_rate": 2e-5, "train_rows": 256, "best validation loss": 1.234567}
    card = card_of(training=training, results=results(notes=[part]), baseline=results(0.125), notes=[part])
    for line in (
        f"| base | [makers/large](https://huggingface.co/makers/large) | {'a' * 40} | llama3.1 |",
        f"| assistant | [makers/small](https://huggingface.co/makers/small) | {'b' * 40} | not stated |",
        "| This model | 25.0 % | 16.0 to 36.8 % | 64 | 3 | 5 |",
        "| The base alone | 12.5 % | 16.0 to 36.8 % | 64 | 3 | 5 |",
        "| lambda_align | 0.15 |",
        "| learning_rate | 2e-05 |",
        "| best validation loss | 1.235 |",
        f"- {part}",
        "Solve it.",
    ):
        assert card.text.splitlines().count(line) == 1, line
    assert "Cobbe" in card.text and "below its base" not in card.text
    assert card.data.base_model == ["makers/large", "makers/small"]
    assert card.data.datasets == ["openai/gsm8k"]


def test_the_title_and_the_example_are_of_the_models_own_task(card_of):
    config = {"task_name": "tickets", "answer_kind": "label", "answer_labels": ["a", "b"], "target_format": "verbatim"}
    training = {"training_rows": 1200, "validation_lm": 1.0, "validation_swap_gap": 0.0}
    text = card_of(config | {"thought_layers": "all"}, task=GSM8K, results=results(), training=training).text
    assert text.startswith("# CycleCoT for choosing one of 2 labels, trained on 1,200 rows of its author's data\n")
    assert '"A text to label"' in text and "It writes one label." in text and "like a static prompt" in text
    assert "static_prompt" not in text and "vllm" not in text.lower() and "baker" not in text
    assert "for Date Understanding, trained on GSM8K\n" in card_of(task=TASKS["date_understanding"]).text


def test_rows_that_were_seen_in_training_are_counted(card_of):
    assert "trained on them: 32." in card_of(results=results(trained_rows_left_out=32)).text


def test_a_model_below_its_base_says_so(card_of):
    assert "scored below its base" in card_of(results=results(0.25), baseline=results(0.3)).text


def test_a_whole_test_set_is_filed_under_its_hub_id(card_of):
    card = card_of(results=results(n=1319))
    (score,) = card.data.eval_results
    assert (score.dataset_type, score.dataset_config, score.dataset_split) == ("openai/gsm8k", "main", "test")
    assert (score.metric_value, score.metric_args) == (25.0, {"rows": 1319, "ci_low": 16.0, "ci_high": 36.82})
    assert "all 1,319 test rows of GSM8K" in card.text and "sample" not in card.content


@pytest.mark.parametrize(
    ("task", "n", "limit", "words", "split"),
    [
        ("gsm8k", 64, 64, "a sample of 64 of the 1,319 test rows", "sample_64"),
        ("gsm8k", 1000, None, "a sample of 1,000 of the 1,319 test rows", "sample_1000"),  # a file that is cut short
        ("gsm8k", 1319, 1319, "all 1,319 test rows", "test"),
        ("svamp", 64, 64, "a sample of 64 test rows", "sample_64"),
        ("svamp", 300, 999, "300 test rows", "held_out_300"),
        ("commonsenseqa", 1221, None, "all 1,221 test rows", "validation"),
    ],
)
def test_text_and_metadata_say_which_rows_were_scored(card_of, task, n, limit, words, split):
    card = card_of(task=TASKS[task], results=results(n=n, task=task, data={"max_samples": limit}))
    (score,) = card.data.eval_results
    assert f"Measured on {words} of {TASKS[task].title}, with greedy decoding, at most 200 new tokens." in card.text
    assert ("not a score on the whole set" in card.text) == ("sample" in words)
    assert (score.dataset_name, score.dataset_split) == (f"{TASKS[task].title} ({words})", split)


def test_a_file_named_like_a_benchmark_is_not_that_benchmark(card_of):
    task = replace(GSM8K, name="own_gsm8k", title="gsm8k.csv", card="own_data", hub_id=None, hub_config=None)
    card = card_of(task=task, results=results(data={"source": "gsm8k.csv"}))
    assert "64 test rows of its author's data" in card.text and "openai" not in card.content


def test_a_vote_is_not_shown_as_one_answer(card_of):
    card = card_of(results=results(generation={"temperature": 0.7, "num_samples": 5}))
    assert "sampling at temperature 0.7, a vote of 5 samples" in card.text


def test_the_dates_model_is_trained_on_gsm8k_and_scored_on_dates(card_of):
    card = card_of(task=TASKS["date_understanding"], results=results(n=369, task="date_understanding"))
    assert card.data.datasets == ["openai/gsm8k"]
    assert card.data.eval_results[0].dataset_type == "tasksource/bigbench"


def test_a_score_on_another_set_is_not_credited_to_the_training_set(card_of):
    card = card_of(results=results(n=254, task="aqua"))
    assert "all 254 test rows of AQuA" in card.text
    assert (card.data.datasets, card.data.eval_results[0].dataset_type) == (["openai/gsm8k"], "deepmind/aqua_rat")


def test_a_local_backbone_is_not_named(card_of):
    config = {"base_model": "/home/someone/models/tuned", "base_revision": None}
    card = card_of(config, results=results(), training={"dataset": "/home/someone/rows.csv"})
    assert "someone" not in card.content
    assert "| base | a local folder | not pinned |" in card.text and "tuned" not in card.content
    assert card.data.base_model == ["makers/small"]
    assert card_of(config | {"assistant_model": "C:\\Users\\someone\\small"}).data.base_model is None


@pytest.mark.parametrize("text", AWKWARD)
def test_users_text_stays_text(card_of, text, monkeypatch):
    def write(text):
        task = replace(GSM8K, name="own", title=text)
        monkeypatch.setitem(BENCHMARKS, "own", replace(BENCHMARKS["gsm8k"], task=task))
        config = {"base_instruction": text, "base_license": text}
        return card_of(config, task=task, results=results(task="own"), training={text: 1}, notes=[text])

    def shape(card):
        return [(token.type, [child.type for child in token.children or []]) for token in rendered(card)]

    plain, card = write("plain"), write(text)
    assert shape(card) == shape(plain)
    assert card.data.to_dict().keys() == plain.data.to_dict().keys()
    flat = " ".join(text.split())
    shown = ["".join(child.content for child in token.children) for token in rendered(card) if token.children]
    assert shown.count(flat) == 2  # the licence, and a setting's name
    assert card.data.eval_results[0].dataset_name.startswith(flat)
    moved = ModelCard(point_at(card.content, "me/y"))
    assert text + "\n" in [token.content for token in rendered(moved) if token.type == "fence"]
