"""Reading and checking a study's YAML file."""

import difflib
import math
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ...model.methods import METHODS, Method
from ..data.own_data import BUILT_IN
from ..evaluation.results import CONTROLS
from ..runs.recipes import custom_settings, read_recipe, run_parser
from ..runs.trust import check_trusted
from ..system.flags import FlagParser
from ..system.names import short_name
from ..system.settings_file import read_settings

SHIPPED = Path(str(files("cyclecot").joinpath("trainer", "studies", "shipped")))
ZERO_SHOT = "zero_shot"
MEASURES = ("distance", "mse", "cosine")
MOST_RUNS = 10_000

KEYS = (
    "format_version",
    "title",
    "notes",
    "config",
    "settings",
    "datasets",
    "methods",
    "seeds",
    "search",
    "baseline",
    "split",
    "alignment",
    "recommend",
)
KEYS_OF_DATASET = ("train", "test", "settings")
# Flags of `train` that a study sets itself, with the way to choose them. A recipe's are passed over.
DECIDED = {
    **dict.fromkeys(("dataset", "eval_dataset"), "List it under datasets, or give --dataset."),
    **dict.fromkeys(("seed", "data_seed"), "List it under seeds."),
    **dict.fromkeys(("method", "controls"), "Give it to an entry of methods."),
    "score_base": f"Add a method with `method: {ZERO_SHOT}`.",
    **dict.fromkeys(("output_dir", "resume_from_checkpoint", "overwrite", "dry_run"), "Leave it out."),
    **dict.fromkeys(("push_to_hub", "hub_model_id", "hub_token"), "Upload a run's folder with `cyclecot push`."),
}


@dataclass(frozen=True)
class Arm:
    """One named entry of `methods`, or one value of an entry that lists several."""

    name: str
    method: str
    settings: dict[str, Any]
    leader: str  # the arm whose search it follows, which is mostly itself
    controls: list[str]
    paper: dict[str, float]
    sweep: tuple[str, str] | None = None  # the entry's name, and the setting that it lists

    @property
    def traits(self) -> Method:
        return traits_of(self.method)

    @property
    def is_trained(self) -> bool:
        return self.method in METHODS


def traits_of(method: str) -> Method:
    return METHODS.get(method) or Method("Zero-shot", "The base alone.", thoughts=None)


@dataclass(frozen=True)
class Training:
    """A training set, and the sets on which its models are scored."""

    dataset: str
    tests: list[str]
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def own_test_set(self) -> str | None:
        """A user's one other test set, which training then keeps out of its rows, as `train --eval_dataset` does."""
        test, *others = self.tests
        return None if others or test == self.dataset or {test, self.dataset} <= {*BUILT_IN} else test


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    notes: str
    settings: dict[str, Any]  # under those of a dataset and of an arm
    overrides: dict[str, Any]  # above all
    arms: dict[str, Arm]
    trainings: list[Training]
    seeds: list[int]
    search: dict[str, list[Any]]
    search_seed: int
    baselines: list[str]
    split: str
    alignment: bool
    recommend: bool  # also score the validation rows, and choose a method by them


