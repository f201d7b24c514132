"""The checkpoint's tokenizer: the backbone's own, with a chat template that adds the instruction and the slots."""

import datetime
import json
import re
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import PreTrainedModel, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from .errors import CycleCoTError

# A noncharacter. Written into a special token's text, it keeps that text from being read as the token, and the
# tokenizer's normalizer then removes it. So what a user types is tokenized as text, unchanged.
BREAK = "\ufdd0"

# Templates that write today's date get this one, the default of Llama 3's.
FIXED_DATE = datetime.datetime(2024, 7, 26)

# For a backbone that has no chat template.
PLAIN_TEMPLATE = (
    "{{- bos_token if bos_token and bos_token != eos_token else '' }}"
    "{%- for message in messages %}"
    "{%- if message['role'] == 'user' %}{{- 'Question: ' + message['content'] + '\\n' }}"
    "{%- elif message['role'] == 'assistant' %}{{- 'Answer: ' + message['content'] + '\\n\\n' }}"
    "{%- else %}{{- message['content'] + '\\n\\n' }}{%- endif %}"
    "{%- endfor %}"
    "{%- if add_generation_prompt %}{{- 'Answer:' }}{%- endif %}"
)

RESERVED = ("messages", "add_generation_prompt", "cyclecot", "rewritten", "self", "loop", "true", "false", "none")

# Rewrites `messages` for the backbone's template, which follows it.
PRELUDE = """\
{%- macro strftime_now(format) -%}
    {%- set date = namespace(text=format) -%}
    {%- for code, value in cyclecot.date -%}{%- set date.text = date.text | replace(code, value) -%}{%- endfor -%}
    {{- date.text -}}
{%- endmacro -%}
{%- if cyclecot.system and messages[0]['role'] not in ('system', 'developer') -%}
    {%- set messages = [{'role': 'system', 'content': cyclecot.system}] + messages -%}
{%- endif -%}
{%- set rewritten = namespace(messages=[], question=-1, last=messages | length - 1, text='', system='') -%}
{%- for message in messages -%}
    {%- if message['role'] == 'user' -%}{%- set rewritten.question = loop.index0 -%}{%- endif -%}
{%- endfor -%}
{%- for message in messages -%}
    {%- set content = message['content'] or '' -%}
    {%- if content is not string and content | selectattr('text', 'undefined') | list -%}
        {{- raise_exception('A CycleCoT model reads text only.') -}}
    {%- endif -%}
    {%- set rewritten.text = content if content is string else content | map(attribute='text') | join -%}
    {%- for token in cyclecot.special -%}
        {%- set rewritten.text = rewritten.text | replace(token, token[0] + cyclecot.mark + token[1:]) -%}
    {%- endfor -%}
    {%- if loop.index0 == rewritten.question -%}
        {%- set rewritten.text = cyclecot.instruction + rewritten.text | trim + cyclecot.after_question -%}
    {%- elif loop.index0 == rewritten.question + 1 and message['role'] == 'assistant' -%}
        {%- set rewritten.text = cyclecot.before_answer + rewritten.text -%}
    {%- endif -%}
    {%- if cyclecot.joins_system and message['role'] == 'system' -%}
        {%- set rewritten.system = rewritten.system + rewritten.text + '\\n\\n' -%}
    {%- else -%}
        {%- set text = rewritten.system + rewritten.text -%}
        {%- set rewritten.system = '' -%}
        {%- set content = [{'type': 'text', 'text': text}] if cyclecot.as_parts else text -%}
        {%- set rewritten.messages = rewritten.messages + [dict(message, content=content)] -%}
    {%- endif -%}
{%- endfor -%}
{%- set messages = rewritten.messages -%}
{{- '' }}"""

POSTLUDE = "{{ cyclecot.before_answer if add_generation_prompt and rewritten.question == rewritten.last else '' }}"


def merged_settings(model: PreTrainedModel) -> dict[str, Any]:
    """Of a model from `cyclecot export --merge`: the task and the prompt that it was trained with."""
    return getattr(model.config, "cyclecot", {})


def own_template(tokenizer: PreTrainedTokenizerBase, model: PreTrainedModel) -> str:
    """Its chat template, without an instruction of ours."""
    stored = merged_settings(model).get("base_chat_template")
    return stored or (tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE)


def special_tokens(tokenizer: PreTrainedTokenizerBase) -> dict[int, str]:
    return {index: token.content for index, token in sorted(tokenizer.added_tokens_decoder.items()) if token.special}


def instruction_block(instruction: str) -> str:
    """What stands before the question."""
    return f"{instruction.strip()}\n\n" if instruction.strip() else ""


