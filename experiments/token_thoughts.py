"""A thought for each of an encoder's tokens, for the study smollm2-parse."""

from torch import Tensor

from cyclecot import Assistant, CycleCoTForCausalLM
from cyclecot.model.conversations import Messages


class EachToken(Assistant):
    def num_slots(self, messages: Messages, num_thoughts: int) -> int:
        return len(self.prepare(messages, num_thoughts))

    def pool(self, hidden: Tensor, count: int) -> Tensor:
        return hidden


class EachTokenModel(CycleCoTForCausalLM):
    assistant_class = EachToken
