"""Write a model as one folder with its frozen models inside, which loads with no network and no cache."""

import shutil
from pathlib import Path
from typing import Any

from ...model.backbones import as_dtype
from ...model.errors import CycleCoTError
from ...model.private import optional_file
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import DataArguments
from ..evaluation.controls import data_of
from ..evaluation.intervals import shown_difference
from ..generation.arguments import GenerationArguments
from ..generation.loading import LoadArguments, load_reasoner, pinned_config, task_settings
from ..serving.export import write_export
from ..serving.merging import check_mergeable, write_merged
from ..serving.static import make_static
from ..system.flags import FlagParser, fill
from ..system.names import short_name
from ..system.storage import folder_aside, lock_folder


def main(argv: list[str]) -> None:
    parser = FlagParser("export", __doc__)
    parser.add_argument("model", help="A checkpoint: a folder or a Hub id.")
    parser.add_argument("out", type=Path, help="A new folder.")
    parser.add_argument("--inference_only", action="store_true", help="Leave out the reverse projector.")
    parser.add_argument(
        "--static", action="store_true", help="Replace the assistant by its mean thoughts, and score that."
    )
    parser.add_argument("--merge", action="store_true", help="Write the method lora as a plain transformers model.")
    parser.add_argument("--split", choices=["validation", "test"], help="The rows that --static scores. Default: test.")
    parser.add_argument("--max_eval_samples", type=int, help="Score a seeded sample of them.")
    parser.add_dataclass(LoadArguments, skip=("load_in_8bit", "load_in_4bit"))
    for arguments in (GenerationArguments, DataArguments):
        parser.add_dataclass(arguments)
    flags = parser.parse(argv)
    out, loading, generation = (
        flags.out.expanduser().resolve(),
        fill(LoadArguments, flags),
        fill(GenerationArguments, flags),
    )
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CycleCoTError(f"{out} already exists. Name a new or empty folder.")
    if out.is_mount():
        raise CycleCoTError(f"{out} is a mount point, which cannot be replaced whole. Name a folder inside it.")
    of_scoring = ("split", "max_eval_samples", *vars(generation), *vars(DataArguments()))
    if not flags.static and (given := [name for name in of_scoring if getattr(flags, name, None) is not None]):
        raise CycleCoTError(f"--{given[0]} is for scoring with --static. Add that, or leave it out.")

    if flags.merge:
        check_mergeable({} if flags.static else task_settings(flags.model, loading.revision))
    reasoner, cost = load_reasoner(flags.model, loading), ""
    if not isinstance(model := reasoner.model, CycleCoTForCausalLM):
        raise CycleCoTError(f"{flags.model} is an ordinary model, which needs no export. Name a CycleCoT checkpoint.")
    if flags.static:
        data, split = data_of(reasoner, flags), flags.split or "test"
        comparison = make_static(reasoner, data, generation, split=split, max_samples=flags.max_eval_samples)
        cost = _cost(comparison, f"{split} rows of {short_name(data.task.title)}")
    if flags.inference_only and model.reverse_projector is not None:
        model.config.inference_only, model.reverse_projector = True, None

    source, revision, stored = pinned_config(flags.model, loading.revision)
    stored |= {} if loading.dtype == "auto" else {"dtype": loading.dtype}
    out.parent.mkdir(parents=True, exist_ok=True)
    with lock_folder(out, "export"), folder_aside(out) as aside:
        if flags.merge:
            write_merged(model, as_dtype(stored.get("dtype")) or model.dtype, Path(aside, "all"))
        else:
            write_export(model, stored, Path(aside, "all"), cost)
        card = "MODEL_CARD.md" if stored.get("bundled") else "README.md"
        if found := optional_file(source, card, revision=revision):
            shutil.copyfile(found, Path(aside, "all", "MODEL_CARD.md"))
        Path(aside, "all").replace(out)
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    print(f"{cost}\n" * bool(cost) + f"Exported to {flags.out}: {size / 1e6:,.0f} MB.")


def _cost(comparison: dict[str, Any], rows: str) -> str:
    change = shown_difference(*(comparison[name] for name in ("difference", "ci_low", "ci_high")))
    return (
        f"The assistant is replaced by its mean thoughts over {comparison['mean_of_rows']:,} training questions. On "
        f"{comparison['n']:,} {rows}, the accuracy goes from {100 * comparison['accuracy_a']:.1f} % to "
        f"{100 * comparison['accuracy_b']:.1f} %: {change} points, with the paired 95 % interval."
    )
