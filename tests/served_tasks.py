"""What the tests of `cyclecot serve` ask, and their oracle."""

import torch

LABELS = ["card lost", "card", "apples", "the total number"]
SCHEMA = {
    "type": "object",
    "properties": {"size": {"enum": ["small", "large"]}, "urgent": {"type": "boolean"}},
    "required": ["size", "urgent"],
    "additionalProperties": False,
}


def user(text):
    return [{"role": "user", "content": text}]


CHATS = [user("Tom has 12 apples. " * n + f"What is {n} + 1? é <|eot|>") for n in range(3)]
CHATS += [[{"role": "system", "content": "Count."}, *user("Why?"), {"role": "assistant", "content": "7"}, *user("So?")]]


def generated(model, chat, count, tokenizer=None):
    """The greedy text of a model's own `generate`, and that call's new ids and logits."""
    tokenizer = tokenizer or model.tokenizer
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    output = model.generate(
        **inputs, max_new_tokens=count, do_sample=False, return_dict_in_generate=True, output_logits=True
    )
    ids = output.sequences[0, inputs["input_ids"].shape[1] :].tolist()
    return tokenizer.decode(ids, skip_special_tokens=True), ids, torch.cat(output.logits)
