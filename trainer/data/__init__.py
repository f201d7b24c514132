"""Benchmarks, generated problems and users' own data, all as examples of one shape."""

from .arguments import DataArguments
from .benchmarks import BENCHMARKS, register_benchmark
from .example import Example
from .loading import Data, load_data
from .reading import to_example
from .task import Task

__all__ = ["BENCHMARKS", "Data", "DataArguments", "Example", "Task", "load_data", "register_benchmark", "to_example"]
