"""The paper's method. Its ablations are settings: `projector` and the two lambdas."""

from .method import Method

METHOD = Method(
    "CycleCoT",
    "An assistant, {assistant}, reads a question and forms soft thoughts. A trained projector turns them into input "
    "embeddings for the base, {base}, which then writes the answer.",
    unused={"latent_stages"},
)
