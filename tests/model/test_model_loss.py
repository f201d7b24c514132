"""The loss, its settings and the projectors."""

import model_fixtures
import pytest
import torch
from plain_method import QUESTIONS, Plain, batch, chat, close, padded, user
from transformers import Trainer, TrainingArguments

each_pair, one_pair = model_fixtures.each_pair, model_fixtures.one_pair
TARGETS = [[50, 60, 70, 80, 90], [100], [110, 120, 130]]


def labelled(prompts, side="right"):
    pairs = list(zip(prompts, TARGETS, strict=True))
    labels = padded([[-100] * len(prompt) + target for prompt, target in pairs], -100, side)
    return {**batch([prompt + target for prompt, target in pairs], side), "labels": labels}


def examples(plain, side="right"):
    return labelled([plain.prompt(question)[0] for question in QUESTIONS], side)


def assert_same_losses_and_gradients(model, output, expected):
    close({name: output[name] for name in expected}, expected)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    close(torch.autograd.grad(output.loss, trained), torch.autograd.grad(expected["loss"], trained), 1e-3)


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_loss_follows_the_formulas(each_pair, side):
    model, plain = each_pair
    assert_same_losses_and_gradients(model, model(**examples(plain, side)), plain.losses(QUESTIONS, TARGETS))


