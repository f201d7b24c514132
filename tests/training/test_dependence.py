"""The contrastive term and the recovery of the steps, against a version that takes one row at a time."""

import pytest
import torch
from training_tools import logged, make_trainer, rows, weights

from cyclecot import CycleCoTError
from cyclecot.projectors_cyclecot import embedding_rms
from cyclecot.trainer.dependence import early_steps
from cyclecot.trainer.encoding import as_examples, collate, encode

PLAIN_STEPS = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "train_sampling_strategy": "sequential"}


@pytest.mark.parametrize(
    ("target", "steps"),
    [
        ("76 - 25 = 51\nThe answer is 51.", "76 - 25"),
        (
            "She has 2 + 3 = 5.\n\nHalf is 2.5.\nSo 2.5 + 1 = 3.5\nThe answer is 3.5.",
            "She has 2 + 3 = 5.\nHalf is 2.5.",
        ),
        ("Whales are mammals, so no.\nThe answer is no.", ""),
        ("The answer is (B).", ""),
    ],
)
def test_the_early_steps_leave_out_what_gives_the_answer_away(target, steps):
    assert early_steps(target) == steps


def one_at_a_time(model, examples):
    """The paper's loss, `contrast` and `recover`."""
    encoded = [encode(model.prompts, one.prompt, one.target) for one in examples]
    thoughts = model.forward_projector(model.assistant_states([one.prompt for one in examples], 4))
    counts, contrast, recover = [len(row.ids) - row.prompt_length for row in encoded], 0, 0
    for place, (example, row, count) in enumerate(zip(examples, encoded, counts, strict=True)):
        own, other = (model(**collate([row]), thoughts=thoughts[[k]]).lm_loss * count for k in (place, place - 1))
        contrast -= torch.stack([-own, -other]).log_softmax(0)[0]
        ids = torch.tensor(model.assistant_tokenizer.encode(example.rationale.split(" =")[0], add_special_tokens=False))
        returned = model.reverse_projector(thoughts[place]) * embedding_rms(model.assistant)
        embeddings = torch.cat([returned, model.assistant.get_input_embeddings()(ids)])
        labels = torch.cat([torch.full((4,), -100), ids])
        recover += model.assistant(inputs_embeds=embeddings[None], labels=labels[None]).loss * len(ids)
    return model(**collate(encoded)).loss, contrast / sum(counts), recover / sum(counts)


@pytest.mark.parametrize(
    ("batch", "accumulation", "fast_path", "adapters"),
    [(8, 1, True, None), (2, 4, True, "assistant"), (3, 3, False, None)],
)
def test_any_cut_gives_the_same_update(make_model, tmp_path, batch, accumulation, fast_path, adapters):
    expected = make_model(adapters=adapters)
    loss, contrast, recover = one_at_a_time(expected, as_examples(rows(7)))
    (loss + 2 * contrast + 0.5 * recover).backward()
    torch.optim.SGD([weight for weight in expected.parameters() if weight.requires_grad], lr=0.1).step()

    model = make_model(adapters=adapters)
    settings = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation, **PLAIN_STEPS}
    settings |= {"lambda_contrast": 2, "lambda_recover": 0.5, "logging_steps": 1}
    trainer = make_trainer(model, tmp_path, rows(7), fast_path=fast_path, **settings)
    trainer.train()
    torch.testing.assert_close(weights(model), weights(expected), rtol=0, atol=1e-5)
    for name, term in (("contrast", contrast), ("recover", recover)):
        assert logged(trainer, name) == [pytest.approx(term.item(), rel=1e-4)]


def test_a_model_without_the_needed_part_is_refused(make_model, tmp_path):
    with pytest.raises(CycleCoTError, match="needs a reverse projector"):
        make_trainer(make_model(method="softcot"), tmp_path, lambda_recover=1)
    with pytest.raises(CycleCoTError, match="need an assistant's thoughts"):
        make_trainer(make_model(assistant=None, method="static_prompt"), tmp_path, lambda_contrast=1)
