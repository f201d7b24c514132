"""SoftCoT (Xu, Guo, Zeng and Miao, ACL 2025): one linear layer as F, no G, and `lm` alone."""

from .method import AUXILIARY_LOSSES, PROJECTORS, SIZE, Method

METHOD = Method(
    "SoftCoT",
    "An assistant, {assistant}, reads a question and forms soft thoughts. One trained linear layer turns them into "
    "input embeddings for the base, {base}, which then writes the answer.",
    unused={*PROJECTORS, *AUXILIARY_LOSSES, *SIZE, "latent_stages"},
)
