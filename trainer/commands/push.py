"""Upload a trained model's folder to the Hub: its weights, config, tokenizer, code, card and results."""

from pathlib import Path

from transformers.hf_argparser import string_to_bool

from ..publishing.hub import Repository
from ..system.flags import FlagParser


def main(argv: list[str]) -> None:
    parser = FlagParser("push", __doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="The --output_dir of a finished run.")
    parser.add_argument("--hub_model_id", required=True, metavar="ID", help="NAMESPACE/NAME, or NAME in your account.")
    add_hub_flags(parser)
    parser.add_argument(
        "--no-hub_private_repo", dest="hub_private_repo", action="store_false", help="The same as false."
    )
    args = parser.parse(argv)
    repository = Repository(args.hub_model_id, None, args.hub_private_repo, args.hub_revision)
    print(repository.upload(args.folder, checked=False, overwrite=args.overwrite))


def add_hub_flags(parser: FlagParser) -> None:
    add, about = parser.add_argument, "true or false. By default, a model of your own data is private."
    add("--hub_private_repo", nargs="?", const=True, type=string_to_bool, metavar="BOOL", help=about)
    add("--hub_revision", metavar="BRANCH", help="Push to this branch instead of main.")
    add("--overwrite", action="store_true", help="Replace a model that the repository already holds.")
