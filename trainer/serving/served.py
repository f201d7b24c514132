"""A model whose thoughts are computed here, and whose answers are written by a server."""

import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...model.backbones import Backbone, embed
from ...model.conversations import Messages
from ...model.errors import CycleCoTError
from ...model.prompts import Prompt
from ..generation.arguments import GenerationArguments
from ..generation.decoding import NEXT_QUESTION, Completion, NextQuestion, Request, end_tokens, to_completion
from ..generation.loading import LoadArguments, Reasoner, load_parts, load_reasoner
from ..generation.thinking import Thinker
from ..system.flags import flag
from ..system.names import short_name
from .embeddings_only import WithoutBase
from .server import Decoding, Server

PROBE = "Tom has 12 apples and gives away 5. How many are left?"


@dataclass
class ServerArguments:
    server: str | None = flag(None, "Let the vLLM server at this address write the answers. Its key is VLLM_API_KEY.")
    served_model: str | None = flag(None, "The server's name for the base, if it cannot be told from the base's own.")
    server_timeout: float = flag(600.0, "Seconds to wait for one request (default 600).")


class ServedReasoner(Reasoner):
    def __init__(
        self, model: PreTrainedModel, backbone: Backbone | None, server: Server, served_model: str | None
    ) -> None:
        super().__init__(model, backbone)
        self.server = server
        if not backbone:
            self.model.reverse_projector = None
        server.choose(
            backbone.name if backbone else self.model.base_origin or self.model.config.base_model, served_model
        )
        ids = self.prompts.encode(PROBE)
        server.check(ids, embed(self.base, ids))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"served": short_name(self.server.model)}

    @torch.no_grad()
    def embed(self, prompt: Prompt, thoughts: Tensor | None = None) -> Tensor:
        """The prompt's embeddings, (tokens, width), with its own thoughts in the slots unless others are given."""
        embeddings = embed(self.base, prompt.ids)
        if prompt.slots:
            if thoughts is None:
                thoughts = self.model.think(torch.tensor([prompt.ids]), conversations=[prompt.messages])[0]
            embeddings[prompt.slots.start : prompt.slots.stop] = thoughts.to(embeddings)
        return embeddings

    def stream(
        self, question: str, args: GenerationArguments, seed: int | None = None, history: Messages | None = None
    ) -> Iterator[tuple[str, bool]]:
        """Pieces of the answer, each with whether it was cut off there."""
        embeddings, tokens, shown = self.embed(self.encode(question, args.max_new_tokens, history)), [], ""
        cut_off, decoding = False, self._decoding(args, seed)
        for new, cut_off in self.server.stream(embeddings, decoding):
            tokens += new
            text = to_completion(self, tokens, 0).text.rstrip("\ufffd")  # the next token may complete a character
            if decoding.stop:  # or the words that end the answer
                text = text[: -len(decoding.stop)].rstrip()
            yield text[len(shown) :], cut_off
            shown = max(shown, text, key=len)
        yield to_completion(self, tokens, 0).text[len(shown) :], cut_off

    def completions(
        self, requests: Sequence[Request], args: GenerationArguments, done: Collection[int]
    ) -> Iterator[tuple[int, Completion]]:
        """`batch_size` requests at once. After a failure, those under way are still given, and then it is raised."""
        waiting = [index for index in range(len(requests)) if index not in done][::-1]
        thoughts = self._thoughts([requests[index] for index in reversed(waiting)])
        running: dict[Future, int] = {}
        pool, failure, clock = ThreadPoolExecutor(args.batch_size), None, time.perf_counter()
        try:
            while running or (waiting and not failure):
                while waiting and not failure and len(running) < args.batch_size:
                    request = requests[index := waiting.pop()]
                    embeddings = self.embed(request.prompt, next(thoughts))
                    running[pool.submit(self.server.complete, embeddings, self._decoding(args, request.seed))] = index
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    index = running.pop(future)
                    if error := future.exception():
                        failure = failure or error
                        continue
                    tokens, cut_off = future.result()
                    seconds, clock = time.perf_counter() - clock, time.perf_counter()
                    yield index, Completion(to_completion(self, tokens, 0).text, len(tokens), cut_off, seconds)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failure:
            raise CycleCoTError(f"{failure} The finished answers are kept, and the same command resumes from them.")

    def _thoughts(self, requests: Sequence[Request]) -> Iterator[Tensor | None]:
        """For each request in turn. A prompt's samples share theirs."""
        if not self.config.num_thoughts or requests[0].thoughts is not None:
            yield from (request.thoughts for request in requests)
            return
        prompts = {tuple(request.prompt.ids): request.prompt for request in requests}
        places, think = {ids: place for place, ids in enumerate(prompts)}, Thinker(self.model, list(prompts.values()))
        yield from (think(places[tuple(request.prompt.ids)]) for request in requests)

    def _decoding(self, args: GenerationArguments, seed: int | None) -> Decoding:
        stop = NEXT_QUESTION if NextQuestion(self).applies else None
        return Decoding(args.max_new_tokens, end_tokens(self), args.effective_temperature, args.top_p, seed, stop)


def load_for_answers(name: str, loading: LoadArguments, serving: ServerArguments) -> Reasoner:
    """The whole model or, with a server, only what the server lacks."""
    if serving.server is not None:
        return load_served(name, loading, serving)
    if serving != ServerArguments():
        raise CycleCoTError("--served_model and --server_timeout need --server. Add it, or leave them out.")
    return load_reasoner(name, loading)


def load_served(name: str, loading: LoadArguments, serving: ServerArguments) -> ServedReasoner:
    if loading.quantization_bits:
        raise CycleCoTError("The server loads the base, so quantise it there. Leave --load_in_8bit and _4bit out.")
    server = Server(str(serving.server), serving.server_timeout)
    return ServedReasoner(*load_parts(name, loading, WithoutBase), server, serving.served_model)
