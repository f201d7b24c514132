"""The method written out for one row at a time, with no code of the package. The model tests compare against it."""

import functools

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PAIRS = [("llama", "qwen2"), ("qwen2", "gemma2"), ("gemma2", "gpt2"), ("gpt2", "llama")]
QUESTIONS = ["Tom has 12 apples and gives away 5. How many apples are left?", "What is 30 + 4?", "yes or no"]

# What each family's chat template writes before and after one question.
FRAMES = {
    "llama": (
        "<|begin|><|head|>system<|/head|>\n\nToday: 26 Jul 2024<|eot|><|head|>user<|/head|>\n\n",
        "<|eot|><|head|>assistant<|/head|>\n\n",
    ),
    "qwen2": ("<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"),
    "gemma2": ("<bos><turn>user\n", "</turn>\n<turn>model\n"),
    "gpt2": ("Question: ", "\nAnswer:"),
}


def close(actual, expected, tolerance=2e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def user(text):
    return {"role": "user", "content": text}


def chat(tokenizer, *conversations, **options):
    """A padded batch from questions or lists of messages."""
    conversations = [[user(turns)] if isinstance(turns, str) else turns for turns in conversations]
    options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt", **options}
    return tokenizer.apply_chat_template(conversations, return_dict=True, **options)


def padded(rows, value, side="left"):
    length = max(map(len, rows))
    fill = [[value] * (length - len(row)) for row in rows]
    return torch.tensor([pad + row if side == "left" else row + pad for pad, row in zip(fill, rows, strict=True)])


def batch(rows, side="left"):
    return {"input_ids": padded(rows, 0, side), "attention_mask": padded([[1] * len(row) for row in rows], 0, side)}


@functools.cache
def backbone(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval().requires_grad_(False)
    return model, AutoTokenizer.from_pretrained(folder)


def unit(x):
    return x / (x**2).mean(-1, keepdim=True).sqrt()


def whiten(projector, states):
    """z, for one row's (N, d_a)."""
    stored, rows = dict(projector.whiten.named_buffers()), []
    matrix = torch.eye(states.shape[1]) - stored["axes"] @ stored["shrinkage"].diag() @ stored["axes"].T
    for slot in (place % len(stored["mean"]) for place in range(len(states))):
        z = (states[slot] - stored["mean"][slot]) * stored["scale"][slot] @ matrix
        rows.append(z if (z**2).mean() < 4 else 2 * unit(z))
    return torch.stack(rows) if rows else states


def anchored(projector, states, size):
    weights, z = dict(projector.named_parameters()), whiten(projector, states)
    inner = (z @ weights["w1.weight"].T).clamp(min=0)
    offsets = 3 / inner.shape[1] * inner @ weights["w2.weight"].T
    y = weights["anchors.weight"].repeat(len(z), 1)[: len(z)] + offsets
    return size * unit(y - y.mean(-1, keepdim=True))


def project(projector, x, has_skip=True):
    weights = dict(projector.named_parameters())
    if "weight" in weights:
        return x @ weights["weight"].T + weights["bias"]
    skip = x @ weights["skip.weight"].T if "skip.weight" in weights else x if has_skip else 0
    y = skip + (x @ weights["w1.weight"].T).clamp(min=0) @ weights["w2.weight"].T
    y = y - y.mean(-1, keepdim=True)
    y = y / ((y**2).mean(-1, keepdim=True) + 1e-5).sqrt()
    return y * weights["norm.weight"] + weights["norm.bias"]


class Plain:
    """Takes the settings and the projectors' weights from `model`, and loads its own backbones."""

    def __init__(self, model, frames=None):
        self.model, self.config = model, model.config
        self.is_anchored = model.config.projector == "anchored"
        self.base, self.tokenizer = backbone(model.config.base_model)
        self.assistant, self.assistant_tokenizer = backbone(model.config.assistant_model)
        frames = frames or [FRAMES[part.config.model_type] for part in (self.base, self.assistant)]
        (self.head, self.tail), (self.assistant_head, self.assistant_tail) = frames

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def prompt(self, question, n=None):
        """The base's ids, and the position of the first slot."""
        slots = [self.config.slot_token_id] * (self.config.num_thoughts if n is None else n)
        text = self.head + f"{self.config.base_instruction}\n\n".lstrip() + question
        if self.config.slot_position == "answer":
            ids = self.encode(text + self.tail)
            return ids + slots, len(ids)
        return self.encode(text) + slots + self.encode(self.tail), len(self.encode(text))

    def states(self, question, n=None):
        """T"""
        text = self.assistant_head + f"{self.config.assistant_instruction}\n\n".lstrip() + question
        n = self.config.num_thoughts if n is None else n
        if cue := self.config.assistant_cue:
            ids = self.assistant_tokenizer.encode(text + self.assistant_tail + cue, add_special_tokens=False)
            return self.assistant.base_model(torch.tensor([ids])).last_hidden_state[0, [-1] * n]
        ids = self.assistant_tokenizer.encode(text, add_special_tokens=False)
        placeholders = [self.config.placeholder_token_id] * n
        return self.assistant.base_model(torch.tensor([ids + placeholders])).last_hidden_state[0, len(ids) :]

    def thoughts(self, question, n=None):
        """F(T)"""
        if self.is_anchored:
            return anchored(self.model.forward_projector, self.states(question, n), self.config.thought_size)
        return project(self.model.forward_projector, self.states(question, n))

    def embeddings(self, ids, start, thoughts):
        rows = self.base.get_input_embeddings()(torch.tensor(ids))
        return torch.cat([rows[:start], thoughts, rows[start + len(thoughts) :]])[None]

    def run(self, ids, start, thoughts):
        return self.base(inputs_embeds=self.embeddings(ids, start, thoughts)).logits[0]

    def logits(self, question, continuation=(), n=None):
        ids, start = self.prompt(question, n)
        return self.run([*ids, *continuation], start, self.thoughts(question, n))

    @torch.no_grad()
    def greedy(self, question, steps, n=None, penalty=1.0):
        """The new ids, with no cache and no stop."""
        (ids, start), thoughts = self.prompt(question, n), self.thoughts(question, n)
        for _ in range(steps):
            scores = self.run(ids, start, thoughts)[-1]
            for seen in set(ids):
                scores[seen] *= penalty if scores[seen] < 0 else 1 / penalty
            ids.append(int(scores.argmax()))
        return ids[-steps:]

    def losses(self, questions, targets):
        config = self.config
        reverse = functools.partial(project, self.model.reverse_projector, has_skip=not self.is_anchored)

        def dist(x, y):
            return ((x - y) ** 2).sum() / len(x) / (x.shape[1] if config.distance == "mean" else 1)

        nll = align = cycle = 0
        for question, target in zip(questions, targets, strict=True):
            ids, start = self.prompt(question)
            t, f = self.states(question), self.thoughts(question)
            log_probs = self.run(ids + target, start, f).log_softmax(-1)
            nll = nll - sum(log_probs[len(ids) - 1 + index, token] for index, token in enumerate(target))
            h = self.base.base_model(inputs_embeds=self.embeddings(ids, start, f)).last_hidden_state[0]
            h = h[start : start + len(t)]
            h = h.detach() if config.detach_align_target else h
            if self.is_anchored:
                t, f, h = whiten(self.model.forward_projector, t), unit(f), unit(h)
            back = reverse(f)
            align = align + (dist(f, h) + dist(reverse(h), t)) / 2 / len(questions)
            cosine = ((back * t).sum(-1) / back.norm(dim=-1) / t.norm(dim=-1)).mean()
            cycle = cycle + (dist(back, t) + 1 - cosine) / len(questions)
        lm = nll / (sum(map(len, targets)) if config.lm_reduction == "mean" else len(questions))
        loss = lm + config.lambda_align * align + config.lambda_cycle * cycle
        return {"loss": loss, "lm_loss": lm, "align_loss": align, "cycle_loss": cycle}
