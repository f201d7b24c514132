"""The code that travels with a checkpoint. transformers loads it only from one flat folder.

Of a user's subclass, only the classes, functions and constants that it refers to are taken. `custom_object_save` would
copy the whole script, with any secret in it, and that would run at each loading.
"""

import ast
import inspect
import re
import symtable
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .errors import CycleCoTError

CUSTOM_MODULE = "custom_cyclecot"


def flat_name(module: str) -> str | None:
    """What one of the model's modules is called in a checkpoint, or None for any other module."""
    package, _, name = module.rpartition(".")
    if package == "cyclecot.model":
        return f"{name}_cyclecot"
    return name if name.endswith("_cyclecot") and name != CUSTOM_MODULE else None


def flat_code() -> dict[str, str]:
    """The source of each of the model's modules, by its flat name."""
    here = Path(__file__).parent
    if __package__ != "cyclecot.model":  # this is a checkpoint's copy
        return {path.stem: path.read_text("utf-8") for path in here.glob("*_cyclecot.py") if flat_name(path.stem)}
    paths = {path.stem: path for path in here.parent.glob("*_cyclecot.py")}
    paths |= {f"{path.stem}_cyclecot": path for path in here.glob("[!_]*.py")}
    relative = re.compile(r"^( *from) \.+(?:model\.)?(\w+?)(?:_cyclecot)? import", re.MULTILINE)
    return {name: relative.sub(r"\1 .\2_cyclecot import", path.read_text("utf-8")) for name, path in paths.items()}


def for_package(code: str) -> str:
    """A checkpoint's module, importing from the installed package in place of the files beside it."""
    return re.sub(r"^from \.(?!modeling_|configuration_)(\w+)_cyclecot ", r"from .model.\1 ", code, flags=re.MULTILINE)


def module_for(*classes: type) -> str:
    parts: dict[str, tuple[Any, str]] = {}  # by name: its value, and the code that defines it

    def add(name: str, value: Any) -> None:
        if name in parts:
            if parts[name][0] is not value:
                raise CycleCoTError(f"{name} means two things in its code")
            return
        parts[name] = value, ""
        if inspect.ismodule(value):
            code = _import_module(name, value)
        elif not (inspect.isclass(value) or inspect.isroutine(value)):
            code = f"{name} = {_literal(name, value)}" if getattr(value, "__module__", "") != "typing" else ""
            code = code or f"from typing import {name}"
        elif _is_users_own(value):
            code = _source(value)
            for used, its_value in _referred_to(value, code):
                add(used, its_value)
            code += f"\n{name} = {value.__name__}" * (name != value.__name__)
        else:
            module = f".{flat}" if (flat := flat_name(value.__module__)) else value.__module__
            code = f"from {module} import {value.__name__}" + f" as {name}" * (name != value.__name__)
        del parts[name]  # it goes after all that it needs
        parts[name] = value, code

    for kind in classes:
        add(kind.__name__, kind)
    return "\n\n".join(["from __future__ import annotations", *(code for _, code in parts.values())]) + "\n"


def _import_module(name: str, value: Any) -> str:
    if (module := value.__name__).partition(".")[0] == "cyclecot" or _is_users_own(value):
        raise CycleCoTError(f"it uses {module} as a module. Write `from {module} import ...`")
    return f"import {module}" + f" as {name}" * (name != module)


def _literal(name: str, value: Any) -> str:
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        raise CycleCoTError(
            f"it uses the variable {name}, which is no plain constant. Make it a setting of its config"
        ) from None
    return repr(value)


def _is_users_own(value: Any) -> bool:
    """Neither ours, nor of an installed package."""
    module = getattr(value, "__module__", value.__name__) or "builtins"
    if flat_name(module) or module.endswith(CUSTOM_MODULE):
        return not flat_name(module)
    file = getattr(inspect.getmodule(value), "__file__", None)
    installed = file and ("site-packages" in file or Path(file).is_relative_to(sysconfig.get_path("stdlib")))
    return module == "__main__" or bool(file and not installed)


def _source(value: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(value)).rstrip()
    except (OSError, TypeError):
        raise CycleCoTError(f"Python has not kept the source of {value.__name__}. Define it in a file") from None


def _referred_to(value: Any, code: str) -> Iterator[tuple[str, Any]]:
    """The outside names that the code reads, with their values."""
    known = dict(vars(inspect.getmodule(value)))
    for function in filter(inspect.isfunction, [value, *vars(value).values()]):
        known |= inspect.getclosurevars(function).nonlocals
    known |= {base.__name__: base for base in getattr(value, "__bases__", ())}
    known |= {member.__name__: member for member in vars(value).values() if inspect.isclass(member)}
    tables = [symtable.symtable(code, "source", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_global() and symbol.is_referenced() and (name := symbol.get_name()) in known:
                yield name, known[name]
