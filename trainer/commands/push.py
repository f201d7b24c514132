"""Upload a trained model's folder to the Hub: its weights, config, tokenizer, code, card and results."""

import argparse

from ..publishing.hub import check_repository, files_to_publish, upload
from ..system.flags import FlagParser


def main(argv: list[str]) -> None:
    parser = FlagParser("push", __doc__)
    parser.add_argument("folder", metavar="FOLDER", help="The --output_dir of a finished run.")
    parser.add_argument("--hub_model_id", required=True, metavar="ID", help="NAMESPACE/NAME, or NAME in your account.")
    parser.add_argument(
        "--hub_private_repo", action=argparse.BooleanOptionalAction, help="Keep the repository private."
    )
    parser.add_argument("--hub_revision", metavar="BRANCH", help="Push to this branch instead of main.")
    parser.add_argument("--overwrite", action="store_true", help="Replace a model that the repository already holds.")
    args = parser.parse(argv)

    files_to_publish(args.folder)  # a wrong folder must not leave an empty repository behind
    private, revision = args.hub_private_repo, args.hub_revision
    repo_id = check_repository(
        args.hub_model_id, private=private, overwrite=args.overwrite, revision=revision, folder=args.folder
    )
    print(upload(args.folder, repo_id, private=private, revision=revision))