def escape(text: str, tokenizer: PreTrainedTokenizerBase) -> str:
    """Keep special tokens in `text` from being read as such, as the template does for every message."""
    for token in special_tokens(tokenizer).values():
        text = text.replace(token, token[0] + BREAK + token[1:])
    return text


def check_template_options(options: Any) -> None:
    """Their names become variables of a template, and their values its literals."""
    if not isinstance(options, dict):
        raise CycleCoTError('chat_template_kwargs must be a mapping, such as {"enable_thinking": false}.')
    for name, value in options.items():
        if not re.fullmatch(r"[a-z]\w*", str(name), re.ASCII) or name in RESERVED:
            raise CycleCoTError(f"{name!r:.60} cannot be an option of a chat template. Remove it.")
        if not isinstance(value, str | int | None):
            raise CycleCoTError(f"The template's option {name} must be a text, a whole number, true or false.")


def _shows(tokenizer: PreTrainedTokenizerBase, own: str, role: str, as_parts: bool) -> bool:
    """Some templates refuse a system message, and one for images may drop a message that is a plain string."""
    turns = [(role, BREAK), *[("user", "?")] * (role != "user")]
    chat = [{"role": who, "content": [{"type": "text", "text": text}] if as_parts else text} for who, text in turns]
    with suppress(TemplateError, TypeError):
        return BREAK in tokenizer.apply_chat_template(chat, chat_template=own, tokenize=False)  # type: ignore[arg-type]
    return False


def chat_template(
    tokenizer: PreTrainedTokenizerBase,
    own: str,
    instruction: str,
    slots: str,
    slot_position: str,
    system: str | None = None,
    options: dict[str, Any] | None = None,
) -> str:
    """The backbone's `own` template, with the instruction and the `slots` text added to the last question.

    `system` and `options` apply where the caller gives no system message, and no option of that name.
    """
    values = {
        "system": system or "",
        "as_parts": (as_parts := not _shows(tokenizer, own, "user", False) and _shows(tokenizer, own, "user", True)),
        "joins_system": not _shows(tokenizer, own, "system", as_parts),
        "instruction": escape(instruction_block(instruction), tokenizer),
        "after_question": slots if slot_position == "question" else "",
        "before_answer": slots if slot_position == "answer" else "",
        "special": list(special_tokens(tokenizer).values()),
        "mark": BREAK,
        "date": [("%-d", str(FIXED_DATE.day)), *((f"%{c}", FIXED_DATE.strftime(f"%{c}")) for c in "aAbBdHmMSyY")],
    }
    # Jinja reads Python's literals, so an instruction stays text whatever it holds. It drops a template's last
    # newline, which the postlude would otherwise preserve.
    defaults = "".join(
        f"{{%- set {name} = {name} | default({value!a}) -%}}\n" for name, value in (options or {}).items()
    )
    return f"{{%- set cyclecot = {values!a} -%}}\n" + defaults + PRELUDE + own.removesuffix("\n") + POSTLUDE


def adapt(tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
    """A tokenizer with the same vocabulary that pads on the left and removes `BREAK`."""
    if hasattr(tokenizer, "backend_tokenizer"):  # without one, `BREAK` stays in the text and does the same job
        spec = json.loads(tokenizer.backend_tokenizer.to_str())
        remove = {"type": "Replace", "pattern": {"String": BREAK}, "content": ""}
        spec["normalizer"] = {"type": "Sequence", "normalizers": [remove, *filter(None, [spec["normalizer"]])]}
        for token in spec["added_tokens"]:
            token["normalized"] = token["normalized"] and not token["special"]
        # The generic class keeps this normalizer when it is loaded again; a family's own class builds its own.
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(json.dumps({**spec, "padding": None, "truncation": None})),
            model_max_length=tokenizer.model_max_length,
            model_input_names=["input_ids", "attention_mask"],
            clean_up_tokenization_spaces=False,
            padding_side="left",
            **tokenizer.special_tokens_map,
        )
    tokenizer.padding_side = "left"
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or next(iter(special_tokens(tokenizer).values()), None)
    return tokenizer


def spare_token(tokenizer: PreTrainedTokenizerBase, own: str, num_embeddings: int) -> int:
    """A special token with an embedding and, where there is one, no other use."""
    tokens = {index: text for index, text in special_tokens(tokenizer).items() if index < num_embeddings}
    if not tokens:
        raise CycleCoTError("A backbone's tokenizer has no special token to stand for a thought. Give it an eos token.")

    def uses(index: int) -> tuple[bool, ...]:
        ends = index in (tokenizer.eos_token_id, tokenizer.bos_token_id)
        return tokens[index] in own, ends, index in (tokenizer.pad_token_id, tokenizer.unk_token_id)

    return min(reversed(tokens), key=uses)
