"""From examples to the rows of ids that are trained on, and from rows to batches."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...model.assistants import Assistant
from ...model.backbones import context_length
from ...model.batches import IGNORE, pad, pad_with_mask
from ...model.conversations import Messages, as_messages
from ...model.errors import CycleCoTError
from ...model.prompts import Prompt, PromptFormat
from ...modeling_cyclecot import Counts, CycleCoTForCausalLM
from ..data import DataArguments, Example
from ..data.in_memory import as_records
from ..data.questions import load_questions
from ..data.reading import to_examples
from ..data.records import NoAnswersError
from ..data.splits import cut_validation

logger = logging.getLogger(__name__)

Batch = dict[str, Any]  # the arguments of `model.forward`


@dataclass(frozen=True, eq=False, slots=True)
class Row:
    """A prompt with its slots, then the target."""

    ids: np.ndarray
    prompt_length: int
    messages: Messages  # what the assistant reads

    @property
    def labels(self) -> list[int]:
        return [IGNORE] * self.prompt_length + self.ids[self.prompt_length :].tolist()


class Rows(list[Row]):
    """A dataset as the base reads it. `note` says how many examples were too long for it."""

    note: str | None = None
    examples: Sequence[Example] = ()  # one for each row


def encode(
    prompts: PromptFormat, question: str, target: str, history: Messages | None = None, tool_calls: Any = None
) -> Row:
    prompt, reply = prompts.encode_target(question, target, history, tool_calls)
    return Row(np.array(prompt + reply, dtype=np.int32), len(prompt), [*(history or ()), *as_messages(question)])


def as_examples(
    dataset: Iterable[Example | Mapping[str, Any]], target_format: Any = None, replies: str = "all"
) -> list[Example]:
    if isinstance(dataset, str | Mapping) or not hasattr(dataset, "__len__"):
        raise CycleCoTError(f"A {type(dataset).__name__} is no dataset here. Pass a Dataset or a list of rows.")
    is_table = hasattr(dataset, "features") or hasattr(dataset, "to_dict")
    rows: list[Any] = [record.fields for record in as_records(dataset)] if is_table else list(dataset)
    notes: list[str] = []
    read = iter(to_examples((row for row in rows if not isinstance(row, Example)), target_format, replies, notes))
    for note in dict.fromkeys(notes):
        logger.warning("Note: %s", note)
    # Chats may give more examples than rows, and unlabelled rows give none.
    return [*filter(None, (row if isinstance(row, Example) else next(read, None) for row in rows)), *read]


def with_or_without_answers(dataset: Any, trained: Mapping[str, Any]) -> tuple[list[Example], bool]:
    """An example for each row, and whether all have gold answers."""
    is_bare = isinstance(dataset, list | tuple) and any(isinstance(row, str | list) for row in dataset)
    with suppress(NoAnswersError):
        if not is_bare and len(examples := as_examples(dataset, trained.get("target_format"), "last")) == len(dataset):
            return examples, True
    return load_questions(DataArguments("the dataset"), trained, dataset)[1], False


def with_validation(examples: list[Example]) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and those cut from them to validate on."""
    splits = {"train": examples}
    cut_validation(splits)
    if examples and not splits["validation"]:
        raise CycleCoTError("One question cannot be split. Add rows, pass eval_dataset, or set eval_strategy='no'.")
    logger.info("Validating on %d of the %d training rows.", len(splits["validation"]), len(examples))
    return splits["train"], splits["validation"]


def encode_examples(model: CycleCoTForCausalLM, examples: Sequence[Example], max_length: int, split: str) -> Rows:
    """Encode the examples that fit whole. Cutting one would lose its slots or its answer."""
    if not examples:
        raise CycleCoTError(f"The {split} set is empty. Give it at least one example.")
    limit = min(max_length, context_length(model.base) or max_length)
    rows, kept, causes = Rows(), [], set()
    for example in examples:
        try:
            words = (example.reply or "") if example.tool_calls else example.target
            row = encode(model.prompts, example.prompt, words, example.history, example.tool_calls)
        except CycleCoTError as error:
            raise CycleCoTError(f"The {split} example {example.id or repr(example.question[:60])}: {error}") from None
        placed = model.place(row.ids.tolist(), row.messages, model.config.num_thoughts, row.prompt_length)
        if len(placed) > limit:
            causes.add(f"max_length ({limit:,} tokens)" if limit == max_length else f"the base's context ({limit:,})")
        elif (assistant := model.assistant_module) and not _can_read(assistant, placed):
            causes.add(f"the assistant's context ({assistant.limit:,})")
        else:
            rows.append(replace(row, messages=placed.messages or row.messages))
            kept.append(example)
    rows.examples = kept
    cause = " or ".join(sorted(causes))
    if not rows:
        way_out = "Raise --max_length, or shorten them" if "max_length" in cause else "Shorten them"
        raise CycleCoTError(f"Every {split} example is longer than {cause}. {way_out}.")
    if dropped := len(examples) - len(rows):
        rows.note = f"Left out {dropped:,} of the {len(examples):,} {split} examples, as longer than {cause}."
        logger.warning(rows.note)
    return rows


def _can_read(assistant: Assistant, prompt: Prompt) -> bool:
    try:
        return not prompt.slots or bool(assistant.prepare(prompt.messages, len(prompt.slots)))
    except CycleCoTError:
        return False


def collate(rows: Sequence[Row]) -> Batch:
    """The arguments of `model.forward`, padded on the right."""
    ids, labels = [row.ids.tolist() for row in rows], [row.labels for row in rows]
    input_ids, attention_mask = pad_with_mask(ids, 0, side="right")
    tensors = {"input_ids": input_ids, "attention_mask": attention_mask, "labels": pad(labels, IGNORE, side="right")}
    return tensors | {"conversations": [row.messages for row in rows]}


def size_of(batches: Sequence[Batch]) -> Counts:
    labels = [batch["labels"] for batch in batches]
    return Counts(sum(int((one != IGNORE).sum()) for one in labels), sum(map(len, labels)))


def select(batch: Batch, rows: slice) -> Batch:
    """Some rows of a batch, without the columns that only the others needed."""
    used = batch["attention_mask"][rows].any(dim=0)
    return {name: x[rows] if name in ("thoughts", "conversations") else x[rows][:, used] for name, x in batch.items()}
