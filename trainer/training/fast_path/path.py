"""The loss of a batch, with no work that cannot change it. Shapes are as in `modeling_cyclecot`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import PartialState
from torch import Tensor
from tqdm.auto import tqdm

from ....model.backbones import embed
from ....model.batches import IGNORE, PerRow, insert_thoughts, stacked
from ....model.depth import added_at_layers
from ....modeling_cyclecot import CycleCoTForCausalLM
from ...generation.fast_layers import Forwards, replaced
from ...generation.packing import Pack, Past
from ..encoding import Row
from .head import head_of, negative_log_likelihood
from .prefixes import AdaptedPrefixes, Prefix, Prefixes
from .states import AssistantStates
from .tensor_files import TensorFiles


class _Pass(NamedTuple):
    output_class: type  # of the base's decoder
    sources: Tensor  # (K, d_b): the last states that predict the targets
    targets: Tensor
    states: PerRow | None  # the assistant's, unless the thoughts were given
    thoughts: PerRow
    at_slots: PerRow  # the base's last hidden states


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
        assistant, self.states = model.assistant_module, None
        if assistant is not None and assistant.is_frozen and model.config.num_thoughts:
            self.states = AssistantStates(assistant, states_folder, pack=True)
        files = TensorFiles(model.base, prefix_folder)
        kind = AdaptedPrefixes if model.config.adapts("base") else Prefixes
        self.prefixes = kind(model.base, model.prompts.shared_prefix(), prefix_cache_bytes, files)

    def __call__(self, **batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """The negative log-likelihood, summed over the batch, and each row's other terms."""
        with replaced(self.layers):
            ran = self._run(**batch)
            nll = negative_log_likelihood(self.model.base, ran.output_class, ran.sources, ran.targets)
        return nll, self.model.terms_of(ran.states, ran.thoughts, ran.at_slots)

    def logits(self, **batch: Any) -> Tensor:
        """The logits that predict the labels, (labels, vocabulary), row by row."""
        ran = self._run(**batch)
        return head_of(self.model.base, ran.output_class)(ran.sources)

    def _run(self, thoughts: PerRow | None = None, states: PerRow | None = None, **inputs: Any) -> _Pass:
        model, batch = self.model, self.model.slot(thoughts=thoughts, **inputs)
        assert batch.targets is not None
        ids, real = batch.input_ids.cpu(), batch.attention_mask.cpu().bool()
        rows, columns = (batch.targets != IGNORE).nonzero(as_tuple=True)
        sources = batch.sources[rows, columns - 1]  # the columns that predict the targets

        # A row is run from its first slot or source to its last. What stands before that is its prefix.
        needed = batch.slots.index_put((rows, sources), torch.tensor(True))
        begun = needed.cumsum(1) > 0
        run = real & begun & (needed.flip(1).cumsum(1).flip(1) > 0)
        packed = run.flatten().cumsum(0).view_as(run) - 1  # each column's place among the packed tokens
        prefixes = [tuple(row[kept].tolist()) for row, kept in zip(ids, real & ~begun, strict=True)]
        starts_at_slots = batch.slots.any() and not (begun & (batch.slots.cumsum(1) == 0)).any()
        if thoughts is None and model.config.traits.thoughts == "latent" and starts_at_slots:
            pasts, thoughts = self._latent_steps(prefixes, max(batch.counts))
        else:
            pasts = self.prefixes(prefixes)

        if states is None and thoughts is None and self.states is not None:
            states = self.states(batch.conversations)
        if thoughts is not None:
            states = None
        elif states is None:
            states, thoughts = model.states_and_thoughts(batch)
        else:
            thoughts = model.project(states)
        embeddings = insert_thoughts(embed(model.base, ids[run].tolist())[None], thoughts, batch.slots[run][None])[0]
        with added_at_layers(model.base, packed[batch.slots], model.deep_thoughts(batch.counts)):
            output = Pack(model.base, run.sum(1).tolist(), pasts).run(embeddings)
        last = output.last_hidden_state[0]  # (P, d_b)
        at_slots = stacked(last[packed[batch.slots]].split(batch.counts))
        return _Pass(
            type(output), last[packed[rows, sources]], batch.targets[rows, columns], states, thoughts, at_slots
        )

    def _latent_steps(self, prefixes: Sequence[Prefix], count: int) -> tuple[list[list[Past]], Tensor]:
        """What stands before each row's slots, and Coconut's thoughts, from one reading of the prompt."""
        model, thoughts = self.model, []
        pasts = self.prefixes([prefix[:-1] for prefix in prefixes])
        new = embed(model.base, [prefix[-1] for prefix in prefixes])
        for _ in range(count):
            output, past = Pack(model.base, [1] * len(pasts), pasts).step(new)
            pasts = [[*before, past[row : row + 1]] for row, before in enumerate(pasts)]
            thoughts.append(new := output.last_hidden_state[0].to(new))
        return [row[: len(row) + 1 - count] for row in pasts], torch.stack(thoughts, dim=1)

    def prepare(self, rows: Sequence[Row], keep_prefixes: bool, show_progress: bool = True) -> None:
        """Fill the caches in the rows' own order, so that a resumed run rounds exactly as an unbroken one does."""
        if self.states is not None:
            groups = self.states.plan([row.messages for row in rows])
            processes = PartialState()
            if self.states.files.folder and processes.num_processes > 1:  # each writes some files, and all read them
                for group in groups[processes.process_index :: processes.num_processes]:
                    self.states.keep(group)
            processes.wait_for_everyone()
            for group in _progress(groups, "Reading the questions", show_progress):
                self.states.keep(group)
        if keep_prefixes:
            planned = self.prefixes.plan(map(self._prefix, rows))
            with replaced(self.layers):
                for prefixes in _progress(planned, "Caching the prompts", show_progress):
                    self.prefixes.keep(prefixes)

    def _prefix(self, row: Row) -> Prefix:
        prompt = self.model.prompts.place(row.ids.tolist(), self.model.config.num_thoughts, row.prompt_length)
        return tuple(prompt.ids[: prompt.slots.start])


def _progress(groups: Sequence[Sequence[Any]], what: str, show: bool) -> Iterable[Any]:
    with tqdm(desc=what, total=sum(map(len, groups)), unit="row", disable=not (show and groups)) as bar:
        for group in groups:
            yield group
            bar.update(len(group))
