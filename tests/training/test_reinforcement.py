"""The second stage of training."""

import json
import shutil
from statistics import fmean

import pytest
import torch
from training_tools import rows, weights

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer.cli import main
from cyclecot.trainer.data import word_problems
from cyclecot.trainer.runs.recipes import flags_from
from cyclecot.trainer.training.encoding import as_examples
from cyclecot.trainer.training.methods import Job
from cyclecot.trainer.training.methods.reinforcement import AnswerTrainer, Reinforcement

SMALL = ["--reinforce_samples", 4, "--reinforce_max_tokens", 3, "--per_device_train_batch_size", 2]


@pytest.fixture
def easy_reward(monkeypatch):
    """A random model is never right. This reward it can earn: the lower its tokens' ids, the more.

    Gives the stages that asked for it.
    """
    stages = []

    def right(self, completion_ids, **_):
        stages.append(self)
        return [1 - fmean(ids) / 1000 for ids in completion_ids]

    monkeypatch.setattr(Reinforcement, "right", right)
    return stages


def stage_for(model, folder, **settings):
    flags = flags_from({"output_dir": str(folder), "reinforce_steps": 2, "reinforce_max_tokens": 3, **settings})
    examples = as_examples(rows(4))
    job = Job(flags.training, examples, [], [])
    return Reinforcement(model, flags.run, job, 32, word_problems.TASK), job


def test_only_a_whole_right_answer_is_rewarded(make_model, tmp_path):
    stage, _ = stage_for(model := make_model(), tmp_path)
    first, second, *_ = stage.examples
    whole, cut = [9, model.tokenizer.eos_token_id], [9, 9]
    texts = ["The answer is 1.", "The answer is 1.", "The answer is 1.", "So 2"]
    assert stage.right([first, first, second, second], texts, [whole, cut, whole, whole]) == [1, 0, 0, 1]


