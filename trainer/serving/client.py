"""The public client of a vLLM server."""

import os
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from ...model.errors import CycleCoTError
from ..data.example import Message
from ..generation.arguments import GenerationArguments
from ..generation.loading import LoadArguments
from .served import ServerArguments, as_embeddings, last_question, load_for_answers


class CycleCoTClient:
    """Computes a checkpoint's thoughts here, and lets the vLLM server at `url` write the answers.

    It loads the assistant, the forward projector and the base's embedding table, and checks that the server holds the
    base and accepts embeddings. Threads may share a client.

    Args:
        model: A checkpoint's folder or Hub id.
        url: The server's address. Its key, if it has one, is read from VLLM_API_KEY.
        served_model: The server's name for the base, if it cannot be told from the base's own.
        timeout: Seconds to wait for one request.
        **loading: The loading flags of `cyclecot ask`, such as `dtype`.

    Example:
        >>> answer = CycleCoTClient("cyclecot-model", "http://localhost:8000").generate("What is 2 + 3?", 8)
    """

    def __init__(
        self,
        model: str | os.PathLike,
        url: str,
        *,
        served_model: str | None = None,
        timeout: float = 600,
        **loading: Any,
    ) -> None:
        if unknown := loading.keys() - vars(LoadArguments()).keys():
            raise CycleCoTError(f"CycleCoTClient has no option {min(unknown)!r}. Remove it.")
        self._served: Any = load_for_answers(
            os.fspath(model), LoadArguments(**loading), ServerArguments(str(url), served_model, timeout)
        )

    def embed(self, question: str | list[Message]) -> Tensor:
        """The prompt as the server gets it: (tokens, the base's width), with the thoughts in their slots."""
        text, history = last_question(question)
        return as_embeddings(self._served, self._served.encode(text, 0, history))

    def stream(
        self,
        question: str | list[Message],
        max_new_tokens: int = 512,
        *,
        temperature: float = 0,
        top_p: float = 1,
        seed: int | None = None,
        constrain: bool = True,
    ) -> Iterator[str]:
        """The answer's text, in pieces as it is written.

        Args:
            question: Plain text, or a chat's messages. The client adds the chat template.
            max_new_tokens: The longest answer.
            temperature, top_p, seed: For sampling. A temperature of 0 is greedy.
            constrain: Whether to keep to the task's labels, options or schema.
        """
        args = GenerationArguments(max_new_tokens, temperature=temperature, top_p=top_p, constrain=constrain)
        text, history = last_question(question)
        return (piece for piece, _ in self._served.stream(text, args, seed, history) if piece)

    def generate(self, question: str | list[Message], max_new_tokens: int = 512, **sampling: Any) -> str:
        """The whole answer. It takes the arguments of `stream`."""
        return "".join(self.stream(question, max_new_tokens, **sampling))
