"""JSON schemas: reading a user's, and the grammars in which llguidance takes a schema or a list of labels."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from llguidance import LLMatcher, LLParserLimits

from ...model.errors import CycleCoTError

Schema = dict[str, Any]

LARGEST_SCHEMA = 2**20  # bytes
LIMITS = LLParserLimits(max_items_in_row=10_000, verbose_errors=False)  # a list of labels takes a few for each
# The spacing of `json.dumps` leaves no choice between two values, so those tokens are forced.
FIXED_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
FREE_SPACING = {"whitespace_pattern": r"[ \t\r\n]{1,24}", "json_allow_general_unicode_escapes": True}


def read_schema(source: str | os.PathLike | Schema) -> Schema:
    """From its file, or as it is given, once it is certain that answers can be kept to it."""
    schema, name = source, "The JSON schema"
    if isinstance(source, str | os.PathLike):
        name = f"--json_schema {os.fspath(source):.200}"
        try:
            with Path(source).expanduser().open("rb") as file:
                text = file.read(LARGEST_SCHEMA + 1)
        except (OSError, ValueError):
            raise CycleCoTError(f"{name} cannot be read. Give the path of a file that holds a JSON schema.") from None
        if len(text) > LARGEST_SCHEMA:
            raise CycleCoTError(f"{name} is larger than 1 MB. Give a schema, not the data.")
        try:
            schema = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise CycleCoTError(f"{name} is not JSON: {error}. Correct it.") from None
    if not isinstance(schema, dict):
        raise CycleCoTError(f'{name} must be an object, such as {{"type": "object"}}.')
    if problem := LLMatcher.validate_grammar(f"start: value\n{json_grammar(schema)}", limits=LIMITS):
        cause = problem.partition("\n")[0].rpartition("JSON schema: ")[2]
        raise CycleCoTError(f"{name} cannot be enforced: {cause:.200}. Change or remove that part.")
    return schema


def json_grammar(schema: Schema, is_spaced_freely: bool = False) -> str:
    """The rule `value`, in llguidance's Lark."""
    options = {"x-guidance": {"coerce_one_of": True} | (FREE_SPACING if is_spaced_freely else FIXED_SPACING)}
    return f"value: %json {json.dumps(schema | options)}"


def list_grammar(labels: Sequence[str]) -> str:
    """The same for a JSON list of some of the labels, each at most once and in their order."""
    rules = ['value: "[" from0? "]"']
    for place, label in enumerate(labels):
        rest = f'(", " from{place + 1})? | from{place + 1}' if place + 1 < len(labels) else ""
        rules.append(f"from{place}: {json.dumps(json.dumps(label, ensure_ascii=False), ensure_ascii=False)} {rest}")
    return "\n".join(rules)


def as_schema_writes(answer: str, schema: Schema) -> str:
    """The same JSON with the fixed spacing, and with each object's keys in the schema's order, as the grammar wants."""
    value = json.loads(answer, object_hook=partial(_ordered, list(key_orders(schema))))
    return json.dumps(value, ensure_ascii=False)


def kept_schema(config: Mapping[str, Any]) -> Schema | None:
    """That of a checkpoint, with its keys back in the order of training."""
    orders = config.get("json_key_orders") or []

    def restored(part: dict[str, Any]) -> dict[str, Any]:
        has_keys = isinstance(part.get("properties"), dict)
        return part | {"properties": _ordered(orders, part["properties"])} if has_keys else part

    return json.loads(json.dumps(config.get("json_schema")), object_hook=restored)


def _ordered(orders: list[list[str]], fields: dict[str, Any]) -> dict[str, Any]:
    """By the shortest of the orders that name most of its keys."""
    order = max(orders, key=lambda keys: (len(fields.keys() & keys), -len(keys)), default=[])
    return {key: fields[key] for key in order if key in fields} | fields


def key_orders(part: Any) -> Iterator[list[str]]:
    if isinstance(part, dict) and isinstance(part.get("properties"), dict):
        yield list(part["properties"])
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from key_orders(inner)
