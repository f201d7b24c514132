"""Whether a stored result is still what its settings would give."""

import hashlib
import logging
import re
from functools import cache
from pathlib import Path
from typing import Any

from ..data import Data, Example
from ..evaluation.runner import examples_digest
from ..generation.arguments import GenerationArguments
from ..generation.constraints import constraint_on
from ..runs.folder import length_of
from ..runs.own_code import code_digest
from ..runs.settings import Flags, Settings
from ..scoring.scorer import SCORER_VERSION
from ..training.checkpoints import difference
from .runs import Run, only, publishable

logger = logging.getLogger(__name__)

SAMPLED_BYTES, SAMPLES = 4096, 256
# Configs, templates, tokenizers, code, and the modules of a sentence-transformers model.
BESIDE_WEIGHTS = (
    *("*config*.json", "*token*.json", "chat_template.*", "*/*.jinja", "vocab.*", "merges.txt", "*.model", "*.py"),
    *("modules.json", "[0-9]_*/config.json"),
)


def resolved(settings: Settings, flags: Flags) -> Settings:
    """A training's settings with their defaults, as its record holds them."""
    return publishable(settings | length_of(flags))


def local_backbones(run: Run, flags: Flags) -> dict[str, str | None]:
    """Marks of the local code and backbones that make a run. Weights are only sampled: nothing is loaded."""
    marks = {f"{name}_code": code_digest(code) for name, code in only(run.settings, {"metric", "model_class"}).items()}
    for role in ("base", "assistant") if run.is_trained else ("base",):
        name, weights = flags.model_settings().get(f"{role}_model"), hashlib.sha256()
        if name is None or not (folder := Path(name).expanduser()).is_dir():
            continue
        for path in sorted(path for kind in ("*.safetensors", "pytorch_model*.bin") for path in folder.glob(kind)):
            size = path.stat().st_size
            with open(path, "rb") as file:
                for start in range(0, size, max(SAMPLED_BYTES, size // SAMPLES)):
                    file.seek(start)
                    weights.update(file.read(SAMPLED_BYTES))
        files = sorted({path for kind in BESIDE_WEIGHTS for path in folder.glob(kind)})
        marks[f"{role}_fingerprint"] = weights.hexdigest()[:16]
        marks[f"{role}_files"] = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
    return marks


def change_in_score(
    score: dict[str, Any], data: Data, examples: list[Example], args: GenerationArguments, is_corpus: bool = False
) -> str | None:
    if score["examples_sha256"] != examples_digest(examples):
        return f"other rows of {data.task.title}"
    now = {name: getattr(data.task, name) for name in ("base_instruction", "assistant_instruction")}
    if score["model"].get("projector") == "anchored":  # it keeps that of its training
        del now["assistant_instruction"]
    now |= args.decisive()
    if not _keeps_its_verdicts(score["versions"].get("scorer"), data.task.kind, examples):
        now["scorer"] = SCORER_VERSION
    if "metric" in score and "score_is_corpus" not in score and is_corpus:
        return "a mean over rows in place of the metric's corpus figure"
    constraint = constraint_on(data, args)
    if constraint and "constraint" not in score:
        _note_free_decoding()
    now |= {"constraint": constraint and constraint.kind, "json_schema": args.schema_digest}
    before = score["model"] | score["generation"] | score["versions"] | only(score, {"json_schema"})
    if "constraint" in score:
        before["constraint"] = (score["constraint"] or {}).get("kind")
    return difference(before, now)


def _keeps_its_verdicts(scorer: int | None, kind: str, examples: list[Example]) -> bool:
    """Numbers, options and plain words are compared as by scorers 1 and 2, and only found in more completions."""
    if SCORER_VERSION != 3 or scorer not in (1, 2) or kind in ("math", "label") or (scorer, kind) == (1, "json"):
        return False
    changed = r"(?ia)^not\b|[^\w .,'?]" if scorer == 1 else r"[^\0-\x7f]"
    if kind == "text" and any(re.search(changed, example.answer) for example in examples):
        return False
    _note_older_scorer()
    return True


@cache
def _note_free_decoding() -> None:
    logger.warning(
        "Stored results that were decoded freely are kept, and new ones keep to the task's labels or options. "
        "To compare like with like, choose another --output_dir."
    )


@cache
def _note_older_scorer() -> None:
    logger.warning(
        "Stored results of an older scorer are kept. Scorer 1 misread completions with a reasoning channel, a question "
        "of their own or a boxed formula, and scorer 2 those in other languages. If yours have these, choose another "
        "--output_dir."
    )
