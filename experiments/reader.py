"""A trial: each slot also attends, with trained queries, over the assistant's states of the question's tokens."""

import torch
from torch import nn
from torch.nn import functional

from cyclecot import CausalAssistant, CycleCoTForCausalLM
from cyclecot.model.anchored import PACE

TOKENS, HEADS = 64, 4  # the last tokens before the placeholders, whose states follow the placeholders' own


class Reader(nn.Module):
    def __init__(self, anchored):
        super().__init__()
        (slots, d_b), d_a = anchored.anchors.weight.shape, anchored.w1.in_features
        self.anchored = anchored
        self.queries = nn.Parameter(torch.randn(slots * HEADS, d_a) / d_a**0.5)
        self.out = nn.Parameter(torch.zeros(d_b, HEADS * d_a))
        self.register_buffer("mean", torch.zeros(d_a))
        self.register_buffer("deviation", torch.ones(d_a))

    def forward(self, states):
        own, tokens = states[:, :-TOKENS], states[:, -TOKENS:].float()
        x = (tokens - self.mean) / self.deviation
        read = functional.scaled_dot_product_attention(self.queries.expand(len(x), -1, -1), x, x, scale=1.0)
        read = read.reshape(len(x), own.shape[1], -1)
        return self.anchored.anchors.moved_by(self.anchored.moves(own) + PACE * read @ self.out.T / read.shape[-1])


class WithTokens(CausalAssistant):
    def pool(self, hidden, count):
        before = (torch.arange(-TOKENS, 0) + len(hidden) - count).clamp(min=1)
        return torch.cat([hidden[-count:], hidden[before]])


class ReaderModel(CycleCoTForCausalLM):
    assistant_class = WithTokens

    def new_projectors(self):
        forward, reverse = super().new_projectors()
        return Reader(forward), reverse

    def fit_projector(self, states):
        super().fit_projector(states[:, :-TOKENS])
        reader = self.forward_projector
        reader.deviation, reader.mean = torch.std_mean(states[:, -TOKENS:].float(), (0, 1))

    def loss_terms(self, states, thoughts, slot_states):
        return super().loss_terms(states[:, :-TOKENS], thoughts, slot_states)
