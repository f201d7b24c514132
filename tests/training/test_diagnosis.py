"""What validation says about the thoughts, and the rationales that the base writes itself."""

import json
from types import SimpleNamespace

import pytest
import torch
from training_tools import make_trainer, rows

from cyclecot.model.checkpoint import WEIGHTS
from cyclecot.trainer import CycleCoTTrainer
from cyclecot.trainer.cli import main
from cyclecot.trainer.evaluation import runner
from cyclecot.trainer.evaluation.diagnosis import distinct, share_between_questions, verdict
from cyclecot.trainer.generation.decoding import Completion
from cyclecot.trainer.training.encoding import as_examples, collate, encode


@pytest.mark.parametrize(("batch", "fast_path"), [(2, True), (8, True), (3, False)])
@torch.no_grad()
def test_the_gap_is_that_of_giving_the_assistant_another_question(make_model, tmp_path, batch, fast_path):
    model, validation = make_model(), rows(5, 100) + rows(1, 100)
    trainer = make_trainer(
        model, tmp_path, validation=validation, per_device_eval_batch_size=batch, fast_path=fast_path
    )
    metrics, examples = trainer.evaluate(), as_examples(validation)
    inputs = collate([encode(model.prompts, example.prompt, example.target) for example in examples])
    order = distinct([example.messages for example in examples])
    own, states = model(**inputs).lm_loss, model.assistant_states(order, 4)
    others = [order[order.index(example.messages) - 1] for example in examples]
    gap = float(model(**inputs | {"conversations": others}).lm_loss - own)
    assert abs(gap) > 1e-4 and metrics["eval_swap_gap"] == pytest.approx(gap, abs=1e-5)
    assert metrics["eval_states_variance"] == pytest.approx(share_between_questions(states), rel=1e-3)
    assert metrics["eval_thoughts_variance"] == pytest.approx(
        share_between_questions(model.forward_projector(states)), rel=1e-3
    )


def test_the_share_of_variance_is_that_of_the_part_which_varies():
    torch.manual_seed(0)
    fixed, varying = 3 * torch.randn(1, 4, 500), torch.randn(400, 4, 500)
    assert share_between_questions(fixed.expand(9, -1, -1)) == pytest.approx(0, abs=1e-12)
    assert share_between_questions(fixed + varying) == pytest.approx(1 / (1 + 9), rel=0.1)


def test_a_run_says_when_its_thoughts_act_like_a_static_prompt(command, tmp_path, capsys):
    assert "depend on the question" in verdict({"validation_lm": 1.0, "validation_swap_gap": 0.02})
    assert "static prompt" in verdict({"validation_lm": 1.0, "validation_swap_gap": -0.02})
    assert main(["train", *command(tmp_path)]) == 0  # a random assistant has nothing to say
    said = "The thoughts behave like a static prompt"
    assert said in capsys.readouterr().out and said in (tmp_path / "README.md").read_text()


@pytest.fixture
def writing(command, tmp_path, monkeypatch):
    """A base that answers sums: wrongly, then rightly without ending, then rightly for even numbers alone."""
    asked, trained = [], []
    generate, start = runner.generate_completions, CycleCoTTrainer.__init__

    def chains(reasoner, requests, args, done):
        if args.num_samples == 1:
            yield from generate(reasoner, requests, args, done)
            return
        assert reasoner.config.num_thoughts == 0 and args.effective_temperature > 0
        for index in set(range(len(requests))) - set(done):
            asked.append(index)
            n = int(reasoner.tokenizer.decode(requests[index].prompt.ids).rpartition("What is ")[2].split()[0])
            right = f"One more. The answer is {n + 1 + n % 2}."
            text, tokens = [("It is -1.", 3), (f"Cut at {n + 1}", args.max_new_tokens), (right, 9), (f"Or {right}", 9)][
                index % 4
            ]
            yield index, Completion(text, tokens, tokens == args.max_new_tokens, 0.0)

    def watch(self, model, args, *datasets, **options):
        trained.append([*datasets[0], *(datasets[1] or ())])
        start(self, model, args, *datasets, **options)

    monkeypatch.setattr(runner, "generate_completions", chains)
    monkeypatch.setattr(CycleCoTTrainer, "__init__", watch)
    (tmp_path / "sums.csv").write_text("question,answer\n" + "".join(f"What is {n} + 1?,{n + 1}\n" for n in range(80)))

    def train(name, *more):
        own = ["--dataset", tmp_path / "sums.csv", "--rationales", "self", "--states_cache_dir", tmp_path / "cache"]
        return main(["train", *command(tmp_path / name, *own, "--max_steps", 1, *more)])

    return train, asked, trained


