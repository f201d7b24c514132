"""Terms beyond the paper's, which reward thoughts for depending on the question. Only training adds them."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..backbones_cyclecot import device_of
from ..batches_cyclecot import IGNORE, SlottedBatch, pad
from ..errors_cyclecot import CycleCoTError
from ..projectors_cyclecot import embedding_rms
from .arguments import CycleCoTTrainingArguments
from .data.statements import stated_answer
from .drafting import draft_loss
from .encoding import Batch
from .fast_path import FastPath
from .fast_path.path import RowLosses


def early_steps(target: str) -> str:
    """A target without what gives its answer away: the last line of its steps, or the result of an only one."""
    lines = [line for line in target.splitlines() if line.strip()]
    steps = lines[:-1] if stated_answer(target) is not None else lines
    return "\n".join(steps[:-1]) if len(steps) > 1 else "".join(steps).rpartition("=")[0].strip()


class Dependence:
    def __init__(self, model: Any, args: CycleCoTTrainingArguments) -> None:
        self.model = model
        weights = {"contrast": args.lambda_contrast, "recover": args.lambda_recover}
        weights["draft"] = float(model.config.states_position == "draft" and model.config.adapts("assistant"))
        self.weights = {name: weight for name, weight in weights.items() if weight}
        self._questions: list[str] = []  # of the present update
        if self.weights and not (model.assistant and model.config.num_thoughts):
            raise CycleCoTError("lambda_contrast and lambda_recover need an assistant's thoughts. Leave them out.")
        if args.lambda_recover and model.reverse_projector is None:
            raise CycleCoTError("lambda_recover needs a reverse projector, and this model has none. Leave it out.")

    def pair(self, batches: Sequence[Batch]) -> None:
        """Give each row the one before it in the whole update as its rival, so that no cut changes the pairs."""
        self._questions, count = [], self.model.config.num_thoughts
        for batch in batches:
            start = len(self._questions)
            rows = batch["input_ids"], batch["attention_mask"], batch["labels"]
            self._questions += SlottedBatch(self.model.prompts, count, *rows).questions
            batch["rivals"] = torch.arange(start, len(self._questions)) - 1

    def losses(self, batch: Batch, size: tuple[int, int], fast_path: FastPath | None) -> dict[str, Tensor]:
        """What `model.combine_losses` gives, with these terms too. Like `lm`, they are divided by the update's size."""
        model, batch, terms = self.model, dict(batch), {}
        places = batch.pop("rivals").tolist()
        rivals = [self._questions[place] for place in places]
        by_row = fast_path.by_row if fast_path else self._plain
        own = by_row(**batch)
        if "contrast" in self.weights:
            if fast_path and fast_path.states:
                states = fast_path.states(rivals)
            else:
                states = model.assistant_states(rivals, model.config.num_thoughts)
            other = by_row(**batch, thoughts=model.forward_projector(states))
            terms["contrast"] = functional.softplus(own.nll - other.nll).sum()
        if "recover" in self.weights:
            terms["recover"] = self._recover(own.thoughts, self._steps(batch))
        if "draft" in self.weights:
            terms["draft"] = draft_loss(model, [self._questions[place + 1] for place in places], self._steps(batch))
        losses = model.combine_losses(own.nll.sum(), own.align, own.cycle, *size)
        for name, term in terms.items():
            losses[f"{name}_loss"] = term.to(losses["loss"]) / size[model.config.lm_reduction == "sum"]
            losses["loss"] = losses["loss"] + self.weights[name] * losses[f"{name}_loss"]
        return losses

    def _plain(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor, thoughts: Tensor | None = None) -> Any:
        output = self.model(input_ids, attention_mask, labels, thoughts=thoughts)
        logits = output.logits[:, :-1].float().transpose(1, 2)
        nll = functional.cross_entropy(logits, labels[:, 1:].to(logits.device), reduction="none").sum(1)
        if thoughts is None:
            batch = SlottedBatch(self.model.prompts, self.model.config.num_thoughts, input_ids, attention_mask, labels)
            thoughts = self.model.states_and_thoughts(batch)[1]
        return RowLosses(nll, output.align_loss * len(nll), output.cycle_loss * len(nll), thoughts)

    def _steps(self, batch: Batch) -> list[str]:
        decode = functools.partial(self.model.tokenizer.decode, skip_special_tokens=True)
        return [early_steps(decode(row[row != IGNORE])) for row in batch["labels"]]

    def _recover(self, thoughts: Tensor, texts: list[str]) -> Tensor:
        """The negative log-likelihood of the early steps, for an assistant that reads only G(F(T))."""
        model, device = self.model, device_of(self.model.assistant)
        encode = functools.partial(model.assistant_tokenizer.encode, add_special_tokens=False)
        steps = pad([[*encode(text), IGNORE] for text in texts], IGNORE, side="right").to(device)
        written = model.assistant.get_input_embeddings()(steps[:, :-1].clamp(min=0))
        returned = model.reverse_projector(thoughts) * self._embedding_rms
        output = model.assistant(inputs_embeds=torch.cat([returned.to(written), written], dim=1), use_cache=False)
        logits = output.logits[:, thoughts.shape[1] - 1 :].flatten(0, 1).float()
        return functional.cross_entropy(logits, steps.flatten().to(logits.device), reduction="sum")

    @functools.cached_property
    def _embedding_rms(self) -> float:
        return embedding_rms(self.model.assistant)
