"""An Arrow table's rows, from Parquet or from `datasets`."""

from typing import Any


def _as_written(value: Any, kind: Any) -> Any:
    """A 16-bit or 32-bit float as the shortest number that gives it: 0.1, not 0.10000000149011612."""
    import numpy

    if isinstance(value, float) and (width := getattr(kind, "value_type", kind).bit_width) < 64:
        return float(str(numpy.dtype(f"float{width}").type(value)))
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_as_written(item, kind.value_type) for item in value]
    if isinstance(value, dict) and hasattr(kind, "fields"):
        return {name: _as_written(item, kind.field(name).type) for name, item in value.items()}
    return value


def arrow_rows(table: Any) -> list[dict[str, Any]]:
    rows = table.to_pylist()
    for column in table.schema:
        if "float" in str(column.type) and "extension" not in str(column.type):  # Arrow calls 64 bits "double"
            for row in rows:
                row[column.name] = _as_written(row[column.name], column.type)
    return rows
