"""Write a model as one folder with its frozen models inside, which loads with no network and no cache."""

from pathlib import Path
from typing import Any

from ...model.backbones import as_dtype
from ...model.errors import CycleCoTError
from ...model.private import optional_file
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import DataArguments
from ..data.own_data import BUILT_IN
from ..evaluation.controls import data_of
from ..evaluation.intervals import shown_difference
from ..generation.arguments import GenerationArguments
from ..generation.loading import LoadArguments, load_reasoner, pinned_config, task_settings
from ..publishing.allowed import OWN_TITLE
from ..publishing.card import public_card
from ..serving.export import remove_origins, write_export
from ..serving.merging import check_mergeable, write_merged
from ..serving.static import make_static
from ..system.flags import FlagParser, fill
from ..system.storage import folder_aside, lock_folder, write_text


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
    out = flags.out.expanduser().resolve()
    loading, generation = fill(LoadArguments, flags), fill(GenerationArguments, flags)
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
        cost = _cost(comparison, f"{split} rows of {data.task.title if data.task.name in BUILT_IN else OWN_TITLE}")
    if flags.inference_only and model.reverse_projector is not None:
        model.config.inference_only, model.reverse_projector = True, None

    source, revision, stored = pinned_config(flags.model, loading.revision)
    stored |= {} if loading.dtype == "auto" else {"dtype": loading.dtype}
    out.parent.mkdir(parents=True, exist_ok=True)
    with lock_folder(out, "export"), folder_aside(out) as aside:
        folder = aside / "all"
        if flags.merge:
            write_merged(model, as_dtype(stored.get("dtype")) or model.dtype, folder)
        else:
            write_export(model, stored, folder, cost)
        remove_origins(folder)
        if card := optional_file(source, "MODEL_CARD.md" if stored.get("bundled") else "README.md", revision=revision):
            optional_file(source, "results.json", revision=revision)  # fetched beside it, for a card that is made again
            write_text(folder / "MODEL_CARD.md", public_card(Path(card)))
        folder.replace(out)
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    print(f"{cost}\nExported to {flags.out}: {size / 1e6:,.0f} MB.".strip())


def _cost(comparison: dict[str, Any], rows: str) -> str:
    change = shown_difference(*(comparison[name] for name in ("difference", "ci_low", "ci_high")))
    return (
        f"The assistant is replaced by its mean thoughts over {comparison['mean_of_rows']:,} training questions. On "
        f"{comparison['n']:,} {rows}, the accuracy goes from {100 * comparison['accuracy_a']:.1f} % to "
        f"{100 * comparison['accuracy_b']:.1f} %: {change} points, with the paired 95 % interval."
    )
