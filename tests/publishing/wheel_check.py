"""Build the wheel, install it outside the checkout, and use it as a newcomer would, with tiny models."""

import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"HF_HUB_OFFLINE": "1"}


def run(*command: str | Path, cwd: Path) -> str:
    print("+", *command, flush=True)
    done = subprocess.run(command, cwd=cwd, env=ENV, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nExit status {done.returncode}.")
    return done.stdout


def borrowing_venv(folder: Path) -> Path:
    """A new environment that sees this one's packages, so that torch is not installed twice. Returns its Python.

    A folder named in a .pth file has its own .pth files ignored, which hides the editable install of the checkout.
    """
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()) + "\n")
    return folder / "bin" / "python"


def sources() -> list[Path]:
    """The files that the package must hold, relative to the checkout."""
    patterns = ("*.py", "model/*.py", "trainer/**/*.py", "trainer/**/*.yaml", "trainer/**/*.html", "hub_cards/*.md")
    return [path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern)]


def build(work: Path) -> Path:
    """Build from a copy, where no earlier build's files can slip into the wheel."""
    for name in [*sources(), *map(Path, ("pyproject.toml", "README.md", "LICENSE"))]:
        (work / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, work / "source" / name)
    run(sys.executable, "-m", "build", "--outdir", "dist", "source", cwd=work)
    shutil.rmtree(work / "source")
    (wheel,) = work.glob("dist/*.whl")
    return wheel


def check(work: Path, requirement: str | None = None) -> None:
    python = borrowing_venv(work / "venv")
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", requirement or build(work), cwd=work)
    package = Path(run(python, "-c", "import cyclecot; print(cyclecot.__file__)", cwd=work).strip()).parent
    assert package.is_relative_to(work), f"The package came from {package}."
    missing = [str(name) for name in sources() if not (package / name).is_file()]
    assert not missing, f"Not installed: {missing}. See [tool.setuptools] in pyproject.toml."
    assert not (package / "tests").exists()

    run(sys.executable, ROOT / "tests" / "tiny.py", "tiny", cwd=work)
    cyclecot = python.with_name("cyclecot")
    flags = "--base_model tiny/llama --assistant_model tiny/qwen2 --output_dir out --num_train_epochs 1"
    sizes = "--max_train_samples 8 --max_eval_samples 4 --max_new_tokens 4"
    run(cyclecot, "train", *flags.split(), *sizes.split(), cwd=work)
    assert json.loads((work / "out" / "results.json").read_text())["n"] == 4
    assert "model-index" in (work / "out" / "README.md").read_text()
    assert run(cyclecot, "ask", "out", "What is 2 + 3?", "--max_new_tokens", "4", cwd=work)


if __name__ == "__main__":
    # An argument replaces the wheel by another requirement, such as git+file:///path/to/the/checkout.
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder).resolve(), *sys.argv[1:])
    print("The installed package trains and answers.")
