"""N learned vectors in the slots: all that a method can gain without reading the question."""

from .method import ASSISTANT, Method

METHOD = Method(
    "Static prompt",
    "A few trained input embeddings, the same for every question, are added to the prompt of the base, {base}, which "
    "then writes the answer.",
    unused={*ASSISTANT, "latent_stages"},
)
