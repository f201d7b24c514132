"""Filling in a model's card, from those fields of its config and its run that may be published."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from huggingface_hub import ModelCard, ModelCardData

from ...configuration_cyclecot import ADAPTED, ASSISTANTS, CUSTOM_TYPE, CycleCoTConfig
from ...model.checkpoint import WEIGHTS
from ...model.licences import NOTICES
from ...model.methods import DEFAULT_METHOD, METHODS
from ...model.published import is_hub_id
from ..data import Task
from ..data.own_data import BUILT_IN
from ..evaluation.diagnosis import verdict
from ..evaluation.results import read_results
from ..system.shell import command_line
from ..system.storage import write_text
from . import markdown, scores
from .allowed import OWN_DATA, OWN_TITLE, ROLES, SHIPPED, Fields, only, public_config, public_notes, public_results
from .command import training_command

logger = logging.getLogger(__name__)

# Not at the root, where the Auto classes would load the adapter in place of the model.
PEFT_FILES = ("peft/adapter_config.json", "peft/adapter_model.safetensors")
DATA_KEY = "cyclecot_data"  # in a card's metadata: whose rows the weights have seen


def write_card(folder: Path, own_data: bool = True, **run: Any) -> None:
    """Write README.md for the model in `folder`. Without `own_data`, it has seen only the package's benchmarks."""
    write_text(folder / "README.md", _card_in(folder, own_data, **run))


def _card_in(folder: Path, own_data: bool, **run: Any) -> str:
    config = json.loads((folder / "config.json").read_bytes())
    own_data = own_data or "cyclecot" in (config.get("base_config") or {})  # the base is from `export --merge`
    origin = "own" if own_data else _shipped((folder / WEIGHTS).read_bytes())
    return card_for(config, origin=origin, has_peft=(folder / PEFT_FILES[1]).is_file(), **run)


def _shipped(weights: bytes) -> str:
    """It names the weights, since a card may stay behind in a folder whose model is trained further."""
    return f"built-in-{hashlib.sha256(weights).hexdigest()[:16]}"


def is_of_shipped_data(card: str, weights: bytes) -> bool:
    return f"{DATA_KEY}: {_shipped(weights)}" in card.splitlines()


def public_card(path: Path) -> str:
    """The card as its author left it. One that an earlier release wrote may quote the data, and is made again."""
    text, folder = path.read_text("utf-8", "replace"), path.parent
    if f"\n{DATA_KEY}: " in text or not re.search(r"(?m)^(## Backbones|Notes from the run:|- soft-prompt)$", text):
        return text
    logger.warning("%s is from an earlier release, and may quote the data. A new card stands in for it.", path)
    results, baseline, run = (
        read_results(folder / name) if (folder / name).is_file() else {}
        for name in ("results.json", "base/results.json", "run.json")
    )
    name, finished = json.loads((folder / "config.json").read_bytes()).get("task_name"), run.get("finished") or {}
    scored = SHIPPED.get(public_results(results, {})["data"]["task"])
    task = scored if scored and name in (scored.name, scored.trained_on) else SHIPPED.get(name)
    own_data = not (task and scored and finished) or bool(run["settings"].get("start_sha256"))
    card = _card_in(folder, own_data, task=task, results=results, baseline=baseline, **finished)
    licence = re.findall(r"(?m)^license\w*: .*\n", text.partition("\n---\n")[0] + "\n")  # the author's choice
    return card.replace("\n", "\n" + "".join(licence), 1)


