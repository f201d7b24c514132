"""Filling in a model's card from its config and its run."""

import json
import shlex
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from huggingface_hub import ModelCard, ModelCardData

from ...configuration_cyclecot import ADAPTED, CycleCoTConfig
from ...model.licences import NOTICES
from ...model.methods import DEFAULT_METHOD, METHODS
from ..data import BENCHMARKS, Task
from ..evaluation.diagnosis import verdict
from ..system.names import is_hub_id, short_name
from ..system.storage import write_text
from . import markdown, scores
from .integrity import PEFT_FILES

VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # what --max-lora-rank takes
ROLES = ("base", "assistant")
DRAFT = (  # in place of the method's title and summary
    "CycleCoT with drafts",
    "An assistant, {assistant}, reads a question and drafts the first steps of an answer. Their tokens become input "
    "embeddings for the base, {base}, which then writes the answer. This is experimental, and not the paper's method.",
)


def write_card(
    folder: Path,
    *,
    task: Task | None,
    repo_id: str | None,
    training: dict[str, Any] | None = None,
    results: dict[str, Any] | None = None,
    baseline: dict[str, Any] | None = None,
    controls: dict[str, dict[str, Any]] | None = None,
    notes: Sequence[str] = (),
    config_class: type[CycleCoTConfig] = CycleCoTConfig,
) -> None:
    """Write `folder/README.md` for the model whose `config.json` lies there.

    `training` holds further settings to show. `results` is the model's `results.json`, and `baseline` that of the bare
    base on the same rows. `controls` come from `compare_controls`. Without `results`, the card says that nothing was
    measured.
    """
    folder = Path(folder)
    config = json.loads((folder / "config.json").read_bytes())
    template, particulars = _read("template"), _read(task.card if task else "own_data")
    method = METHODS[config.get("method", DEFAULT_METHOD)]
    backbones = {role: _backbone(config, role) for role in ROLES if config.get(f"{role}_model")}
    shown = [*_shown_settings(config_class, config), "dtype"]
    name, summary = DRAFT if config.get("states_position") == "draft" else (method.title, method.summary)
    title = short_name(task.title) if task else "its author's data"
    layout = _layout(config.get("task_columns") or {})
    settings = {name: config.get(name) for name in (*shown, "answer_kind", "chat_template_kwargs")} | (training or {})
    if config.get("model_type") != CycleCoTConfig.model_type:
        notes = [f"Its class {config['architectures'][0]} changes the method, as custom_cyclecot.py shows.", *notes]
        inherited = (
            name
            for name, item in CycleCoTConfig.settings().items()
            if item.metadata.get("part") in ("projector", "size")
        )
        settings |= dict.fromkeys(inherited)  # which it may have replaced
    all_notes = dict.fromkeys([*filter(None, [verdict(training or {})]), *notes, *(results or {}).get("notes", ())])

    # Only the template is Jinja. Everything else goes in as a value, so no user's braces are ever evaluated.
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    text = environment.from_string(template.text).render(
        title=markdown.inline(title),
        repo=json.dumps(repo_id or "path/to/this/folder"),
        question=json.dumps(layout or particulars.data["example_question"]),
        method=name,
        summary=summary.format(**{role: backbone["name"] for role, backbone in backbones.items()}),
        adapted=" and the ".join(ADAPTED.get(config.get("adapters") or "", ())),
        has_thoughts=bool(config.get("num_thoughts")),
        backbones=backbones,
        notice=NOTICES.get(config.get("base_license") or ""),
        layout=markdown.block(layout) if layout else None,
        system_prompt=markdown.block(config["system_prompt"]) if config.get("system_prompt") else None,
        peft=_peft(config, backbones["base"], repo_id) if (folder / PEFT_FILES[1]).is_file() else None,
        measured=scores.describe(task, results, baseline, controls or {}) if results else None,
        notes=[markdown.inline(note) for note in all_notes],
        settings=[(markdown.inline(name), _show(value)) for name, value in settings.items() if value is not None],
        instructions=[
            (role, markdown.block(text)) for role in backbones if (text := config.get(f"{role}_instruction"))
        ],
        particulars=particulars.text.strip(),
    )

    hub_ids = list(dict.fromkeys(backbone["hub_id"] for backbone in backbones.values() if backbone["hub_id"]))
    metadata = ModelCardData(
        library_name=template.data["library_name"],
        pipeline_tag=template.data["pipeline_tag"],
        tags=[*template.data["tags"], *(particulars.data["tags"] or [])],
        language=particulars.data["language"],
        base_model=hub_ids or None,
        base_model_relation="adapter" if hub_ids else None,  # the Hub would take two bases for a merge
        datasets=_training_sets(task) or None,
        model_name=markdown.one_line(f"{name} {short_name(config['base_model'])} for {title}") if results else None,
        eval_results=scores.for_model_index(task, results) if results else None,
    )
    write_text(folder / "README.md", f"---\n{metadata.to_yaml()}\n---\n{text}")


def _shown_settings(kind: type[CycleCoTConfig], config: dict[str, Any]) -> Iterator[str]:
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


def _peft(config: dict[str, Any], base: dict[str, Any], repo_id: str | None) -> dict[str, Any]:
    name, revision = base["hub_id"] or "path/to/the/base", config.get("base_revision")
    return {
        "base": json.dumps(name) + (f", revision={json.dumps(revision)}" if revision else ""),
        "served": shlex.join([name, *(["--revision", revision] if revision else [])]),
        "repo": shlex.quote(repo_id or "YOUR-NAME/THIS-MODEL"),
        "rank": next((rank for rank in VLLM_RANKS if rank >= config["lora_rank"]), config["lora_rank"]),
    }


def _read(name: str) -> ModelCard:
    return ModelCard(files("cyclecot.hub_cards").joinpath(f"{name}.md").read_text("utf-8"))


def _backbone(config: dict[str, Any], role: str) -> dict[str, Any]:
    source = config[f"{role}_model"]
    hub_id = source if is_hub_id(source) else None
    name = markdown.inline(short_name(source))
    return {
        "name": name,
        "hub_id": hub_id,
        "link": f"[{name}](https://huggingface.co/{hub_id})" if hub_id else f"{name} (a local folder)",
        "revision": markdown.inline(config.get(f"{role}_revision") or "not pinned"),
        "licence": markdown.inline(config.get(f"{role}_license") or "not stated"),
    }


def _training_sets(task: Task | None) -> list[str]:
    if task and task.trained_on:
        task = BENCHMARKS[task.trained_on].task
    return [task.hub_id] if task and task.hub_id else []


def _show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return markdown.inline(short_name(value) if isinstance(value, str | Path) else value)
