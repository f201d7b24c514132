"""Which column holds the question, the answer and the rest."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase

import yaml

from ...model.errors import CycleCoTError
from .arguments import DataArguments
from .records import NoAnswersError, quoted

NEEDED = ("question", "answer")
CONVERSATIONS = ("messages", "conversations", "conversation")
CLASSES = ("label", "category", "intent", "class", "labels", "categories", "intents", "classes", "tags")
COMPLETIONS = ("completion", "response", "output", "solution")  # worked answers, which may end by stating the result
USUAL_NAMES: dict[str, dict[str, list[str]]] = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """A column's name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold()) or str(name)


@dataclass(frozen=True)
class Columns:
    roles: dict[str, str]  # role: plain name
    options: tuple[str, ...] = ()  # the plain names of the columns A, B, C ..., where each option has its own
    contexts: tuple[str, ...] = ()  # plain names
    labels: tuple[str, ...] = ()  # those of the columns of 0 and 1, where each label has its own

    @property
    def used(self) -> set[str]:
        return {*self.roles.values(), *self.options, *self.contexts, *self.labels}

    @property
    def by_role(self) -> dict[str, str]:
        several = {"choices": self.options, "context": self.contexts, "answer": self.labels}
        return self.roles | {role: ", ".join(names) for role, names in several.items() if names}

    def __str__(self) -> str:
        return ", ".join(f"{role} from {name!r}" for role, name in self.by_role.items())


def named_columns(args: DataArguments) -> dict[str, str]:
    """The columns that flags name, by role. An empty name leaves a role without a column."""
    return {role: name for role in USUAL_NAMES["first"] if (name := vars(args).get(f"{role}_column")) is not None}


def _listed(value: str, role: str, names: Iterable[str]) -> list[str]:
    """The columns that a flag names. A column whose own name has a comma stays one."""
    is_one = role not in ("context", "answer") or any(
        "," in name and plain(name) == plain(value) for name in map(str, names)
    )
    return [value] if is_one else [name.strip() for name in value.split(",") if name.strip()]


def fitting(named: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """The flags, cut down to the columns that are present."""
    present = set(map(plain, names))
    found = {role: [n for n in _listed(value, role, names) if plain(n) in present] for role, value in named.items()}
    return {role: ",".join(columns) for role, columns in found.items() if columns}


def _match(names: Collection[str], named: Mapping[str, str], empty: Collection[str] = ()) -> Columns:
    free = set(map(plain, names))
    given = {role: tuple(map(plain, _listed(value, role, names))) for role, value in fitting(named, names).items()}
    roles = {role: columns[0] for role, columns in given.items()}
    free -= {name for columns in given.values() for name in columns}

    def take(usual: dict[str, list[str]]) -> None:
        for role, candidates in usual.items():
            is_open = role not in roles and (role in NEEDED or named.get(role) != "")
            if is_open and (found := next((name for name in candidates if name in free and name not in empty), None)):
                roles[role] = found
                free.remove(found)

    take(USUAL_NAMES["first"])
    if roles.get("answer") == "chosen":  # without a prompt, TRL's pairs hold whole conversations
        roles.setdefault("question", "chosen")
    context = roles.pop("context", None)
    contexts = given.get("context", (context,) if context else ())
    chats = (name for name in CONVERSATIONS if (name in free and name not in empty) or name == roles.get("question"))
    if chat := next(chats, None):
        if roles.setdefault("answer", chat) != chat:
            roles.setdefault("rationale", chat)
        if roles["answer"] == chat and "question" not in named:  # a `prompt` beside it may be an earlier turn
            roles["question"] = chat
    # Away from a chat or from Alpaca's columns, a system may be a part of a product.
    if "system" in free and named.get("system") != "" and (chat or roles.get("question") == "instruction"):
        roles.setdefault("system", "system")
    labels = given["answer"] if len(given.get("answer", ())) > 1 else ()
    take(USUAL_NAMES["last"])
    patterns = [(prefix, ascii_lowercase) for prefix in ("", "option", "choice", "answer")]
    patterns += [(prefix, marks) for prefix in ("option", "choice") for marks in ("0123456789", "123456789")]
    for prefix, marks in patterns if "choices" not in roles and named.get("choices") != "" else ():
        options = tuple(takewhile(free.__contains__, (prefix + mark for mark in marks)))
        # Columns that are called just a and b are more often a problem's operands than its options.
        if len(options) >= (2 if prefix else 3):
            return Columns(roles, options, contexts, labels)
    return Columns(roles, (), contexts, labels)


def has_columns(names: Collection[str], named: Mapping[str, str], needed: Collection[str] = NEEDED) -> bool:
    return {*needed} <= _match(names, named).roles.keys()


def looks_like_data(name: str) -> bool:
    return len(name.split()) > 3 or bool(re.search(r"[?？。]$|^[-+$]?\d[\d.,/]*$", name))


def find_columns(
    names: list[str], named: Mapping[str, str], source: str, filled: Collection[str], needed: Collection[str] = NEEDED
) -> Columns:
    """A column that is not `filled` gives way to another that can take its role."""
    columns = _match(names, named, set(map(plain, names)).difference(filled))
    if not {*needed} <= columns.roles.keys():
        columns = _match(names, named)
    shown = ", ".join(map(quoted, names[:20])) or "none"
    for role, value in named.items():
        for name in _listed(value, role, names) or [value] if value else ():
            if plain(name) not in map(plain, names):
                raise (NoAnswersError if role == "answer" else CycleCoTError)(
                    f"{source} has no column {name!r}, which --{role}_column names. Its columns are: {shown}."
                )
    if not columns.roles.keys() & {"question", "answer"} and any(looks_like_data(str(name)) for name in names):
        raise CycleCoTError(
            f"{source} seems to have no header: it starts with {shown}. Add a first row that names the columns "
            f"{' and '.join(map(repr, needed))}. If that is its header, pass "
            f"{' and '.join(f'--{role}_column' for role in needed)}."
        )
    for role in needed:
        if role not in columns.roles:
            raise (NoAnswersError if role == "answer" else CycleCoTError)(
                f"{source} has no column of {role}s. Its columns are: {shown}. Call one {role!r} in the header, or "
                f"name it with --{role}_column."
            )
    return columns
