"""A run's card, and its way to the Hub."""

from pathlib import Path

from ...model.checkpoint import WEIGHTS, subclasses
from ...model.errors import CycleCoTError
from ...model.private import optional_file
from ...model.sources import module_for
from ..data import Data, Task
from ..generation.loading import task_settings
from ..publishing.allowed import ROLES, SHIPPED
from ..publishing.card import card_for, is_of_shipped_data, public_card, write_card
from ..training.publishing_trainer import repository_of
from .folder import DECISIVE, RunFolder
from .recipes import run_parser
from .result import RunResult
from .settings import CHOSEN, Flags, Settings, unused_by

NOT_OF_WEIGHTS = ("overwrite", "controls", "score_base")


def check_destination(flags: Flags, data: Data, folder: RunFolder) -> None:
    """Refuse, before training, what would stop the upload after it."""
    training = flags.training
    if not training.push_to_hub:
        return
    if subclasses(flags.model_class):
        try:
            module_for(flags.model_class.config_class, flags.model_class)
        except CycleCoTError as error:
            raise CycleCoTError(f"Nobody could load a pushed {flags.model_class.__name__}: {error}.") from None
    config = flags.config().to_dict() | {f"{role}_model": str(path) for role, path in _local_backbones(flags).items()}
    card, finished = card_for(config, task=_task(data)), folder.path if folder.finished else None
    training.hub_model_id = repository_of(training).check(
        _has_own_data(flags, data), flags.run.overwrite, finished, card
    )
    vars(training)["is_pushed_by_run"] = True


def write_run_card(flags: Flags, data: Data, result: RunResult, notes: list[str]) -> None:
    write_card(
        result.output_dir,
        own_data=_has_own_data(flags, data),
        config_class=type(result.model.config),
        task=_task(data),
        flags=flags_for_card(flags),
        repo_id=flags.training.hub_model_id,
        training=result.training,
        results=result.results,
        baseline=result.baseline,
        controls=result.controls,
        notes=[*filter(None, [result.warning]), *notes],
    )


def flags_for_card(flags: Flags) -> tuple[Settings, Settings]:
    """Those that differ from their defaults, and of these the numbers and fixed words that decide the weights."""
    parser, training = run_parser(), flags.training
    names = (
        "num_train_epochs",
        "max_steps",
        "per_device_train_batch_size",
        "gradient_accumulation_steps",
        *DECISIVE,
        "shrink_thoughts",
    )
    values = vars(flags.data) | vars(flags.run) | {name: getattr(training, name) for name in names}
    values |= training.choice_of_best()
    if not flags.run.start_from:  # which brings its own
        values |= dict.fromkeys(CHOSEN) | flags.model_settings()  # in the config's order
        # Spelled out in any case, since a resumed run cannot tell whether they were given.
        values |= {
            name: getattr(flags.config(), name)
            for name in sorted({"projector", "initial_gain"} - unused_by(flags.run.method))
        }
    values |= {name: getattr(flags.backbones, name) for name in ("load_in_8bit", "load_in_4bit")}
    values["json_schema"] = flags.generation.json_schema
    given = {name: value for name, value in values.items() if value not in (None, parser.defaults.get(name, value))}
    is_fixed = {name: isinstance(value, int | float) or parser.actions[name].choices for name, value in given.items()}
    is_fixed["metric_for_best_model"] = str(training.metric_for_best_model).isidentifier() or None
    chosen = {name: value for name, value in given.items() if is_fixed[name] and name not in NOT_OF_WEIGHTS}
    return given | {"dataset": flags.data.dataset}, chosen


def push_if_asked(flags: Flags, data: Data, folder: RunFolder) -> str | None:
    """The repository's address."""
    return repository_of(flags.training).upload(folder.path) if flags.training.push_to_hub else None


def _task(data: Data) -> Task:
    """The one that the model is for."""
    return data.task if data.task.trained_on == data.train_task.name else data.train_task


def _local_backbones(flags: Flags) -> dict[str, Path]:
    names = {role: flags.model_settings().get(f"{role}_model") for role in ROLES}
    return {role: path.resolve() for role, name in names.items() if name and (path := Path(name).expanduser()).is_dir()}


def _has_own_data(flags: Flags, data: Data) -> bool:
    """Whether a user's rows may have shaped it: in this run, in an earlier one, or merged into a backbone."""
    if data.train_task.name not in SHIPPED or any(task_settings(str(one)) for one in _local_backbones(flags).values()):
        return True
    if not (start := flags.run.start_from):
        return False
    card, weights = (optional_file(start, name) for name in ("README.md", WEIGHTS))
    return not (card and weights and is_of_shipped_data(public_card(Path(card)), Path(weights).read_bytes()))