def shipped_studies() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def read_study(name: str, flags: list[str], seeds: list[int] | None = None) -> Study:
    """`flags` are those of `cyclecot train`, and beat the file."""
    path = Path(name).expanduser()
    if not path.is_file():
        if name not in shipped_studies():
            raise CycleCoTError(f"There is no study {name}. Give a YAML file, or: {', '.join(shipped_studies())}.")
        path = SHIPPED / f"{name}.yaml"
    file = _mapping(read_settings(path, "study", "seeds: [0, 1, 2]"), "the study", KEYS)
    parser = run_parser()
    given = vars(parser.parse(flags))
    if dataset := given.pop("dataset", None):
        file["datasets"] = {"train": dataset, "test": given.pop("eval_dataset", dataset)}
    if missing := [key for key in ("datasets", "methods") if not file.get(key)]:
        way_out = "Give --dataset, or list some." if missing[0] == "datasets" else "A study needs some."
        raise CycleCoTError(f"{name} lists no {missing[0]}. {way_out}")
    overrides = _allowed(given, "the command")
    recipe = _recipe(file.get("config"), path)
    entries = file["methods"].values() if isinstance(file["methods"], dict) else ()
    parts = [part for part in (recipe, file.get("settings"), *entries) if isinstance(part, dict)]
    parser.custom = custom_settings(parts, overrides, "the study")
    settings = _settings(parser, recipe, "the recipe") | _settings(parser, file.get("settings"), "settings")
    settings |= _settings(parser, {key: file[key] for key in file.keys() & {"format_version"}}, "the study")
    search = {
        setting: _distinct(
            [_settings(parser, {setting: value}, "search")[setting] for value in _listed(values)], "search"
        )
        for setting, values in _mapping(file.get("search"), "search").items()
        if setting not in overrides
    }
    arms: dict[str, Arm] = {}
    methods = file["methods"]
    if isinstance(methods, list | str):  # names alone
        methods = dict.fromkeys(
            _distinct([_text(one, "each name in a list of methods") for one in _listed(methods)], "methods")
        )
    for title, entry in _mapping(methods, "methods").items():
        arms |= {arm.name: arm for arm in _arms(parser, str(title), entry, arms)}
    if dataset:  # the paper's figures for other sets have no place then
        arms = {
            name: replace(arm, paper={key: x for key, x in arm.paper.items() if key in (*MEASURES, dataset)})
            for name, arm in arms.items()
        }
    trainings = [_training(parser, entry) for entry in _listed(file["datasets"])]
    own_seeds = _distinct(_listed(file.get("seeds", 0)), "seeds")
    study = Study(
        name=path.stem,
        title=_text(file.get("title", path.stem), "title"),
        notes=_text(file.get("notes", ""), "notes"),
        settings=settings,
        overrides=overrides,
        arms=arms,
        trainings=trainings,
        seeds=_distinct(seeds or own_seeds, "seeds"),
        search=search,
        search_seed=own_seeds[0],
        baselines=[_text(one, "baseline") for one in _listed(file.get("baseline", next(iter(arms))))],
        split=file.get("split", "test"),
        alignment=file.get("alignment", False),
        recommend=file.get("recommend", False),
    )
    _check(study)
    tried = [{setting: value} for setting, values in search.items() for value in values]
    for part in (settings, *tried, *(one.settings for one in arms.values()), *(one.settings for one in trainings)):
        check_trusted(part, overrides, "the study")
    return study


def _check(study: Study) -> None:
    if not all(type(seed) is int and 0 <= seed < 2**32 for seed in (*study.seeds, study.search_seed)):
        raise CycleCoTError("seeds must be whole numbers from 0, such as [0, 1, 2].")
    if study.split not in ("test", "validation"):
        raise CycleCoTError("split must be test or validation.")
    if not isinstance(study.alignment, bool) or not isinstance(study.recommend, bool):
        raise CycleCoTError("alignment and recommend must be true or false.")
    if study.recommend and (study.split != "test" or sum(len(one.tests) for one in study.trainings) > 1):
        raise CycleCoTError("recommend chooses a method for one dataset, and reports its test rows. List only one.")
    _distinct([training.dataset for training in study.trainings], "datasets")
    for name in study.baselines:
        if name not in study.arms:
            raise CycleCoTError(f"The baseline {name!r} is not among the methods. {_hint(name, study.arms)}")
    pairs = [(training.dataset, test) for training in study.trainings for test in training.tests]
    if study.split == "validation" and any(dataset != test for dataset, test in pairs):
        raise CycleCoTError("The validation rows are cut from the training set. Leave `test` out of datasets.")
    named = {name for pair in pairs for name in pair}
    if len(set(map(short_name, named))) < len(named):
        raise CycleCoTError("Two datasets have one file name, and results keep no more of a whole path. Rename one.")
    known = [*MEASURES, *(test for _, test in pairs), *(f"{test} from {dataset}" for dataset, test in pairs)]
    for arm in study.arms.values():
        _mapping(arm.paper, f"the paper's figures of {arm.name}", known)
    each = len(study.seeds) + math.prod(map(len, study.search.values()))
    if (runs := len(study.arms) * len(study.trainings) * each) > MOST_RUNS:
        raise CycleCoTError(f"This study has about {runs:,} runs, and the limit is {MOST_RUNS:,}. Split it.")


def _recipe(name: Any, beside: Path) -> dict[str, Any]:
    if name is None:
        return {}
    near = beside.parent / _text(name, "config")
    recipe = read_recipe(near if near.is_file() else name)
    if "env" in recipe:
        raise CycleCoTError("A study does not read a recipe's env. Set those variables before you start it.")
    return {key: value for key, value in recipe.items() if key not in DECIDED}