def test_only_whole_right_chains_are_trained_on_and_other_runs_share_them(writing, tmp_path):
    train, asked, trained = writing
    assert train("first") == 0 and len(asked) == 4 * (19 + 5)
    assert trained[0] and all(one.target == f"One more. The answer is {one.answer}." for one in trained[0])
    assert all(int(one.answer) % 2 for one in trained[0])
    kept = json.loads((tmp_path / "first" / "run.json").read_text())["finished"]["training"]["training_rows"]
    assert f"It solved {kept} of the 19 train rows in 4 tries" in (tmp_path / "first" / "README.md").read_text()

    for file in tmp_path.glob("cache/rationales/*/predictions.jsonl"):  # as a kill leaves them
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
    assert train("second", "--seed", 1, "--method", "static_prompt") == 0
    assert len(asked) == 4 * (19 + 5 + 2) and trained[1] == trained[0]


def test_a_base_that_solves_nothing_gets_a_message(command, tmp_path, capsys):
    assert main(["train", *command(tmp_path, "--rationales", "self", "--rationale_max_tokens", 2)]) == 2
    assert "right answer on none of the 19 train rows" in capsys.readouterr().err


def test_with_no_solved_validation_row_the_advice_goes_on_from_the_chains(writing, tmp_path, capsys):
    train, asked, _ = writing
    (data := tmp_path / "splits").mkdir()
    (tmp_path / "sums.csv").rename(data / "train.csv")
    for name, n in (("validation", 101), ("test", 103)):
        (data / f"{name}.csv").write_text(f"question,answer\nWhat is {n} + 1?,{n + 1}\n")
    assert train("out", "--dataset", data) == 2 and "--eval_strategy no" in capsys.readouterr().err
    written = len(asked)
    assert train("out", "--dataset", data, "--eval_strategy", "no") == 0 and len(asked) == written


@pytest.mark.parametrize("wrong_with_thoughts", [True, False])
def test_a_model_that_ends_below_its_base_says_so(command, tmp_path, monkeypatch, capsys, wrong_with_thoughts):
    def answers(reasoner, requests, args, done):
        answer = 1 if wrong_with_thoughts and reasoner.config.num_thoughts else 7
        return ((index, Completion(f"It is {answer}.", 3, False, 0.0)) for index in range(len(requests)))

    monkeypatch.setattr(runner, "generate_completions", answers)
    (tmp_path / "a.csv").write_text("question,answer\n" + "".join(f"What is {n} - {n - 7}?,7\n" for n in range(80)))
    assert main(["train", *command(tmp_path / "out", "--dataset", tmp_path / "a.csv", "--check_rows", 4)]) == 0
    said = "below its base alone on 4 validation rows: 0.0 % against 100.0 %"
    for text in (*capsys.readouterr(), (tmp_path / "out" / "README.md").read_text()):
        assert (said in text) == wrong_with_thoughts


@pytest.fixture
def harmful(command, tmp_path, monkeypatch):
    """A run whose base solves the rows up to `solves`, and whose model none until it has learned the base's words."""
    state = SimpleNamespace(solves=99, tokens=5, targets=[], stop_at=None, folder=tmp_path / "out")
    start = CycleCoTTrainer.__init__

    def answers(reasoner, requests, args, done):
        if args.num_samples > 1 and state.stop_at == "sampling":
            raise KeyboardInterrupt
        for index in set(range(len(requests))) - set(done):
            is_model = reasoner.config.num_thoughts
            right = "Mine" in state.targets[-1] if is_model else index < state.solves
            yield index, Completion(f"Mine. The answer is {7 if right else 1}.", state.tokens, False, 0.0)

    def watch(self, model, args, rows, *more, **options):
        state.targets.append(rows[0].target)
        start(self, model, args, rows, *more, **options)

    def train(*more, steps="Theirs."):
        lines = "".join(f"What is {n} - {n - 7}?,{steps},7\n" for n in range(150))
        (tmp_path / "a.csv").write_text("question,rationale,answer\n" + lines)
        flags = ["--dataset", tmp_path / "a.csv", "--check_rows", 10, "--max_validation_samples", 10, "--max_steps", 1]
        return main(["train", *command(state.folder, *flags, "--states_cache_dir", tmp_path / "cache", *more)])

    monkeypatch.setattr(runner, "generate_completions", answers)
    monkeypatch.setattr(CycleCoTTrainer, "__init__", watch)
    state.train = train
    return state


