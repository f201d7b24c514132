"""The output folder of `cyclecot train`: whose run it holds, and whether a new one may write there."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from ...model.checkpoint import WEIGHTS
from ...model.errors import CycleCoTError
from ...model.sources import CUSTOM_MODULE, flat_code
from ..data import Example, Task
from ..evaluation.cautions import TRAINED_ON_FILE
from ..evaluation.folder import EVALUATION_FILES, SETTINGS_FILE
from ..evaluation.results import CONTROLS_FOLDER, RESULTS_FILE, read_results
from ..publishing.hub import PUBLISHED
from ..system.storage import check_can_be_folder, write_json
from ..training import checkpoints as stored
from ..training.checkpoints import (
    REINFORCEMENT_FOLDER,
    STAGE_FOLDER,
    check_same_run,
    checkpoints,
    last_checkpoint,
)
from .settings import CHOSEN, Flags, unused_by

RUN_FILE = "run.json"
BASE_FOLDER = "base"  # the evaluation of the base alone
CHECK_FOLDER = "validation"  # the evaluations of --check_rows
FIRST_MODEL = "on-given-rationales"  # of a run that was trained again
FORMAT_VERSION = 1

# The training arguments that decide the optimizer steps. A run's length may change when it is resumed.
DECISIVE = (
    *("learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "max_grad_norm", "weight_decay"),
    *("optim", "optim_args", "adam_beta1", "adam_beta2", "adam_epsilon", "seed", "data_seed", "max_length"),
    *("train_sampling_strategy", "dataloader_drop_last"),
)
UNRECORDED = {
    "adapters": None,
    "assistant_cue": None,
    "assistant_dtype": None,
    "thought_size": None,
    "system_prompt": None,
    "chat_template_kwargs": None,
    "json_schema": None,
    "metric": None,
    "num_train_thoughts": None,
    "rationales": "given",
    "reinforce_steps": 0,
    "start_sha256": None,
    "states_position": "placeholders",
    "thought_layers": "input",
}  # what a record means that lacks these


def settings_of(flags: Flags, task: Task, splits: Sequence[Sequence[Example]]) -> dict[str, Any]:
    """What must stay the same for a run to resume."""
    training = flags.training
    examples = hashlib.sha256()
    for split in splits:
        examples.update(json.dumps([[one.prompt, one.target, *(one.history or ())] for one in split]).encode())
    config, chooses_by_score = flags.config(), (training.metric_for_best_model or "").endswith("score")
    model = {name: getattr(config, name) for name in CHOSEN if name not in unused_by(config.method)}
    for role in model.keys() & {"base_model", "assistant_model"}:
        if (folder := Path(model[role]).expanduser()).is_dir():
            model[role] = str(folder.resolve())
    settings = {
        **{name: getattr(flags.run, name) for name in ("method", "num_train_thoughts", "latent_stages", "rationales")},
        **{
            name: getattr(flags.run, name)
            for name in ("rationale_samples", "rationale_max_tokens")
            if flags.run.rationales == "self"
        },
        "reinforce_steps": flags.run.reinforce_steps,
        **{name: value for name, value in vars(flags.run).items() if "reinforce" in name and flags.run.reinforce_steps},
        "start_sha256": flags.run.start_from and _digest(Path(str(cached_file(flags.run.start_from, WEIGHTS)))),
        **model,
        **flags.custom,
        "model_class": flags.model_class.__name__,
        "base_instruction": task.base_instruction,
        "assistant_instruction": task.assistant_instruction,
        "assistant_cue": flags.cue_for(task),
        "system_prompt": task.system_prompt,
        "chat_template_kwargs": flags.data.chat_template_kwargs,
        "json_schema": flags.generation.schema_digest,
        "metric": flags.metric.name if flags.metric and (flags.run.reinforce_steps or chooses_by_score) else None,
        "training_rows": len(splits[0]),
        "validation_rows": len(splits[1]),
        "examples_sha256": examples.hexdigest(),
        "rows_per_update": training.rows_per_update,
        **{name: getattr(training, name) for name in DECISIVE},
        **training.choice_of_best(),
    }
    return json.loads(json.dumps(settings))


def length_of(flags: Flags) -> dict[str, float]:
    """Apart from the other settings, since a run may resume with a greater one."""
    return {"num_train_epochs": flags.training.num_train_epochs, "max_steps": flags.training.max_steps}


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _json_in(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(value := json.loads(path.read_bytes()), dict):
            return value
    return {}


def own_record(folder: Path) -> dict[str, Any]:
    """The folder's run.json, if a run wrote it: a user's file may have that name too."""
    record = _json_in(folder / RUN_FILE)
    is_own = "format_version" in record and isinstance(record.get("settings"), dict)
    return record if is_own and "examples_sha256" in record["settings"] else {}


def _holds_model(folder: Path) -> bool:
    return str(_json_in(folder / "config.json").get("model_type")).startswith("cyclecot")


class RunFolder:
    """Making one checks the folder, and changes nothing in it."""

    def __init__(self, flags: Flags, settings: dict[str, Any], is_second: bool = False) -> None:
        training = flags.training
        self.path, self.settings = Path(training.output_dir), settings
        self.is_second = is_second  # of the run's two trainings, so the first one's model stays
        self.length = length_of(flags)
        self.checkpoint: Path | None = None  # to resume from
        self.finished: dict[str, Any] | None = None  # the trainer's summary, if only scoring and pushing are left
        self.goes_on = False  # with the run that began here, at its length
        self._before: dict[str, Any] = {}  # the settings of the run that is resumed
        self._begun = False
        check_can_be_folder(self.path)
        for role in ("base", "assistant"):
            if settings.get(f"{role}_model") == str(self.path.resolve()):
                raise CycleCoTError(f"{self.path} is the {role}'s own folder. Choose another --output_dir.")

        for path in (*self.path.glob(RUN_FILE), *self._held()):
            if not self._wrote(path):
                raise CycleCoTError(
                    f"A run would replace {path}, which cyclecot did not write. Move it, or change --output_dir."
                )
        if stored.asks_to_resume(training.resume_from_checkpoint):
            self._resume(training.resume_from_checkpoint, flags.run.overwrite)
        elif (held := self._held()) and not flags.run.overwrite:
            way_out = "Choose another --output_dir, or replace"
            if not (self.path / RUN_FILE).exists():
                raise CycleCoTError(f"{self.path} already holds {held[0].name}. {way_out} it with --overwrite.")
            raise CycleCoTError(
                f"{self.path} already holds a run. {way_out} that run with --overwrite, "
                "or resume it with --resume_from_checkpoint."
            )

    @property
    def previous_model(self) -> Path | None:
        """The folder whose config this run takes over, with the backbones' revisions as they were pinned."""
        folder = self.path if self.finished else self.checkpoint
        return folder if folder and (folder / "config.json").exists() else None  # peft's checkpoints have none

    @property
    def can_be_resumed(self) -> bool:
        return bool(self.checkpoint or (self._begun and any(map(last_checkpoint, [self.path, *self.stages()]))))

    def _resume(self, resume: str | None, overwrite: bool) -> None:
        self.checkpoint = stored.find_checkpoint(resume, self.path)
        source = self.checkpoint.parent if self.checkpoint else self.path
        here = source.resolve() == self.path.resolve()
        if (held := self._held()) and not overwrite and not (here and (source / RUN_FILE).exists()):
            raise CycleCoTError(
                f"{self.path} holds {held[0].name}, which is not from this run. "
                "Choose another --output_dir, or pass --overwrite."
            )
        if not own_record(source):
            return
        record = read_results(source / RUN_FILE)
        self._before = UNRECORDED | record.get("settings", {})
        if (self._before["rationales"], self.settings.get("rationales")) == ("auto", "given"):  # the same so far
            del self._before["rationales"]
        first = self.path / FIRST_MODEL
        self.is_second = here and self._before.get("rationales") == "self" and _holds_model(first)
        if self.is_second and self.settings["rationales"] != "self":
            raise CycleCoTError(
                f"This run has gone on to the base's own rationales, and its first model is in {first}. "
                "To resume, leave --rationales out."
            )
        check_same_run(self._before, self.settings)
        if "clearing" in record:  # it was killed while it removed what an earlier run had left
            start = Path(record["clearing"]) if record["clearing"] else None
            if not stored.asks_for_newest(resume) and self.checkpoint and self.checkpoint.resolve() != start:
                raise CycleCoTError(f"{resume} is left over from an earlier run. Resume from `last`.")
            self.checkpoint = start
            return
        same_length = record.get("length") == self.length
        self.goes_on = here and same_length
        if stored.asks_for_newest(resume) and same_length:
            self.finished = record.get("finished")
        # Resuming from an earlier point replaces what came after it, and only the same run would write that again.
        last = last_checkpoint(self.path)
        from_last = self.checkpoint and last and self.checkpoint.samefile(last)
        if here and (last or self.stages() or record.get("finished")) and not (same_length or from_last or overwrite):
            raise CycleCoTError(
                f"The run in {self.path} had another length, and this would start it again from "
                f"{self.checkpoint or 'its beginning, as it has no checkpoint'}. To replace it, pass --overwrite."
            )

    def hold_to(self, model: dict[str, Any]) -> None:
        """Add what only the loaded model can tell, from its description."""
        names = ("dtype", "quantization", "base_fingerprint", "assistant_fingerprint")
        self.settings |= {name: model.get(name) for name in names} | {"base_commit": model.get("base_revision")}
        check_same_run(self._before, self.settings)

    def _held(self) -> list[Path]:
        """What a run would replace."""
        scored = (".", BASE_FOLDER, CHECK_FOLDER, f"{CHECK_FOLDER}/{BASE_FOLDER}", f"{CONTROLS_FOLDER}/*")
        names = [*PUBLISHED, *(f"{folder}/{name}" for folder in scored for name in EVALUATION_FILES)]
        names.append(TRAINED_ON_FILE)
        files = dict.fromkeys(path for name in names for path in self.path.glob(name))
        code = [path for path in files if path.suffix == ".py"]
        imports = b"".join(path.read_bytes() for path in code)  # an earlier release's modules had other names
        for path in code:
            if path.stem not in (*flat_code(), CUSTOM_MODULE) and f"from .{path.stem} ".encode() not in imports:
                del files[path]
        first = self.path / FIRST_MODEL
        outdated = [first] if _holds_model(first) and not self.is_second else []
        return [*files, *checkpoints(self.path), *self.stages(), *outdated]

    def _wrote(self, path: Path) -> bool:
        """Whether this package did: a run, `eval`, or a trainer. Not even --overwrite replaces any other file."""
        if path.name == "README.md":
            text = path.read_text("utf-8", "replace")
            return text.startswith("---") and "\n- cyclecot\n" in text
        if path.name in EVALUATION_FILES:
            is_published = path.name == RESULTS_FILE and "cyclecot" in (_json_in(path).get("versions") or ())
            return is_published or "generation" in _json_in(path.with_name(SETTINGS_FILE))
        if own_record(self.path):
            return True
        return path.name != RUN_FILE and _holds_model(path if path.is_dir() else self.path)

    def stages(self) -> list[Path]:
        folders = [*self.path.glob(STAGE_FOLDER.format("[0-9]*")), self.path / REINFORCEMENT_FOLDER]
        return [path for path in folders if checkpoints(path)]

    def begin_training(self) -> None:
        """Remove what this run outdates: all of an earlier run, or what this one wrote after its checkpoint."""
        if self._begun:  # in an earlier stage
            return
        self.path.mkdir(parents=True, exist_ok=True)
        found = checkpoints(self.path)
        resumed = [path for path in found if self.checkpoint and path.samefile(self.checkpoint)]
        kept = list(filter(stored.is_whole, found[found.index(resumed[0]) :])) if resumed else []
        kept += [path for path in self.stages() if self.goes_on or (resumed and path.name != REINFORCEMENT_FOLDER)]
        self._begun = True
        # Until it is gone, the record says that what the folder holds is not this run's.
        self.record(None, **({} if self.goes_on else {"clearing": self.checkpoint and str(self.checkpoint.resolve())}))
        for path in self._held():
            if path not in kept:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.record(None)

    def record(self, finished: dict[str, Any] | None, **more: Any) -> None:
        record = {"settings": self.settings, "length": self.length, "finished": finished, **more}
        write_json(self.path / RUN_FILE, {"format_version": FORMAT_VERSION, **record})