def _training(parser: FlagParser, entry: Any) -> Training:
    entry = _mapping(entry if isinstance(entry, dict) else {"train": entry}, "an entry of datasets", KEYS_OF_DATASET)
    dataset = _text(entry.get("train"), "train, in each entry of datasets,")
    tests = _distinct([_text(test, "test") for test in _listed(entry.get("test", dataset))], "test")
    return Training(dataset, tests, _settings(parser, entry.get("settings"), f"the settings of {dataset}"))


def _arms(parser: FlagParser, name: str, entry: Any, earlier: dict[str, Arm]) -> list[Arm]:
    where = f"the method {name!r}"
    entry = dict(_mapping(entry, where))
    model = Arm(name, name.lower().replace("-", "_").replace(" ", "_"), {}, name, [], {})
    if "like" in entry:
        if (like := _text(entry.pop("like"), "like")) not in earlier:
            raise CycleCoTError(f"{name} is like {like!r}, which no earlier method is called. {_hint(like, earlier)}")
        model = earlier[like]
    method = _text(entry.pop("method", model.method), "method")
    if method not in (*METHODS, ZERO_SHOT):
        known = ", ".join([*METHODS, ZERO_SHOT])
        raise CycleCoTError(f"{name} needs `like:` an earlier entry, or `method:` one of {known}.")
    controls = _distinct([_text(one, "a control") for one in _listed(entry.pop("controls", "own"))], "controls")
    if unknown := set(controls) - set(CONTROLS):
        raise CycleCoTError(f"There is no control {min(unknown)!r}. Choose from: {', '.join(CONTROLS)}.")
    controls = [one for one in controls if one != "own"]
    if controls and not traits_of(method).thoughts:
        raise CycleCoTError(f"{name} has no thoughts, so it takes no controls. Leave them out.")
    paper = _mapping(entry.pop("paper", None), f"the paper's figures of {name}")
    if not all(type(value) in (int, float) and math.isfinite(value) for value in paper.values()):
        raise CycleCoTError(f"The paper's figures of {name} must be numbers, such as `gsm8k: 85.37`.")

    def arm(title: str, own: dict[str, Any], sweep: tuple[str, str] | None = None) -> Arm:
        settings = model.settings | _settings(parser, own, where)
        return Arm(title, method, settings, title if model.name == name else model.leader, controls, paper, sweep)

    listed = [key for key, value in entry.items() if isinstance(value, list) and not parser.takes_list(key)]
    if not listed:
        return [arm(name, entry)]
    if len(listed) > 1:
        raise CycleCoTError(f"{name} lists values for {listed[0]} and {listed[1]}. List one, and add more methods.")
    setting = listed[0]
    values = _distinct([_settings(parser, {setting: value}, where)[setting] for value in entry[setting]], setting)
    return [arm(f"{name}, {setting} {value}", entry | {setting: value}, (name, setting)) for value in values]


def _settings(parser: FlagParser, given: Any, where: str) -> dict[str, Any]:
    """An empty value is the default, which beats what a recipe or an earlier method sets."""
    settings = parser.checked(_allowed(_mapping(given, where), where), where)
    return {name: parser.defaults.get(name) if value is None else value for name, value in settings.items()}


def _allowed(settings: dict[str, Any], where: str) -> dict[str, Any]:
    for name in settings:
        if name in DECIDED:
            raise CycleCoTError(f"A study sets {name} itself, so it cannot stand in {where}. {DECIDED[name]}")
    return settings


def _mapping(value: Any, where: str, keys: Any = None) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        kind = "list" if isinstance(value, list) else "single value"
        raise CycleCoTError(f"Write {where} as lines of `name: value`, not as a {kind}.")
    for key in value or ():
        if keys is not None and key not in keys:
            raise CycleCoTError(f"There is an unknown key {key!r} in {where}. {_hint(key, keys)}")
    return value or {}


def _text(value: Any, what: str) -> str:
    if type(value) not in (str, int, float):
        raise CycleCoTError(f"{what} must be a piece of text. Write one, in quotes if need be.")
    return str(value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _distinct(values: list[Any], what: str) -> list[Any]:
    if not values or any(value in values[:index] for index, value in enumerate(values)):
        raise CycleCoTError(f"{what} must list at least one value, and each only once.")
    return values


def _hint(word: Any, known: Any) -> str:
    close = difflib.get_close_matches(str(word), list(known), n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(dict.fromkeys(known)) or 'none yet'}."