@pytest.mark.parametrize(
    "settings",
    [
        {"distance": "sum"},
        {"lm_reduction": "sum"},
        {"detach_align_target": False},
        {"projector": "linear"},
        {"projector": "residual"},
        {"projector": "residual", "distance": "sum", "detach_align_target": False},
        {"assistant_cue": "The answer is ("},
        {"thought_size": 7.5},
        {"initial_gain": "one"},
        {"slot_position": "answer"},
        {"num_thoughts": 1},
        {"placeholder_token_id": 77},
        {"lambda_align": 0, "lambda_cycle": 2},
        {"base_instruction": "", "assistant_instruction": ""},
        {"base_instruction": "{{ 1 + 1 }} 'é\" \\n %}", "assistant_instruction": "Plan."},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_each_setting(make_model, settings):
    model = make_model(**settings)
    assert {name: getattr(model.config, name) for name in settings} == settings
    plain = Plain(model)
    assert_same_losses_and_gradients(model, model(**examples(plain)), plain.losses(QUESTIONS, TARGETS))


def test_with_plain_strings_the_first_label_ends_the_question(each_pair):
    model, plain = each_pair
    output = model(**labelled(model.tokenizer(QUESTIONS)["input_ids"]))
    assert_same_losses_and_gradients(model, output, plain.losses(QUESTIONS, TARGETS))


@pytest.mark.parametrize("masked", [0, 1, 3])
def test_labels_on_the_whole_row_never_count_slots_or_padding(each_pair, masked):
    model, plain = each_pair
    inputs = examples(plain)
    inputs["labels"] = inputs["input_ids"].index_fill(1, torch.arange(masked), -100)
    terms = []
    for question, target in zip(QUESTIONS, TARGETS, strict=True):
        (ids, start), log_probs = plain.prompt(question), plain.logits(question, target).log_softmax(-1)
        counted = [*range(max(masked, 1), start), *range(start + 4, len(ids + target))]
        terms += [log_probs[index - 1, (ids + target)[index]] for index in counted]
    close(model(**inputs).lm_loss, -torch.stack(terms).mean())


@pytest.mark.parametrize("slotted", [True, False])
def test_labels_on_every_reply_leave_the_thoughts_at_the_last_question(each_pair, slotted):
    model, plain = each_pair
    turns = [user(QUESTIONS[1]), {"role": "assistant", "content": "7"}, user(QUESTIONS[0])]
    ids = chat(model.tokenizer, turns)["input_ids"][0].tolist()
    ids = ids if slotted else [index for index in ids if index != model.config.slot_token_id]
    ids, labels = torch.tensor([ids + TARGETS[0]]), torch.tensor([[-100] * len(ids) + TARGETS[0]])
    expected = model(ids, labels=labels)
    earlier = len(plain.encode(plain.head + QUESTIONS[1] + plain.tail))
    labels[0, earlier] = ids[0, earlier]
    output = model(ids, labels=labels)
    close(output.logits, expected.logits)
    assert output.lm_loss != expected.lm_loss


def test_a_gap_in_a_replys_labels_does_not_lengthen_the_question(one_pair):
    model, plain = one_pair
    inputs = labelled(model.tokenizer(QUESTIONS)["input_ids"])
    inputs["labels"][inputs["labels"] == 70] = -100
    close(model(**inputs).cycle_loss, plain.losses(QUESTIONS, TARGETS)["cycle_loss"])


def test_with_no_thoughts_the_loss_is_the_bases_own(each_pair):
    model, plain = each_pair
    output = model(**examples(plain), num_thoughts=0)
    close(output.loss, plain.base(**labelled([plain.prompt(question, 0)[0] for question in QUESTIONS])).loss)
    assert output.align_loss == output.cycle_loss == 0


def test_a_batch_without_labels_has_a_finite_loss(one_pair):
    model, plain = one_pair
    inputs = examples(plain)
    output = model(**{**inputs, "labels": torch.full_like(inputs["labels"], -100)})
    assert output.lm_loss == 0
    close(output.align_loss, plain.losses(QUESTIONS, TARGETS)["align_loss"])


def test_the_stock_trainer_averages_over_accumulated_steps(one_pair, make_model, tmp_path):
    plain = one_pair[1]
    row = {name: value[0] for name, value in examples(plain).items()}
    sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "max_steps": 1}
    arguments = TrainingArguments(tmp_path, use_cpu=True, save_strategy="no", disable_tqdm=True, **sizes)
    logged = Trainer(make_model(), arguments, train_dataset=[row, row]).train().training_loss
    assert logged == pytest.approx(plain.losses(QUESTIONS[:1], TARGETS[:1])["loss"].item(), rel=1e-4)


def test_only_the_projectors_are_trained(each_pair):
    trained = {name.split(".")[0] for name, parameter in each_pair[0].named_parameters() if parameter.requires_grad}
    assert trained == {"forward_projector", "reverse_projector"}


@pytest.mark.parametrize("assistant", ["qwen2", "gpt2"])
def test_the_residual_skip_is_the_identity_only_between_equal_widths(make_model, assistant):
    model = make_model("llama", assistant, projector="residual")
    d_a, d_b = model.assistant.config.hidden_size, model.base.config.hidden_size
    for projector, d_in, d_out in ((model.forward_projector, d_a, d_b), (model.reverse_projector, d_b, d_a)):
        assert projector(torch.ones(2, 3, 5, d_in)).shape == (2, 3, 5, d_out)
        size = 16 * (d_in + d_out) + 2 * d_out + (0 if d_in == d_out else d_in * d_out)
        assert sum(parameter.numel() for parameter in projector.parameters()) == size


@pytest.mark.parametrize(
    ("family", "gain", "rms"),
    [("llama", "embedding", 0.2), ("gemma2", "embedding", 0.2 * 40**0.5), ("llama", "one", 1)],
)
@pytest.mark.parametrize("projector", ["residual", "anchored"])
def test_new_thoughts_are_as_large_as_the_bases_embeddings(make_model, family, gain, rms, projector):
    model = make_model(family, initial_gain=gain, projector=projector)
    thoughts = model.think(**chat(model.tokenizer, *QUESTIONS))
    assert thoughts.square().mean().sqrt().item() == pytest.approx(rms, rel=0.03)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_activation_checkpointing_recomputes_layers_and_keeps_the_gradients(make_model, family):
    model = make_model(family).train()
    plain, mlp = Plain(model), next(module for name, module in model.base.named_modules() if name.endswith("mlp"))
    for switch, runs in ((model.activation_checkpointing_enable, 2), (model.activation_checkpointing_disable, 1)):
        switch()
        with model_fixtures.calls(mlp) as seen:
            assert_same_losses_and_gradients(model, model(**examples(plain)), plain.losses(QUESTIONS, TARGETS))
        assert len(seen) == runs