def card_for(
    config: Fields,
    *,
    task: Task | None = None,
    repo_id: str | None = None,
    training: Fields | None = None,
    results: Fields | None = None,
    baseline: Fields | None = None,
    controls: dict[str, Fields] | None = None,
    notes: Sequence[str] = (),
    config_class: type[CycleCoTConfig] = CycleCoTConfig,
    origin: str = "own",
    has_peft: bool = False,
    flags: tuple[Fields, Fields] | None = None,
) -> str:
    """`training` holds further figures to show. `results` is the model's `results.json`, and `baseline` that of the
    bare base on the same rows. `controls` come from `compare_controls`, and `flags` are for `training_command`.
    """
    config, training = public_config(config), only(training or {}, ["base_quantization"])
    results, baseline = (one and public_results(one, config) for one in (results, baseline))
    task = task if task and task.name in BUILT_IN else None
    if task and config.get("task_name") not in (None, task.name, task.trained_on):  # it was only scored on that
        task = SHIPPED.get(config["task_name"])
    finding = (verdict(training) or "").rpartition(". ")[0]  # without its advice
    notes = [*([f"{finding}."] if finding else []), *public_notes([*notes, *(results or {}).get("notes", ())])]
    template, particulars = _read("template"), _read(task.card if task else OWN_DATA)
    method = METHODS[config.get("method", DEFAULT_METHOD)]
    backbones = {role: name for role in ROLES if (name := config.get(f"{role}_model"))}
    on_hub = {role: name for role, name in backbones.items() if is_hub_id(name)}
    shown = [*_shown_settings(config_class, config), "dtype"]
    name, summary = ASSISTANTS[config.get("states_position", "placeholders")].card or (method.title, method.summary)
    usage = _usage(config)
    title = _title(task, usage["task"], training.get("training_rows"))
    layout = _layout(config.get("task_columns") or {})
    settings = {name: config.get(name) for name in (*shown, "answer_kind", "chat_template_kwargs")} | training
    if config.get("model_type") == CUSTOM_TYPE:
        notes = [f"Its class {config['architectures'][0]} changes the method, as custom_cyclecot.py shows.", *notes]
        for inherited, item in CycleCoTConfig.settings().items():
            if item.metadata.get("part") in ("projector", "size"):  # which it may have replaced
                settings[inherited] = None

    # Only the template is Jinja. Everything else goes in as a value, so no user's braces are ever evaluated.
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"inline": markdown.inline, "block": markdown.block, "json": json.dumps, "shown": _shown}
    text = environment.from_string(template.text).render(
        config=config,
        title=title,
        repo=repo_id or "path/to/this/folder",
        usage=usage,
        question=layout or (task and particulars.data.to_dict().get("example_question")) or usage["question"],
        command=flags and training_command(config, *flags),
        method=name,
        summary=summary.format(**{role: markdown.inline(on_hub.get(role, "a local model")) for role in backbones}),
        adapted=" and the ".join(ADAPTED.get(config.get("adapters") or "", ())),
        backbones=backbones,
        on_hub=on_hub,
        notice=NOTICES.get(config.get("base_license") or ""),
        layout=layout,
        has_peft=has_peft,
        measured=results and scores.describe(results, baseline, controls or {}),
        notes=notes,
        settings=settings,
        particulars=particulars.text.strip(),
    )

    trained_on = SHIPPED[task.trained_on] if task and task.trained_on else task
    metadata = ModelCardData(
        library_name=template.data["library_name"],
        pipeline_tag=template.data["pipeline_tag"],
        tags=[*template.data["tags"], *(particulars.data["tags"] or [])],
        language=particulars.data["language"],
        base_model=list(dict.fromkeys(on_hub.values())) or None,
        base_model_relation="adapter" if on_hub else None,  # the Hub would take two bases for a merge
        datasets=[trained_on.hub_id] if trained_on and trained_on.hub_id else None,
        model_name=markdown.one_line(f"{name} for {title}") if results else None,
        eval_results=scores.for_model_index(results) if results else None,
    )
    return f"---\n{metadata.to_yaml()}\n{DATA_KEY}: {origin}\n---\n{text}"


def point_at(card: str, repo_id: str, revision: str | None = None) -> str:
    """Make the card's usage lines load the given repository. The rest, with any edits by hand, stays as it is."""
    source = json.dumps(repo_id) + (f", revision={json.dumps(revision)}" if revision else "")
    for start in ("model = AutoModel", "tokenizer = AutoTokenizer", "model = PeftModel"):
        call = rf'(?m)^({start}\.from_pretrained\((?:base, )?)"[^"\n]*"(?:, revision="[^"\n]*")?'
        card = re.sub(call, lambda match: match[1] + source, card, count=1)
    download = command_line(repo_id, *(["--revision", revision] if revision else []))
    return re.sub(r"(?m)^hf download .* --local-dir", lambda _: f"hf download {download} --local-dir", card)


def _usage(config: Fields) -> Fields:
    """What a model of this kind of answer is for, how it is asked, and what it writes."""
    kinds = _read(OWN_DATA).data["kinds"]
    is_free = (config.get("answer_kind"), config.get("target_format")) == ("text", "verbatim")
    kind = (
        "tools" if "tools" in (config.get("task_columns") or {}) else "reply" if is_free else config.get("answer_kind")
    )
    usage = kinds["text"] | kinds.get(kind, {})
    return usage | {"task": usage["task"].format(labels=len(config.get("answer_labels") or ()))}


def _title(task: Task | None, what: str, rows: int | None) -> str:
    if task is None:
        return f"{what}, trained on {f'{rows:,} rows of ' if rows else ''}{OWN_TITLE}"
    return task.title + (f", trained on {SHIPPED[task.trained_on].title}" if task.trained_on else "")


def _shown_settings(kind: type[CycleCoTConfig], config: Fields) -> Iterator[str]:
    """Those that ask for a row and matter to this model, and all that a subclass adds."""
    method = METHODS[config.get("method", DEFAULT_METHOD)]
    for name, item in kind.settings().items():
        part = item.metadata.get("part")
        matters = config.get("adapters") if part == "adapter" else not part or method.has(part)
        if matters and item.metadata.get("card", name not in CycleCoTConfig.settings()):
            yield name


def _layout(columns: dict[str, str]) -> str | None:
    """How a question was joined from its columns, as `RowReader` does it."""
    if "context" not in columns:
        return None
    names = sorted([*columns["context"].split(","), columns["question"]], key=lambda name: name.casefold() == "input")
    return "\n".join(f"<{name}>" for name in names)


def _read(name: str) -> ModelCard:
    return ModelCard(files("cyclecot.hub_cards").joinpath(f"{name}.md").read_text("utf-8"))


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return markdown.inline(value)