@pytest.mark.parametrize("fast_path", [True, False])
def test_the_odds_are_those_that_the_model_samples_from(make_model, tmp_path, fast_path):
    model = make_model("gemma2")
    stage, job = stage_for(model, tmp_path, fast_path=fast_path)
    trainer, (short, long, *_) = AnswerTrainer(stage, job, tmp_path), [one.ids for one in stage.prompts.values()]
    assert (trainer._fast_path is not None) == fast_path
    gap = len(long) - len(short)
    ids = torch.tensor([[0] * gap + short + [30, 31, 32], [*long, 40, 0, 0]])
    mask = torch.tensor([[0] * gap + [1] * (len(short) + 3), [1] * (len(long) + 1) + [0, 0]])
    odds = trainer._get_per_token_logps_and_entropies(None, ids, mask, 3)[0]
    for row, (prompt, answer) in enumerate([(short, [30, 31, 32]), (long, [40])]):
        logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        expected = (logits / 0.7).log_softmax(-1)[range(len(answer)), answer]
        torch.testing.assert_close(odds[row, : len(answer)], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("settings", [{"adapters": "assistant"}, {"method": "static_prompt"}])
def test_only_what_makes_the_thoughts_moves(make_model, tmp_path, easy_reward, settings):
    model = make_model("llama", None if "method" in settings else "qwen2", **settings)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    configs = model.config.to_dict(), model.generation_config.to_dict()
    stage, job = stage_for(model, tmp_path)
    stage.train(job)
    moved = {name.partition(".")[0] for name, now in model.state_dict().items() if not torch.equal(now, before[name])}
    assert moved == ({"static_thoughts"} if "method" in settings else {"forward_projector", "assistant_adapter"})
    assert configs == (model.config.to_dict(), model.generation_config.to_dict()) and "forward" not in vars(model)


@pytest.mark.parametrize("rewards", [[1, 0, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0]])
def test_leaving_out_answers_without_an_advantage_changes_no_gradient(make_model, tmp_path, monkeypatch, rewards):
    monkeypatch.setattr(Reinforcement, "right", lambda self, **_: rewards)
    read = AnswerTrainer._get_per_token_logps_and_entropies

    def gradient_and_answers_read():
        model, gradients, counts = make_model(), [], []
        next(model.forward_projector.parameters()).register_post_accumulate_grad_hook(
            lambda weight: gradients.append(weight.grad.clone())
        )
        monkeypatch.setattr(AnswerTrainer, read.__name__, lambda *a, **k: counts.append(len(a[2])) or read(*a, **k))
        stage, job = stage_for(model, tmp_path, reinforce_steps=1, reinforce_samples=3, per_device_train_batch_size=2)
        stage.train(job)
        return gradients[-1], sum(counts)

    fast, few = gradient_and_answers_read()
    monkeypatch.delattr(AnswerTrainer, "compute_loss")
    plain, every = gradient_and_answers_read()
    assert few <= 4 and every == 6 and bool(plain.any()) == (sum(rewards) == 1)
    torch.testing.assert_close(fast, plain, atol=1e-5 * float(plain.abs().max()), rtol=1e-4)


def test_the_rewarded_answer_gains_from_a_checkpoint(command, make_model, tmp_path, easy_reward, monkeypatch, capsys):
    """The answers are fixed, and the steps so small that they follow the gradient: no draw decides the outcome."""
    good, bad = 30, 200

    def sample(self, prompts, trainer):
        right = 1 + trainer.state.global_step
        answers = [[good]] * right + [[bad]] * (4 - right)
        return {"prompt_ids": [self.prompts[name].ids for name in prompts], "completion_ids": answers, "logprobs": None}

    monkeypatch.setattr(Reinforcement, "sample", sample)
    (before := make_model(slot_position="answer")).save_pretrained(tmp_path / "start")
    flags = ["--start_from", tmp_path / "start", "--reinforce_steps", 2, "--reinforce_learning_rate", 1e-5, *SMALL]
    assert main(["train", *command(tmp_path / "out", *flags, "--max_train_samples", 1)]) == 0
    training = json.loads((tmp_path / "out" / "run.json").read_text())["finished"]["training"]
    assert (training["reward_at_start"], training["reward_at_end"]) == pytest.approx((0.8425, 0.885))
    assert "Right answers in reinforcement" in capsys.readouterr().out
    after = CycleCoTForCausalLM.from_pretrained(tmp_path / "out")
    assert after.config.bottleneck_size == 16
    (prompt,) = (one.ids for one in easy_reward[0].prompts.values())
    start, end = (one(torch.tensor([prompt])).logits[0, -1] for one in (before, after))
    assert end[good] - end[bad] > start[good] - start[bad]


def test_a_run_that_is_stopped_in_the_second_stage_ends_as_an_unbroken_one(command, tmp_path, easy_reward, monkeypatch):
    def train(name, *more):
        return main(["train", *command(tmp_path / name, "--max_steps", 2, "--reinforce_steps", 4, *SMALL, *more)])

    assert train("whole") == 0
    sample, updates = Reinforcement.sample, []

    def stopping(self, prompts, trainer):
        updates.append(trainer.state.global_step)
        if updates == [0, 1]:
            trainer._interrupt.asked = True
        return sample(self, prompts, trainer)

    monkeypatch.setattr(Reinforcement, "sample", stopping)
    assert train("broken") == 130 and train("broken", "--resume_from_checkpoint") == 0
    assert updates == [0, 1, 2, 3]
    whole, broken = (weights(CycleCoTForCausalLM.from_pretrained(tmp_path / name)) for name in ("whole", "broken"))
    torch.testing.assert_close(broken, whole, atol=1e-7, rtol=0)
    assert train("broken", "--resume_from_checkpoint", "--reinforce_samples", 5) == 2


def test_what_cannot_be_reinforced_is_refused_before_training(command, checkpoint, tmp_path, capsys):
    steps = ["--reinforce_steps", 1]
    for flags, message in [
        ([*steps, "--start_from", tmp_path], "holds no model"),
        ([*steps, "--start_from", checkpoint, "--output_dir", checkpoint], "its own --start_from"),
        ([*steps, "--method", "lora"], "leaves the base untouched"),
        ([*steps, "--reinforce_samples", 1], "2 or more"),
        ([*steps, "--reinforce_max_tokens", 5000], "leaves room for an answer"),
    ]:
        assert main(["train", *command(tmp_path, *flags)]) == 2
        assert message in capsys.readouterr().err and not list(tmp_path.glob("checkpoint-*"))


def test_a_longer_first_stage_never_takes_up_the_old_second_one(command, tmp_path, easy_reward, monkeypatch):
    def train(steps, *more):
        return main(["train", *command(tmp_path, "--max_steps", steps, "--reinforce_steps", 1, *SMALL, *more)])

    def stop(self, job):
        raise KeyboardInterrupt

    assert train(1) == 0
    short = weights(CycleCoTForCausalLM.from_pretrained(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(Reinforcement, "train", stop)
        assert train(4, "--resume_from_checkpoint") == 130
    assert train(4, "--resume_from_checkpoint") == 0
    assert not torch.equal(weights(CycleCoTForCausalLM.from_pretrained(tmp_path)), short)


def test_a_checkpoint_keeps_its_instructions_on_its_own_task_and_takes_a_moved_base(make_model, backbones, tmp_path):
    make_model(task_name="word_problems", base_instruction="Mine.").save_pretrained(tmp_path / "start")
    copy = str(shutil.copytree(backbones["llama"], tmp_path / "copy"))
    settings = {"start_from": str(tmp_path / "start"), "reinforce_steps": 1, "base_model": copy}
    same, other = (flags_from(settings | {"dataset": name}) for name in ("word_problems", "svamp"))
    assert (same.data.base_instruction, other.data.base_instruction) == ("Mine.", None)
    assert (same.model.base_model, same.model.bottleneck_size) == (copy, 16)
    with pytest.raises(CycleCoTError, match="its own instructions"):
        flags_from(settings | {"dataset": "word_problems", "eval_dataset": "aqua"})
