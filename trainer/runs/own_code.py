"""A user's code that a setting names as FILE.py:NAME or MODULE:NAME."""

import hashlib
import pkgutil
import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from ...configuration_cyclecot import CycleCoTConfig
from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM


def code_digest(name: str) -> str | None:
    """Of that file or module, or of the scripts in a metric's folder. None where there is no such code here."""
    source = name.rpartition(":")[0]
    try:
        if source.endswith(".py"):
            paths = [Path(source).expanduser()]
        elif Path(name).is_dir():
            paths = sorted(Path(name).glob("*.py"))
        else:
            paths = [Path(find_spec(source).origin if source else name)]  # type: ignore[arg-type,union-attr]
        return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
    except (OSError, ImportError, ValueError, AttributeError, TypeError):
        return None


def load_model_class(name: str | None) -> type[CycleCoTForCausalLM]:
    if name is None:
        return CycleCoTForCausalLM
    source, _, attribute = name.rpartition(":")
    try:
        if source.endswith(".py"):
            found = getattr(_import_file(Path(source).expanduser(), f"model_class_{code_digest(name)}"), attribute)
        else:
            found = pkgutil.resolve_name(name)
    except Exception as error:  # the user's code may raise anything
        raise CycleCoTError(f"Cannot load the model_class {name}: {error!s:.200}. Give FILE.py:CLASS.") from None
    if not (isinstance(found, type) and issubclass(found, CycleCoTForCausalLM)):
        raise CycleCoTError(f"The model_class {name} is no subclass of CycleCoTForCausalLM. Name one.")
    return found


def _import_file(path: Path, name: str) -> Any:
    """Into `sys.modules`, where saving a checkpoint looks for the class's source."""
    if name not in sys.modules:
        spec: Any = spec_from_file_location(name, path.resolve())
        sys.path.append(str(path.resolve().parent))  # for the helpers beside it
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def custom_defaults(model_class: type[CycleCoTForCausalLM]) -> dict[str, Any]:
    """Of the settings that a subclass's config adds."""
    kind = model_class.config_class
    return {name: getattr(kind(), name) for name in kind.settings() if name not in CycleCoTConfig.settings()}
