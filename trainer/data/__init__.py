"""Benchmarks, generated problems and users' own data, all as examples of one shape."""

from .arguments import DataArguments
from .benchmarks import BENCHMARKS, register_benchmark
from .example import AnswerKind, Example
from .files import Record, read_records
from .loading import Data, load_data
from .rows import to_example
from .task import Task

__all__ = [
    "BENCHMARKS",
    "AnswerKind",
    "Data",
    "DataArguments",
    "Example",
    "Record",
    "Task",
    "load_data",
    "read_records",
    "register_benchmark",
    "to_example",
]
