"""A study's units of work. Each is named by a hash of its settings, so that studies in one folder share them."""

import hashlib
import json
import re
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from ...model.methods import DEFAULT_METHOD, METHODS
from ..data import Data, DataArguments
from ..data.own_data import BUILT_IN
from ..evaluation.cautions import trained_on, unseen
from ..evaluation.metrics import Metric, MetricArguments
from ..generation.arguments import GenerationArguments
from ..runs.own_code import code_digest
from ..runs.recipes import flags_from
from ..runs.resolving import implied_by_format_1
from ..runs.settings import RECIPE_FORMAT, Flags, Settings, unused_by
from ..system.names import short_name

# These change no result beyond rounding, so they may differ between machines.
OF_MACHINE = {
    *("data_dir", "batch_size", "per_device_eval_batch_size", "prefix_cache_gb", "cache_states", "states_cache_dir"),
    *("cache_prefixes", "use_kernels"),
    *("device_map", "use_cpu", "fast_path", "activation_checkpointing", "attn_implementation", "trust_remote_code"),
    *("save_steps", "save_total_limit", "logging_steps", "disable_tqdm", "report_to", "dataloader_num_workers"),
}
OF_GENERATION = {item.name for item in fields(GenerationArguments)}
WITHOUT_EFFECT_ON_TRAINING = {*OF_MACHINE, *(OF_GENERATION - {"json_schema"}), "max_eval_samples", "check_rows"}
OF_DATA = {item.name for item in fields(DataArguments)}
OF_ANY_DATA = {"base_instruction", "assistant_instruction", "answer_kind", "system_prompt", "chat_template_kwargs"}
OF_METRIC = {"metric", "metric_key"}
OF_BASE = {"base_model", "base_revision", "dtype", "bf16", "fp16", "load_in_8bit", "load_in_4bit"}


def only(settings: Settings, names: set[str]) -> Settings:
    return {name: value for name, value in settings.items() if name in names and value is not None}


def publishable(settings: Settings) -> Settings:
    return {name: short_name(value) if isinstance(value, str) else value for name, value in settings.items()}


def _name(words: list[Any], settings: Any) -> str:
    readable = "-".join(re.sub(r"[^a-zA-Z0-9_]+", "_", Path(str(word)).name)[:24] for word in words if word is not None)
    return f"{readable}-{hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class Run:
    """One model: a training, or the base as it is."""

    settings: Settings  # all that decides its weights
    machine: Settings

    @classmethod
    def of(cls, method: str, dataset: str, seed: int, settings: Settings) -> "Run":
        machine = only(settings, OF_MACHINE)
        if method not in METHODS:
            return cls({"method": method} | only(settings, OF_BASE), machine)
        used = settings.keys() - WITHOUT_EFFECT_ON_TRAINING - unused_by(method)
        if not settings.get("reinforce_steps") and settings.get("metric_for_best_model") != "score":
            used -= OF_METRIC
        return cls({"method": method, "dataset": dataset, "seed": seed} | only(settings, used), machine)

    @property
    def is_trained(self) -> bool:
        return self.settings["method"] in METHODS

    @cached_property
    def id(self) -> str:
        """Stored results of format 1 are named without their format, so a later format is always part of a name."""
        version = self.settings.get("format_version", RECIPE_FORMAT)
        return self._id(format_version=version if self.is_trained and version != 1 else None)

    @cached_property
    def former_ids(self) -> list[str]:
        """Those under which a study of format 1 stored this same run."""
        if not self.is_trained or (self.settings.get("format_version") != 1 and implied_by_format_1(self.settings)):
            return []
        spelled = self.settings.get("projector")
        if spelled == "anchored" and self.settings.get("format_version", RECIPE_FORMAT) >= 3:  # it is now shrunk
            return []
        projectors = [spelled, None] if spelled == "residual" else [spelled]
        return [self._id(format_version=version, projector=one) for version in (None, 1) for one in projectors]

    def _id(self, **changes: Any) -> str:
        settings = only(self.settings | changes, {*self.settings, *changes})
        return _name([settings.get(name) for name in ("dataset", "method", "seed")], settings)

    def flags(self, folder: Path) -> Flags:
        """Of the `cyclecot train` that makes it, in `folder`."""
        settings = self.settings | self.machine | {"output_dir": str(folder), "resume_from_checkpoint": "last"}
        settings = {"rationales": "given"} | settings  # a study's row is one way of training
        return flags_from(settings if self.is_trained else settings | {"method": DEFAULT_METHOD})


