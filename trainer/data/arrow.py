"""An Arrow table's rows, from Parquet or from `datasets`."""

import json
from contextlib import suppress
from typing import Any

from .records import UNLABELLED


def _as_written(value: Any, kind: Any, is_padded: bool) -> Any:
    """A 16-bit or 32-bit float as the shortest number that gives it: 0.1, not 0.10000000149011612.

    Arrow gives each object of a column the keys of all the others, as null.
    """
    import numpy

    if isinstance(value, float) and (width := getattr(kind, "value_type", kind).bit_width) < 64:
        return float(str(numpy.dtype(f"float{width}").type(value)))
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_as_written(item, kind.value_type, is_padded) for item in value]
    if isinstance(value, dict) and hasattr(kind, "fields"):
        kept = {name: item for name, item in value.items() if is_padded or item is not None}
        return {name: _as_written(item, kind.field(name).type, is_padded) for name, item in kept.items()}
    return value


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """For each column of a `ClassLabel` or of a list of them, from the features that `datasets` stores."""
    found = {}
    with suppress(LookupError, TypeError, ValueError, AttributeError):  # another program wrote the file
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if feature.get("_type") == "ClassLabel" and column in schema.names:
                found[column] = dict(enumerate(feature["names"])) | {-1: UNLABELLED}
    return found


def arrow_rows(table: Any, schema: Any, as_stored: bool = False) -> list[dict[str, Any]]:
    """Unless `as_stored`, class labels are given by name, and objects without their null padding."""
    rows = table.to_pylist()
    for column in schema:
        kind = str(column.type)
        if ("float" in kind or "struct" in kind) and "extension" not in kind:  # Arrow calls 64 bits "double"
            for row in rows:
                row[column.name] = _as_written(row[column.name], column.type, as_stored)
    for name, names in {} if as_stored else _class_names(schema).items():
        for row in rows:
            cell = row[name]
            row[name] = [names.get(one, one) for one in cell] if isinstance(cell, list) else names.get(cell, cell)
    return rows
