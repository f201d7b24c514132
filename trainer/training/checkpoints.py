"""Which checkpoint a run resumes from, and whether it may."""

import json
import logging
import zipfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ...model.errors import CycleCoTError

logger = logging.getLogger(__name__)

DIFFERENCES = {
    "validation_rows": "another number of validation rows (--max_validation_samples, or else --max_eval_samples)",
    "examples_sha256": "other examples",
    "reinforce_steps": "another --reinforce_steps (to reinforce its model further, use --start_from)",
    "json_schema": "another --json_schema",
    "start_sha256": "another --start_from",
    "base_commit": "another revision of the base (pin it with --base_revision)",
    "base_fingerprint": "other weights in the base's folder",
    "assistant_fingerprint": "other weights in the assistant's folder",
    "base_files": "another config, template or tokenizer in the base's folder",
    "assistant_files": "another config, template or tokenizer in the assistant's folder",
    "metric_code": "other code in its --metric",
    "model_class_code": "other code in its model_class",
}
STAGE_FOLDER = "stage-{}"  # in a run's folder: the checkpoints of an earlier stage
REINFORCEMENT_FOLDER = "reinforcement"  # the same, of the stage that follows
PEFT_FOLDER = "peft"  # in a run's folder: the method lora's adapter as peft stores it


def checkpoints(folder: Path) -> list[Path]:
    """Whole or not, the newest first."""
    found = [path for path in folder.glob("checkpoint-*") if path.name.partition("-")[2].isdecimal() and path.is_dir()]
    return sorted(found, key=lambda path: -int(path.name.partition("-")[2]))


def is_whole(checkpoint: Path) -> bool:
    """Whether it has, undamaged, all that resuming reads. That includes the best checkpoint's weights."""
    try:
        best = json.loads((checkpoint / "trainer_state.json").read_bytes())["best_model_checkpoint"]
        for folder in filter(Path.exists, {checkpoint, checkpoint.with_name(Path(best or checkpoint).name)}):
            weights = next(folder.glob("*model.safetensors"))  # peft's files begin with adapter_
            with safe_open(weights, "numpy"):
                for path in {folder / weights.name.replace("model.safetensors", "config.json"), *folder.glob("*.json")}:
                    json.loads(path.read_bytes())
        states = [checkpoint / "optimizer.pt", checkpoint / "scheduler.pt", next(checkpoint.glob("rng_state*.pth"))]
        for path in {*states, *checkpoint.glob("*.pt"), *checkpoint.glob("*.pth")}:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    return False
    except (OSError, ValueError, LookupError, TypeError, StopIteration, SafetensorError, zipfile.BadZipFile):
        return False
    return True


def last_checkpoint(folder: Path) -> Path | None:
    return next(filter(is_whole, checkpoints(folder)), None)


def check_same_choice(checkpoint: Path, metric: str | None) -> None:
    """Compared with the best value of another metric, a later checkpoint might never be kept."""
    state = json.loads((checkpoint / "trainer_state.json").read_bytes())
    values = [entry.get(f"eval_{str(metric).removeprefix('eval_')}") for entry in state["log_history"]]
    if metric and state["best_metric"] is not None and state["best_metric"] not in values:
        raise CycleCoTError("The run to be resumed had another --metric_for_best_model. Give it that one again.")


def asks_to_resume(resume: Any) -> bool:
    return bool(resume) and str(resume).lower() not in ("false", "no")


def asks_for_newest(resume: Any) -> bool:
    return str(resume).lower() in ("last", "true", "yes")


def find_checkpoint(resume: Any, folder: Path) -> Path | None:
    """The one that is named, or the folder's newest whole one."""
    checkpoint = last_checkpoint(folder) if asks_for_newest(resume) else Path(resume).expanduser()
    if checkpoint and not is_whole(checkpoint):
        raise CycleCoTError(f"{resume} is no whole checkpoint. Give a checkpoint's folder, or `last`.")
    if asks_for_newest(resume) and (found := checkpoints(folder)) and found[0] != checkpoint:
        logger.warning(
            "%s is damaged, incomplete, or saved with --save_only_model. Resuming from %s.",
            found[0],
            checkpoint or "the beginning",
        )
    return checkpoint


def difference(before: dict[str, Any], settings: dict[str, Any]) -> str | None:
    """What an earlier run had otherwise, if anything."""
    for name, now in settings.items():
        if (was := before.get(name, now)) != now:
            return DIFFERENCES.get(name, f"{name} {was!r:.80}, not {now!r:.80}")
    return None


def check_same_run(before: dict[str, Any], settings: dict[str, Any]) -> None:
    if change := difference(before, settings):
        raise CycleCoTError(
            f"The run to be resumed was started with {change}. Give it those settings again, "
            "or start a new run in another --output_dir."
        )
