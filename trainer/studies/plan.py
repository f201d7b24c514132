"""Before the first run: checking every task, and saying what is left and how long it may take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple

from ...model.errors import CycleCoTError, OutOfReachError
from ..data import Data, DataArguments, Example
from ..evaluation.cautions import too_few_rows
from ..evaluation.results import read_results
from ..evaluation.runner import examples_to_score
from ..runs.folder import RUN_FILE, settings_of
from ..runs.settings import Flags
from ..runs.stages import data_of_run, training_rows
from ..training.checkpoints import difference
from .estimate import Estimator, duration
from .grid import Grid, Step
from .runs import Run, Task
from .staleness import change_in_score, local_backbones, resolved


class Plan:
    def __init__(self, grid: Grid, steps: Sequence[Step]) -> None:
        self.grid, self.steps = grid, steps
        self._data: dict[tuple, Data | OutOfReachError] = {}
        self._estimator = Estimator()
        self._counted: set[tuple[str, str]] = set()  # work that an earlier step does
        self.out_of_reach: dict[int, str] = {}  # by a step's number: why it cannot run on this machine
        self._cautions: set[str] = set()
        self.seconds = [self._check_and_estimate(*pair) for pair in enumerate(steps, 1)]  # None: it is done

    def __str__(self) -> str:
        study, left = self.grid.study, [seconds for seconds in self.seconds if seconds is not None]
        causes = Counter(self.out_of_reach.values())
        lines = [f"{count} of {len(self.steps)} steps cannot run: {cause}" for cause, count in causes.items()]
        lines.append(study.title)
        for number, (step, seconds) in enumerate(zip(self.steps, self.seconds, strict=True), 1):
            if number not in self.out_of_reach:
                lines.append(f"{number:>5}  {'done' if seconds is None else duration(seconds):>11}  {step}")
        lines += [f"Warning: {caution}" for caution in sorted(self._cautions)]
        rest = f" The rest may take about {duration(sum(left))} on this machine." if left else ""
        rest = "" if self.out_of_reach else rest
        return "\n".join([*lines, f"{len(self.steps) - len(left)} of {len(self.steps)} steps are done.{rest}"])

    def _load(self, flags: Flags, args: DataArguments) -> Data:
        if (key := (flags.run.start_from, flags.run.new_task, *astuple(args))) not in self._data:
            try:
                self._data[key] = data_of_run(flags, args)
            except OutOfReachError as error:  # each try may take long
                self._data[key] = error
        if isinstance(data := self._data[key], OutOfReachError):
            raise data
        return data

    def _check_and_estimate(self, number: int, step: Step) -> float | None:
        task = self.grid.likely_task(step)
        try:
            return self._estimate(task, searched=step.trial is not None)
        except OutOfReachError as error:
            if self.grid.is_done(step):
                return None
            self.out_of_reach[number] = str(error)
            return 0.0
        except CycleCoTError as error:
            raise CycleCoTError(f"{step}: {error}") from None

    def _estimate(self, task: Task, searched: bool) -> float | None:
        run, records = task.run, self.grid.records
        record, flags, seconds = records.read(run), run.flags(records.workplace(run)), 0.0
        begun = records.workplace(run) / RUN_FILE
        if begun.exists() or record.keys() & {"training", "scores"} or any(begun.parent.glob("scores/*")):
            self._refuse(run, difference(record.get("local_backbones", {}), local_backbones(run, flags)))
        rows: list[Example] = []
        if run.is_trained:
            data = self._load(flags, flags.data)
            rows, validation = training_rows(flags, data)
            if searched and flags.training.eval_strategy != "epoch":
                raise CycleCoTError("A search compares the loss on the validation rows. Set eval_strategy to epoch.")
            settings = settings_of(flags, data.train_task, [rows, validation])
            self._refuse(run, difference(record.get("resolved", {}), resolved(settings, flags)))
            if begun.exists():
                self._refuse(run, difference(read_results(begun)["settings"], settings))
            has_weights = "training" in record and (records.workplace(run) / "config.json").exists()
            if not task.is_done(record) and not has_weights and self._is_new(run, "training"):
                seconds += self._estimator.training(flags, rows, validation)
        for scoring in task.scorings:
            data = scoring.unseen_rows(self._load(flags, scoring.data_arguments(run, flags)))[0]
            examples = examples_to_score(data, scoring.split, scoring.max_samples)
            self._cautions.update(filter(None, [too_few_rows(data, examples, scoring.split)]))
            if metric := scoring.load_metric(flags):
                metric.try_on(examples[0])
            elif (data.task.kind, data.task.target_format) == ("text", "verbatim"):
                self._cautions.add("Free replies seldom match word for word. --metric gives a measure of your own.")
            generation = scoring.generation_arguments(run)
            if stored := record.get("scores", {}).get(scoring.id):
                self._refuse(
                    run, change_in_score(stored, data, examples, generation, bool(metric and metric.is_corpus))
                )
            if scoring in task.missing(record) and self._is_new(run, scoring.id):
                like = rows if scoring.thoughts in ("own", "mean", "swapped") else []
                seconds += self._estimator.scoring(flags, generation, examples, like)
        return None if task.is_done(record) else seconds

    def _is_new(self, run: Run, work: str) -> bool:
        is_new = (run.id, work) not in self._counted
        self._counted.add((run.id, work))
        return is_new

    def _refuse(self, run: Run, change: str | None) -> None:
        if change:
            records = self.grid.records
            held = " and ".join(str(path) for path in (records.path(run), records.workplace(run)) if path.exists())
            raise CycleCoTError(
                f"Its stored run was made with {change}. Choose another --output_dir, or delete {held}."
            )
