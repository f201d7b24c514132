"""What may be published of a config, of results and of a run's notes. A text that is not listed here stays behind."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from ...configuration_cyclecot import CycleCoTConfig
from ...model.backbones import ROLES
from ...model.checkpoint import OUR_CLASSES
from ...model.published import OWN_DATA, without_paths
from ..data import BENCHMARKS, word_problems
from ..data.own_data import BUILT_IN

Fields = dict[str, Any]

OWN_TITLE = "its author's data"
# A benchmark that a user has registered has no card of its own.
SHIPPED = {
    task.name: task
    for task in (word_problems.TASK, *(one.task for one in BENCHMARKS.values()))
    if task.card != OWN_DATA
}
OF_TRANSFORMERS = ("model_type", "architectures", "auto_map", "dtype", "transformers_version")
OF_MODEL = (
    *("projectors_sha256", "dtype", "assistant_dtype", "quantization", "method", "projector", "adapters"),
    *("states_position", "thought_layers"),
    *(f"{role}_{name}" for role in ROLES for name in ("model", "revision", "fingerprint")),
)
OF_PROMPT = ("base_instruction", "assistant_instruction", "assistant_cue", "system_prompt", "chat_template_kwargs")
# The openings of notes, with # for a number and @ for a benchmark. Of a note, only the words that match are kept.
NOTES = (
    r"@'s training set is partial: # of the published # rows",
    r"@( \((train|validation|test)\))? has # rows, not the published #, so scores cannot be compared with published "
    r"ones",
    r"@ has no training set: its train and validation splits are @'s",
    r"@'s (training|train|validation|test) (set is absent|split cannot be read)",
    r"@ was read at the commit [0-9a-f]{40}",
    r"This copy of @ is not in the official order, so its test rows are not the paper's",
    r"Left out # of @'s (train|validation) rows as malformed",
    r"Left out # of the (train|validation) rows, whose questions are also in the (validation or )?(test|validation) "
    r"split",
    r"Left out # of the # (training|validation) examples, as longer than (max_length|the \w+'s context) "
    r"\(#( tokens)?\)",
    r"Held out # of the rows as the test split, with a fixed seed",
    r"# test rows are too few to decide much: an accuracy may be out by # points either way",
    r"The base wrote the rationales\. It solved # of the # train rows in # (try|tries), and the others were left out",
    r"This model ends below its base alone on # validation rows: # % against # %",
    r"It started from a checkpoint( that was trained on @\. That data's credit and terms apply too)?",
)


def public_notes(notes: Iterable[str]) -> list[str]:
    known = (name for task in SHIPPED.values() for name in (task.title, task.name, task.hub_id) if name)
    names = "|".join(map(re.escape, known))
    forms = [form.replace("#", r"\d[\d,.]*").replace("@", f"(?:{names})") for form in NOTES]
    return list(dict.fromkeys(f"{found[0]}." for note in notes for form in forms if (found := re.match(form, note))))


def only(fields: Fields, texts: Collection[str] = ()) -> Fields:
    """The numbers, and of all else the fields named in `texts`."""
    return {name: value for name, value in fields.items() if name in texts or isinstance(value, int | float | None)}


def public_config(config: Fields) -> Fields:
    """What the model needs in order to run. A subclass's own code may need any field."""
    is_subclass = not set(config.get("auto_map", {}).values()) <= set(OUR_CLASSES)
    kept = only(config, config if is_subclass else (*CycleCoTConfig.settings(), *OF_TRANSFORMERS))
    return without_paths(kept, kept.get("task_name") in BUILT_IN)


def public_results(results: Fields, config: Fields) -> Fields:
    """`config` is the public one. A user's test rows may have other labels, and a prompt that lists those."""
    kept = only(results, ("kind", "thoughts", "device", "versions", "accuracy_by_seed"))
    kept["notes"] = public_notes(results.get("notes", ()))
    kept["generation"] = only(results.get("generation", {}), ["sampling_seeds"])
    data, texts = results.get("data", {}), ["kind", "answer_kind", "target_format", "split"]
    name = data.get("task", "")
    hub_id = BENCHMARKS[name].task.hub_id if name in BENCHMARKS else "generated"
    is_built_in = name in BUILT_IN and data.get("source", hub_id) in ("data_dir", hub_id)  # or a file named like one
    if is_built_in:
        texts += ["task", "source", "test_fingerprint", "examples_sha256"]
    kept["data"] = {"task": OWN_DATA} | only(data, texts) | {"train_task": config.get("task_name")}
    backbones = {field: config.get(field) for role in ROLES if (field := f"{role}_model") in results.get("model", {})}
    kept["model"] = only(results.get("model", {}), (*OF_MODEL, *OF_PROMPT) if is_built_in else OF_MODEL) | backbones
    if "by_label" in results:
        known = results["by_label"] if name in SHIPPED and is_built_in else config.get("answer_labels") or ()
        kept["by_label"] = {label: row for label, row in results["by_label"].items() if label in known}
        confusions = results.get("confusions", ())
        kept["confusions"] = [one for one in confusions if one["answer"] in known and one["prediction"] in known]
    if results.get("constraint"):
        kept["constraint"] = only(results["constraint"], ["kind"])
    if "metric" in results:
        function = re.fullmatch(r"(?:.*:)?(\w+( \(\w+\))?)", results["metric"])
        kept["metric"] = function[1] if function else "The author's metric"
    return kept