@dataclass(frozen=True)
class Scoring:
    """One evaluation of a run."""

    test: str
    split: str
    thoughts: str
    max_samples: int | None
    data: Settings
    generation: Settings
    metric: Settings
    start_from: str | None = None  # also where the run itself is untrained, so that both get the same rows

    @classmethod
    def of(cls, dataset: str, test: str, split: str, thoughts: str, settings: Settings) -> "Scoring":
        if test in BUILT_IN and (split == "test" or test == dataset):
            data = {"dataset": test} | only(settings, OF_ANY_DATA)
        else:
            data = {"dataset": dataset} | only(settings | {"eval_dataset": None if test == dataset else test}, OF_DATA)
        generation = only(settings, OF_GENERATION - OF_MACHINE)
        limit, metric = settings.get("max_eval_samples"), only(settings, OF_METRIC)
        data = only(data, OF_DATA - OF_MACHINE)
        return cls(test, split, thoughts, limit, data, generation, metric, settings.get("start_from"))

    @cached_property
    def id(self) -> str:
        return _name(
            [self.test, self.thoughts],
            [self.split, self.max_samples, self.data, self.generation, *filter(None, [self.metric, self.start_from])],
        )

    @property
    def metric_digest(self) -> str | None:
        return code_digest(self.metric["metric"]) if "metric" in self.metric else None

    def stored_in(self, record: dict[str, Any]) -> dict[str, Any]:
        """Its score in a run's record. Nothing, if the metric's code is known to have changed since."""
        score, digest = record.get("scores", {}).get(self.id, {}), self.metric_digest
        return score if digest is None or score.get("metric_sha256", digest) == digest else {}

    def load_metric(self, flags: Flags) -> Metric | None:
        return MetricArguments(**self.metric).load_metric(flags.backbones.trust_remote_code)

    def data_arguments(self, run: Run, flags: Flags) -> DataArguments:
        """On its training's own data, a run is scored with what it kept of the task of `start_from`."""
        kept = only(vars(flags.data), {*OF_ANY_DATA, "target_format"})
        goes_on = flags.run.start_from and self.data["dataset"] == flags.data.dataset
        return DataArguments(**(kept if goes_on else {}) | self.data, **only(run.machine, OF_DATA))

    def unseen_rows(self, data: Data) -> tuple[Data, int | None]:
        """Without the test rows that `start_from` was trained on."""
        hashes = trained_on(self.start_from, data) if self.start_from and self.split == "test" else None
        return unseen(data, self.split, hashes)

    def generation_arguments(self, run: Run) -> GenerationArguments:
        return GenerationArguments(**self.generation, **only(run.machine, OF_GENERATION))


@dataclass(frozen=True)
class Task:
    """A run, and what is to be measured on it."""

    run: Run
    scorings: tuple[Scoring, ...] = ()
    alignment: bool = False

    def missing(self, record: dict[str, Any]) -> list[Scoring]:
        """The scorings that the run's record does not hold in full."""
        return [
            one
            for one in self.scorings
            if not one.stored_in(record) or (self.aligns(one) and one.id not in record.get("alignment", {}))
        ]

    def aligns(self, scoring: Scoring) -> bool:
        return self.alignment and scoring.thoughts == "own"

    def is_done(self, record: dict[str, Any]) -> bool:
        if record.get("diverged") and not self.scorings:
            return True
        return ("training" in record or not self.run.is_trained) and not self.missing(record)
