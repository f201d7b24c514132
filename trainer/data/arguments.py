"""The settings that choose a dataset and say how to read it."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from ...model.errors import CycleCoTError
from ..system.flags import flag
from .example import AnswerKind, TargetFormat


@dataclass
class DataArguments:
    dataset: str = flag(
        "word_problems",
        "A benchmark (gsm8k, asdiv_aug, aqua, strategyqa, commonsenseqa, date_understanding, svamp, svamp_1000, "
        "banking77), the generated word_problems, a file, a folder, or a Hub id.",
    )
    data_dir: str | None = flag(None, "Read benchmarks from this folder instead of the Hub.")
    eval_dataset: str | None = flag(None, "A benchmark, file, folder or Hub id that replaces the test split.")
    dataset_config: str | None = flag(None, "The config of a Hub dataset, or the sheet of a workbook.")
    dataset_split: str | None = flag(None, "Use only this split of a Hub dataset or folder, as if it were one file.")
    question_column: str | None = flag(None, "The column of questions, if it has no usual name.")
    answer_column: str | None = flag(
        None, "The column of answers, if it has no usual name. With commas, one column of 0 and 1 for each label."
    )
    rationale_column: str | None = flag(None, "The column of worked steps, if it has no usual name.")
    choices_column: str | None = flag(None, "The column that lists the options, if it has no usual name.")
    context_column: str | None = flag(
        None, "The column of text to put before each question, or several with commas between them: table,text."
    )
    answer_kind: AnswerKind | None = flag(None, "How answers are compared. By default it is inferred from them.")
    decimal_mark: Literal["point", "comma"] | None = flag(
        None,
        "The decimal mark of the answers, where they do not show it: 1,250 is 1250 with point, and 1.25 with comma.",
    )
    base_instruction: str | None = flag(None, "What the base is told, in place of the task's instruction.")
    assistant_instruction: str | None = flag(None, "What the assistant is told, in place of the task's instruction.")
    encoding: str | None = flag(None, "The encoding of your text files, such as cp1250. By default it is detected.")
    id_column: str | None = flag(None, "The column that names each row, if it has no usual name.")
    test_size: float | None = flag(
        None, "The share of rows to hold out for the test, or their number. By default a tenth, and at most 1,000."
    )
    target_format: TargetFormat | None = flag(
        None, 'Train on the steps and "The answer is ...", or on the reply as written. By default it is inferred.'
    )
    system_prompt: str | None = flag(None, "The base's system message, for rows that have none of their own.")
    chat_template_kwargs: str | None = flag(
        None, """Options of the base's chat template, in JSON: '{"enable_thinking": false}'."""
    )
    replies: Literal["all", "last"] | None = flag(None, "Which replies of a chat are targets. By default, all.")

    def __post_init__(self) -> None:
        if isinstance(self.context_column, (list, tuple)):  # one text, as in stored results and studies' ids
            self.context_column = ",".join(self.context_column)
        if self.chat_template_kwargs is not None:
            self.chat_template_kwargs = json.dumps(template_options(self.chat_template_kwargs), sort_keys=True)


def template_options(given: str | dict[str, Any] | None) -> dict[str, Any] | None:
    """The value of --chat_template_kwargs."""
    try:
        options = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        options = given
    if not isinstance(options, dict | None):
        raise CycleCoTError("""--chat_template_kwargs must be a JSON object, such as '{"enable_thinking": false}'.""")
    return options