def test_rationales_that_harm_an_able_base_give_way_to_its_own(harmful):
    assert harmful.train() == 0
    assert [target.split(".")[0] for target in harmful.targets] == ["Theirs", "Mine"]
    assert json.loads((harmful.folder / "results.json").read_text())["accuracy"] == 1
    card = (harmful.folder / "README.md").read_text()
    assert "--rationales self" in card and "below its base" not in card and "--overwrite" not in card
    assert harmful.train("--resume_from_checkpoint", "--rationales", "auto") == 0 and len(harmful.targets) == 2
    first = harmful.folder / "on-given-rationales"
    assert (first / WEIGHTS).read_bytes() != (harmful.folder / WEIGHTS).read_bytes()
    assert main(["ask", str(first), "What is 9 - 2?", "--max_new_tokens", "2"]) == 0


@pytest.mark.parametrize("rationales", ["given", "self"])
def test_overwriting_a_run_that_trained_twice_replaces_both_models(harmful, rationales):
    assert harmful.train() == 0 and (harmful.folder / "on-given-rationales").exists()
    assert harmful.train("--overwrite", "--rationales", rationales) == 0
    assert not (harmful.folder / "on-given-rationales").exists()


def test_resuming_with_the_given_rationales_is_told_where_their_model_is(harmful, capsys):
    assert harmful.train() == 0
    assert harmful.train("--resume_from_checkpoint", "--rationales", "given") != 0
    assert f"first model is in {harmful.folder / 'on-given-rationales'}" in capsys.readouterr().err


def test_lengthening_the_second_training_keeps_the_first_model(harmful):
    assert harmful.train() == 0
    assert harmful.train("--resume_from_checkpoint", "--max_steps", 2) == 0 and len(harmful.targets) == 3
    assert (harmful.folder / "on-given-rationales" / WEIGHTS).exists()


@pytest.mark.parametrize(
    ("flags", "may"), [([], True), (["--check_rows", 7], False), (["--rationales", "given"], False)]
)
def test_a_dry_run_tells_of_a_second_training(harmful, capsys, flags, may):
    assert harmful.train("--dry_run", *flags) == 0
    assert ("another may be trained" in capsys.readouterr().out) == may


def test_a_scored_model_is_never_replaced_by_a_later_check(harmful):
    assert harmful.train("--check_rows", 0) == 0
    assert "--check_rows 0" in (harmful.folder / "README.md").read_text()
    assert harmful.train("--resume_from_checkpoint") == 0 and len(harmful.targets) == 1


@pytest.mark.parametrize(("flags", "learned"), [([], ["Theirs", "Mine"]), (["--rationales", "given"], ["Theirs"])])
def test_a_run_that_is_stopped_between_its_trainings_resumes_either_way(harmful, capsys, flags, learned):
    harmful.stop_at = "sampling"
    assert harmful.train() == 130 and (harmful.folder / WEIGHTS).exists()
    assert "add --resume_from_checkpoint" in capsys.readouterr().err
    harmful.stop_at = None
    assert harmful.train("--resume_from_checkpoint", *flags) == 0
    assert [target.split(".")[0] for target in harmful.targets] == learned


@pytest.mark.parametrize(
    ("flags", "options", "base"),
    [
        (["--rationales", "given"], {}, {}),
        (["--format_version", 2], {}, {}),
        (["--projector", "residual"], {}, {}),
        (["--answer_kind", "text"], {}, {}),
        ([], {"steps": ""}, {}),
        ([], {}, {"solves": 7}),
        ([], {}, {"tokens": 320}),
    ],
)
def test_other_runs_below_their_base_are_kept_also_when_resumed(harmful, flags, options, base):
    vars(harmful).update(base)
    assert harmful.train(*flags, **options) == 0
    chosen = [] if "--rationales" in flags else flags
    assert harmful.train("--resume_from_checkpoint", *chosen, **options) == 0
    assert len(harmful.targets) == 1 and "below its base" in (harmful.folder / "README.md").read_text()


@pytest.mark.parametrize(("method", "has_terms"), [("cyclecot", True), ("static_prompt", False)])
def test_the_report_sets_lm_apart_from_a_loss_with_other_terms(command, tmp_path, capsys, method, has_terms):
    assert main(["train", *command(tmp_path, "--max_steps", 1, "--method", method)]) == 0
    lm = json.loads((tmp_path / "run.json").read_text())["finished"]["training"]["validation_lm"]
    assert (f"after. On the answers' tokens alone (lm): {lm:.3f}.\n" in capsys.readouterr().out) == has_terms
