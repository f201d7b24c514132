"""From a study to its tasks, in order. Which of them follow a search depends on the results so far."""

import itertools
from dataclasses import dataclass
from typing import Any

from ...model.errors import CycleCoTError
from ..runs.settings import Settings
from .records import Records
from .runs import OF_DATA, WITHOUT_EFFECT_ON_TRAINING, Run, Scoring, Task
from .study_file import Arm, Study, Training

UNTRAINED_CONTROLS = ("none", "zeros")  # on a frozen base, these are the same for every seed
# These change the validation rows or their tokens, and so what `lm` measures.
OF_VALIDATION = {
    *("base_model", "rationales", "max_validation_samples", "max_length", "latent_stages"),
    *(OF_DATA - {"base_instruction", "assistant_instruction"}),
}


@dataclass(frozen=True)
class Step:
    arm: Arm
    training: Training
    seed: int
    trial: Settings | None = None  # the values that a search tries

    def __str__(self) -> str:
        if not self.arm.is_trained:
            return f"{self.arm.name} on {', '.join(self.training.tests)}"
        tried = "".join(f", trying {name} {value}" for name, value in (self.trial or {}).items())
        return f"{self.arm.name} on {self.training.dataset}, seed {self.seed}{tried}"


class Grid:
    def __init__(self, study: Study, records: Records) -> None:
        self.study, self.records = study, records
        self._check_search()
        self._check_arms()

    def _check_search(self) -> None:
        if idle := self.study.search.keys() & WITHOUT_EFFECT_ON_TRAINING:
            hint = " The batch of training is per_device_train_batch_size." if "batch_size" in idle else ""
            raise CycleCoTError(f"A search compares trained models, and {min(idle)} changes none. Remove it.{hint}")
        if unlike := self.study.search.keys() & OF_VALIDATION:
            raise CycleCoTError(
                f"A search compares losses on the same targets, and {min(unlike)} changes those. "
                "List its values in an entry of methods instead."
            )

    def _check_arms(self) -> None:
        study, seen = self.study, set()
        for arm in study.arms.values():
            if beaten := (arm.settings.keys() & study.overrides.keys()) - WITHOUT_EFFECT_ON_TRAINING:
                raise CycleCoTError(
                    f"--{min(beaten)} would undo what {arm.name!r} sets itself. Change the file instead."
                )
            if not arm.sweep:
                continue
            task = self.task(Step(arm, study.trainings[0], study.seeds[0]), {})
            if (work := (arm.sweep, task.run.id, *(one.id for one in task.scorings))) in seen:
                name, setting = arm.sweep
                why = f"--{setting} beats them" if setting in study.overrides else "they all give the same result"
                raise CycleCoTError(f"{name} lists values for {setting}, but {why}. Leave the list out.")
            seen.add(work)

    def trials(self, arm: Arm, training: Training) -> list[Step]:
        """The search that decides this arm's settings, on the file's first seed. It skips what the arm sets."""
        leader, search = self.study.arms[arm.leader], self.study.search
        names = [name for name in search if name not in leader.settings]
        if not (arm.is_trained and leader.is_trained and names):
            return []
        values = itertools.product(*(search[name] for name in names))
        return [Step(leader, training, self.study.search_seed, dict(zip(names, one, strict=True))) for one in values]

    def outcome(self, trial: Step) -> dict[str, Any]:
        """A trial's record."""
        return self.records.read(self.task(trial, {}).run)

    def choice(self, arm: Arm, training: Training) -> Settings | None:
        """The values with the lowest `lm` on the validation rows, or None until every trial has ended."""
        trials = self.trials(arm, training)
        if not trials:
            return {}
        records = [self.outcome(trial) for trial in trials]
        losses = {index: validation_lm(record) for index, record in enumerate(records)}
        finished = {index: loss for index, loss in losses.items() if loss is not None}
        if not finished or not all("training" in record or "diverged" in record for record in records):
            return None
        return trials[min(finished, key=finished.__getitem__)].trial

    def seeds(self, arm: Arm) -> list[int]:
        return self.study.seeds if arm.is_trained else self.study.seeds[:1]

    def task(self, step: Step, choice: Settings) -> Task:
        study, arm, dataset = self.study, step.arm, step.training.dataset
        settings = study.settings | step.training.settings | (step.trial or choice) | arm.settings | study.overrides
        run = Run.of(arm.method, dataset, step.seed, settings | {"eval_dataset": step.training.own_test_set})
        if step.trial:
            return Task(run)
        frozen = (settings | arm.traits.fixed).get("adapters") not in ("base", "both")
        repeated = UNTRAINED_CONTROLS if frozen and step.seed != study.seeds[0] else ()
        thoughts = ["own", *(name for name in arm.controls if name not in repeated)]
        scorings = [
            Scoring.of(dataset, test, study.split, one, settings) for test in step.training.tests for one in thoughts
        ]
        if study.recommend:  # the rows that training validates on
            limit = {"max_eval_samples": settings.get("max_validation_samples")}
            scorings += [
                Scoring.of(dataset, step.training.own_test_set or dataset, "validation", "own", settings | limit)
            ]
        has_reverse = arm.traits.has("reverse") and not settings.get("model_class")  # a subclass may have none
        return Task(run, tuple(scorings), study.alignment and has_reverse)

    def likely_task(self, step: Step) -> Task:
        """The step's task, with a search that has not ended taken to choose its first values."""
        choice = {} if step.trial else self.choice(step.arm, step.training)
        return self.task(step, self.trials(step.arm, step.training)[0].trial or {} if choice is None else choice)

    def is_done(self, step: Step) -> bool:
        task = self.likely_task(step)
        return task.is_done(self.records.read(task.run))

    def steps(self) -> list[Step]:
        """A seed at a time, so that a study which is cut short has every row. A search precedes its first use."""
        steps: list[Step] = []
        searched: set[tuple[str, str]] = set()
        for seed, training, arm in itertools.product(self.study.seeds, self.study.trainings, self.study.arms.values()):
            if seed not in self.seeds(arm):
                continue
            if (trials := self.trials(arm, training)) and (arm.leader, training.dataset) not in searched:
                searched.add((arm.leader, training.dataset))
                steps += trials
            steps.append(Step(arm, training, seed))
        return steps


def validation_lm(record: dict[str, Any]) -> float | None:
    return record.get("training", {}).get("validation_lm")
