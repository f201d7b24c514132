"""`python trainer/run.py` and `python -m cyclecot.trainer.run` are `cyclecot train`."""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":  # as a script: import this checkout as the package, and come back through its command
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]  # our modules would hide others
    spec = importlib.util.spec_from_file_location("cyclecot", here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["cyclecot"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["cyclecot"])
    sys.exit(importlib.import_module("cyclecot.trainer.cli").main(["train", *sys.argv[1:]]))
