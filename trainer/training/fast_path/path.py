"""The loss of a batch, with no work that cannot change it. Shapes are as in `modeling_cyclecot`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import PartialState
from torch import Tensor
from tqdm.auto import tqdm

from ....model.batches import IGNORE, SlottedBatch, insert_thoughts
from ....modeling_cyclecot import CycleCoTForCausalLM
from ...generation.fast_layers import Forwards, replaced
from ..encoding import Row
from .head import head_of, negative_log_likelihood
from .packing import Pack, Past
from .prefixes import AdaptedPrefixes, Prefix, Prefixes
from .states import AssistantStates
from .tensor_files import TensorFiles


class _Pass(NamedTuple):
    output_class: type  # of the base's decoder
    sources: Tensor  # (K, d_b): the last states that predict the targets
    targets: Tensor
    states: Tensor | None  # the assistant's, unless the thoughts were given
    thoughts: Tensor
    at_slots: Tensor  # the base's last hidden states


class FastPath:
    """Gives the sums that `model.named_losses` takes, equal to those of `model.forward` up to rounding."""

    def __init__(
        self,
        model: CycleCoTForCausalLM,
        prefix_cache_bytes: float = 0,
        states_folder: Path | None = None,
        prefix_folder: Path | None = None,
        layers: Forwards | None = None,
    ) -> None:
        self.model, self.layers = model, layers or {}
        frozen = model.assistant is not None and model.assistant_adapter is None and model.config.num_thoughts
        self.states = AssistantStates(model, states_folder, pack=True) if frozen else None
        files = TensorFiles(model, "base", prefix_folder)
        kind = AdaptedPrefixes if model.config.adapts("base") else Prefixes
        self.prefixes = kind(model.base, model.prompts.shared_prefix(), prefix_cache_bytes, files)

    def __call__(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        labels: Tensor,
        thoughts: Tensor | None = None,
        states: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The negative log-likelihood, summed over the batch, and each row's other terms."""
        with replaced(self.layers):
            ran = self._run(input_ids, attention_mask, labels, thoughts, states)
            nll = negative_log_likelihood(self.model.base, ran.output_class, ran.sources, ran.targets)
        return nll, {} if ran.states is None else self.model.loss_terms(ran.states, ran.thoughts, ran.at_slots)

    def logits(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        """The logits that predict the labels, (labels, vocabulary), row by row."""
        ran = self._run(input_ids, attention_mask, labels, None, None)
        return head_of(self.model.base, ran.output_class)(ran.sources)

    def _run(
        self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor, thoughts: Tensor | None, states: Tensor | None
    ) -> _Pass:
        model = self.model
        batch = SlottedBatch(model.prompts, model.config.num_thoughts, input_ids, attention_mask, labels)
        ids, real, labels = batch.input_ids.cpu(), batch.attention_mask.cpu().bool(), labels.cpu()
        rows, columns = ((labels != IGNORE) & batch.can_be_labelled).nonzero(as_tuple=True)
        sources = batch.sources[rows, columns - 1]  # the columns that predict the targets

        # A row is run from its first slot or source to its last. What stands before that is its prefix.
        needed = torch.zeros_like(real).scatter(1, batch.slots, True).index_put((rows, sources), torch.tensor(True))
        begun = needed.cumsum(1) > 0
        run = real & begun & (needed.flip(1).cumsum(1).flip(1) > 0)
        packed = run.flatten().cumsum(0).view_as(run) - 1  # each column's place among the packed tokens
        slots = packed.gather(1, batch.slots)
        prefixes = [tuple(row[kept].tolist()) for row, kept in zip(ids, real & ~begun, strict=True)]
        starts_at_slots = slots.numel() and not begun.gather(1, batch.slots[:, :1] - 1).any()
        if thoughts is None and model.config.traits.thoughts == "latent" and starts_at_slots:
            pasts, thoughts = self._latent_steps(prefixes, slots.shape[1])
        else:
            pasts = self.prefixes(prefixes)

        if states is None and thoughts is None and self.states is not None:
            states = self.states(batch.questions)
        if thoughts is not None:
            states = None
        elif states is None:
            states, thoughts = model.states_and_thoughts(batch)
        else:
            thoughts = model.forward_projector(states)
        embeddings = model.get_input_embeddings()(ids[run].to(model.device))
        embeddings = insert_thoughts(embeddings[None], thoughts.flatten(0, 1)[None], slots.flatten()[None])[0]
        output = Pack(model.base, run.sum(1).tolist(), pasts).run(embeddings)
        last = output.last_hidden_state[0]  # (P, d_b)
        return _Pass(type(output), last[packed[rows, sources]], labels[rows, columns], states, thoughts, last[slots])

    def _latent_steps(self, prefixes: Sequence[Prefix], count: int) -> tuple[list[list[Past]], Tensor]:
        """What stands before each row's slots, and Coconut's thoughts, from one reading of the prompt."""
        model, thoughts = self.model, []
        pasts = self.prefixes([prefix[:-1] for prefix in prefixes])
        new = model.get_input_embeddings()(torch.tensor([prefix[-1] for prefix in prefixes], device=model.device))
        for _ in range(count):
            output, past = Pack(model.base, [1] * len(pasts), pasts).step(new)
            pasts = [[*before, past[row : row + 1]] for row, before in enumerate(pasts)]
            thoughts.append(new := output.last_hidden_state[0].to(new))
        return [row[: len(row) + 1 - count] for row in pasts], torch.stack(thoughts, dim=1)

    def prepare(self, rows: Sequence[Row], keep_prefixes: bool, show_progress: bool = True) -> None:
        """Fill the caches in the rows' own order, so that a resumed run rounds exactly as an unbroken one does."""
        if self.states is not None:
            groups = self.states.plan([self._place(row)[0] for row in rows])
            processes = PartialState()
            if (
                self.states.files.folder and processes.num_processes > 1
            ):  # each writes some files, and then all read them
                for group in groups[processes.process_index :: processes.num_processes]:
                    self.states.keep(group)
            processes.wait_for_everyone()
            for group in _progress(groups, "Reading the questions", show_progress):
                self.states.keep(group)
        if keep_prefixes:
            planned = self.prefixes.plan(self._place(row)[1] for row in rows)
            with replaced(self.layers):
                for prefixes in _progress(planned, "Caching the prompts", show_progress):
                    self.prefixes.keep(prefixes)

    def _place(self, row: Row) -> tuple[str, tuple[int, ...]]:
        """The row's question, and its ids before the slots."""
        prompt = self.model.prompts.place(row.ids.tolist(), self.model.config.num_thoughts, row.prompt_length)
        return prompt.question, tuple(prompt.ids[: prompt.slots.start])


def _progress(groups: Sequence[Sequence[Any]], what: str, show: bool) -> Iterable[Any]:
    with tqdm(desc=what, total=sum(map(len, groups)), unit="row", disable=not (show and groups)) as bar:
        for group in groups:
            yield group
            bar.update(len(group))
