"""The stored results, gathered into the rows that tables and plots show. Nothing here loads a model or a dataset."""

import itertools
from dataclasses import dataclass, field
from fractions import Fraction
from statistics import fmean, mean, stdev
from typing import Any

from ..data import BENCHMARKS
from ..evaluation.intervals import accuracy_interval, difference_interval, resampled_interval
from ..evaluation.results import CONTROLS
from ..system.names import short_name
from .grid import Grid, Step, validation_lm
from .runs import Run
from .study_file import Arm, Study


@dataclass
class Cell:
    """An arm, trained on one set and scored on one with one kind of thoughts, over the seeds that have finished."""

    arm: Arm
    dataset: str
    test: str
    thoughts: str
    seeds: int = 0  # that the study asks for
    scores: list[dict[str, Any]] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)  # of those scores
    alignments: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None
    validations: list[dict[str, Any]] = field(default_factory=list)  # scores of those rows, to choose by
    runs: list[Run] = field(default_factory=list)  # of those

    @property
    def name(self) -> str:
        return self.arm.name + ("" if self.thoughts == "own" else f", with {CONTROLS[self.thoughts]}")

    @property
    def is_trained(self) -> bool:
        return self.arm.is_trained

    @property
    def in_domain(self) -> bool:
        return self.dataset in (self.test, self.test in BENCHMARKS and BENCHMARKS[self.test].task.trained_on)

    @property
    def paper(self) -> float | None:
        figures = self.arm.paper if self.thoughts == "own" else {}
        plain = figures.get(self.test) if self.in_domain or not self.is_trained else None
        return figures.get(f"{self.test} from {self.dataset}", plain)

    def mean(self, figure: str) -> float:
        return fmean(score[figure] for score in self.scores)

    @property
    def deviation(self) -> float | None:
        return stdev(score["accuracy"] for score in self.scores) if len(self.scores) > 1 else None

    @property
    def interval(self) -> tuple[float, float]:
        if families := self.families:
            return resampled_interval(self.by_question(), families)
        return accuracy_interval(self.mean("accuracy"), self.scores[0]["n"])

    @property
    def families(self) -> list[str] | None:
        """Each question's story, where the benchmark varies its stories and the scores record them."""
        return next((score["families"].split() for score in self.scores if "families" in score), None)

    @property
    def cut_off(self) -> float:
        return self.mean("cut_off") / self.mean("answers")

    @property
    def validation_lm(self) -> float | None:
        """None where its targets are not those of the other rows."""
        if self.arm.traits.has("stages") or any(one["settings"].get("rationales") == "self" for one in self.records):
            return None
        losses = [loss for record in self.records if (loss := validation_lm(record)) is not None]
        return fmean(losses) if losses and self.thoughts == "own" else None

    def against(self, other: "Cell | None") -> tuple[float, float, float] | None:
        """This minus the other, with its paired interval. A question counts once, with its mean over the seeds."""
        if other is None or other is self or not (self.scores and other.scores):
            return None
        if len({score["examples_sha256"] for score in (*self.scores, *other.scores)}) > 1:
            return None
        differences = [ours - theirs for ours, theirs in zip(self.by_question(), other.by_question(), strict=True)]
        families = self.families or other.families
        low, high = resampled_interval(differences, families) if families else difference_interval(differences)
        return float(mean(differences)), low, high

    def by_question(self) -> list[Fraction]:
        def shares(score: dict[str, Any]) -> list[Fraction]:
            verdicts, each = score["correct"], score["answers"] // score["n"]
            return [
                Fraction(verdicts[start : start + each].count("1"), each) for start in range(0, len(verdicts), each)
            ]

        return [mean(column) for column in zip(*map(shares, self.scores), strict=True)]


class Cells:
    def __init__(self, grid: Grid) -> None:
        self.study: Study = grid.study
        self._cells: dict[tuple[str, str, str, str], Cell] = {}
        for arm, training in itertools.product(self.study.arms.values(), self.study.trainings):
            is_chosen = grid.choice(arm, training) is not None
            trials = [grid.outcome(trial) for trial in grid.trials(arm, training)]
            errors = [one["error"] for one in trials if "error" in one and "diverged" not in one]
            errors = errors or [one["error"] for one in trials if all("diverged" in other for other in trials)]
            undecided: dict[str, Any] = {"error": errors[0]} if errors else {}
            for seed in grid.seeds(arm):
                task = grid.likely_task(Step(arm, training, seed))
                record = grid.records.read(task.run) if is_chosen else undecided
                for scoring in task.scorings:
                    if scoring.split != self.study.split:
                        if score := scoring.stored_in(record):
                            own = self._cells[arm.name, training.dataset, training.tests[0], "own"]
                            own.validations.append(score)
                            own.runs.append(task.run)
                        continue
                    key = arm.name, training.dataset, scoring.test, scoring.thoughts
                    cell = self._cells.setdefault(key, Cell(arm, *key[1:]))
                    cell.seeds += 1
                    if score := scoring.stored_in(record):
                        cell.scores.append(score)
                        cell.records.append(record)
                    else:
                        cell.error = cell.error or record.get("error")
                    if task.aligns(scoring) and (alignment := record.get("alignment", {}).get(scoring.id)):
                        cell.alignments.append(alignment)

    def __iter__(self) -> Any:
        return iter(self._cells.values())

    def get(self, arm: str, dataset: str, test: str, thoughts: str = "own") -> Cell | None:
        return self._cells.get((arm, dataset, test, thoughts))

    def by_test(self) -> dict[str, list[Cell]]:
        """Each test set's rows. An untrained model has one, however many training sets lead there."""
        tests: dict[str, list[Cell]] = {test: [] for training in self.study.trainings for test in training.tests}
        for cell in self:
            if cell.is_trained or all(other.arm is not cell.arm for other in tests[cell.test]):
                tests[cell.test].append(cell)
        return tests

    def label(self, cell: Cell) -> str:
        """Its name, with its training set where that is not the obvious one."""
        several = sum(cell.test in training.tests for training in self.study.trainings) > 1
        named = cell.is_trained and (several or cell.dataset != cell.test)
        return cell.name + (f", trained on {title_of(cell.dataset)}" if named else "")


def title_of(dataset: str) -> str:
    return BENCHMARKS[dataset].task.title if dataset in BENCHMARKS else short_name(dataset)
