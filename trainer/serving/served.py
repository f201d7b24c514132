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
from ..data.conversations import as_question, as_turns
from ..data.example import Message
from ..generation.arguments import GenerationArguments
from ..generation.constraints import Constraint
from ..generation.decoding import NEXT_QUESTION, Completion, NextQuestion, Request, end_tokens, to_completion
from ..generation.loading import LoadArguments, Reasoner, load_parts, load_reasoner
from ..generation.single_answer import constraint_for
from ..generation.thinking import Thinker, think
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


def server_for(loading: LoadArguments, serving: ServerArguments) -> Server | None:
    if serving.server is None:
        if serving != ServerArguments():
            raise CycleCoTError("--served_model and --server_timeout need --server. Add it, or leave them out.")
        return None
    if loading.quantization_bits:
        raise CycleCoTError("The server loads the base, so quantise it there. Leave --load_in_8bit and _4bit out.")
    return Server(serving.server, serving.server_timeout)


def check_server(server: Server, reasoner: Reasoner, served_model: str | None) -> None:
    """That it holds this model's base, and reads embeddings."""
    server.choose(getattr(reasoner.model, "base_origin", None) or str(reasoner.base.name_or_path), served_model)
    ids = reasoner.prompts.encode(PROBE)
    server.check(ids, embed(reasoner.base, ids))


def last_question(chat: Any) -> tuple[str, list[Message]]:
    """With the messages before it."""
    turns = as_turns(chat) if isinstance(chat, list) else None
    question, history = as_question(turns) if turns and turns[-1].role == "user" else (chat, [])
    if not isinstance(question, str) or not question.strip():
        raise CycleCoTError("A question must be a text that is not empty, or messages that end with the user's.")
    return question, history


@torch.no_grad()
def as_embeddings(reasoner: Reasoner, prompt: Prompt, thoughts: Tensor | None = None) -> Tensor:
    """(tokens, width), with the prompt's own thoughts in the slots unless others are given."""
    embeddings = embed(reasoner.base, prompt.ids)
    if prompt.slots:
        thoughts = think(reasoner.model, [prompt])[0] if thoughts is None else thoughts
        embeddings[prompt.slots.start : prompt.slots.stop] = thoughts.to(embeddings)
    return embeddings


def decoding_of(
    reasoner: Reasoner,
    args: GenerationArguments,
    seed: int | None,
    constraint: Constraint | None,
    top_logprobs: int | None = None,
) -> Decoding:
    stop = NEXT_QUESTION if NextQuestion(reasoner).applies else None
    rest = stop, constraint.structured_outputs() if constraint else None, top_logprobs
    return Decoding(args.max_new_tokens, end_tokens(reasoner), args.effective_temperature, args.top_p, seed, *rest)


class ServedReasoner(Reasoner):
    def __init__(
        self, model: PreTrainedModel, backbone: Backbone | None, server: Server, served_model: str | None
    ) -> None:
        super().__init__(model, backbone)
        self.server = server
        if not backbone:
            self.model.reverse_projector = None
        check_server(server, self, served_model)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"served": short_name(self.server.model)}

    def stream(
        self, question: str, args: GenerationArguments, seed: int | None = None, history: Messages | None = None
    ) -> Iterator[tuple[str, bool]]:
        """Pieces of the answer, each with whether it was cut off there."""
        embeddings = as_embeddings(self, self.encode(question, args.max_new_tokens, history))
        decoding = decoding_of(self, args, seed, constraint_for(self, question, args))
        tokens, shown, cut_off = [], "", False
        for new, _, cut_off in self.server.stream(embeddings, decoding):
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
                    embeddings = as_embeddings(self, request.prompt, next(thoughts))
                    decoding = decoding_of(self, args, request.seed, request.constraint)
                    running[pool.submit(self.server.complete, embeddings, decoding)] = index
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
        places, thinker = {ids: place for place, ids in enumerate(prompts)}, Thinker(self.model, list(prompts.values()))
        yield from (thinker(places[tuple(request.prompt.ids)]) for request in requests)


def load_for_answers(name: str, loading: LoadArguments, serving: ServerArguments) -> Reasoner:
    """The whole model or, with a server, only what the server lacks."""
    if server := server_for(loading, serving):
        return ServedReasoner(*load_parts(name, loading, WithoutBase), server, serving.served_model)
    return load_reasoner(name, loading)
