"""A stand-in for `vllm serve` on loopback. It checks and decodes requests as vLLM 0.35 does, and runs a real base."""

import base64
import io
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from llguidance import LLMatcher, grammar_from
from llguidance.hf import from_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer


class Refused(Exception):
    pass


class StandInVLLM(ThreadingHTTPServer):
    """`faults` are used up one for each request with embeddings: a status, "slow", "abort", "drop" or None."""

    daemon_threads = True

    def __init__(self, folder, name=None, embeds=True, key=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.base, self.tokenizer = (
            AutoModelForCausalLM.from_pretrained(folder).eval(),
            AutoTokenizer.from_pretrained(folder),
        )
        self.root, self.name, self.embeds, self.key = str(folder), name or str(folder), embeds, key
        self.faults, self.requests, self.lock, self.gate = [], [], threading.Lock(), None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, *args):
        """A client that has given up."""

    def read_prompt(self, body):
        if body.get("prompt_embeds") is None:
            return self.base.get_input_embeddings()(torch.tensor(body["prompt"]))
        if not self.embeds:
            raise Refused("You must set `--enable-prompt-embeds` to input `prompt_embeds`.")
        if body.get("prompt") or body.get("echo") or body.get("suffix") or body.get("prompt_logprobs") is not None:
            raise Refused("That does not work with prompt embeds.")
        tensor = torch.load(io.BytesIO(base64.b64decode(body["prompt_embeds"], validate=True)), weights_only=True)
        if tensor.ndim != 2 or tensor.shape[1] != self.base.config.hidden_size or not tensor.is_floating_point():
            raise Refused(f"`prompt_embeds` of the shape {tuple(tensor.shape)} do not match the model's hidden_size.")
        return tensor.to(self.base.dtype)

    @torch.no_grad()
    def complete(self, body):
        """A plain loop, with no cache. Like many a base's generation_config, its defaults sample and penalise."""
        read, tokens, odds, matcher = self.read_prompt(body), [], [], None
        if wanted := body.get("structured_outputs"):
            [(kind, value)] = wanted.items()
            grammar = grammar_from(*(("regex", value) if kind == "regex" else ("json_schema", json.dumps(value))))
            matcher = LLMatcher(from_tokenizer(self.tokenizer), grammar)
        temperature, penalty, top_k = (
            body.get("temperature", 0.7),
            body.get("repetition_penalty", 3),
            body.get("top_k", 1),
        )
        generator = torch.Generator().manual_seed(body.get("seed") or 0)
        while len(tokens) < body.get("max_tokens", 16):
            scores = self.base(inputs_embeds=read[None]).logits[0, -1]
            if matcher:
                matcher.consume_tokens(tokens[-1:])
                scores[torch.tensor(list(matcher.compute_logit_bias()))[: len(scores)] == 0] = -torch.inf
            odds.append(scores.log_softmax(0).clamp(min=-9999))
            scores[tokens] /= penalty
            greedy = not temperature or top_k == 1
            token = (
                scores.argmax() if greedy else (scores / temperature).softmax(0).multinomial(1, generator=generator)[0]
            )
            tokens.append(int(token))
            if tokens[-1] in (self.tokenizer.eos_token_id, *body.get("stop_token_ids", ())):
                return tokens, "stop", odds
            if body.get("stop") and body["stop"] in self.tokenizer.decode(tokens):
                return tokens, "stop", odds  # vLLM cuts the words off the text, and leaves them in the ids
            read = torch.cat([read, self.base.get_input_embeddings()(token[None])])
        return tokens, "length", odds


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, content, kind="application/json"):
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in (("Content-Type", kind), ("Content-Length", len(data)), ("Retry-After-Ms", 1)):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def fail(self, status, message):
        self.reply(status, {"error": {"message": message, "code": status}})

    def is_allowed(self):
        allowed = not self.server.key or self.headers["Authorization"] == f"Bearer {self.server.key}"
        return allowed or self.reply(401, {"error": "Unauthorized"})

    def do_GET(self):
        if self.path != "/v1/models":
            self.reply(404, {"detail": "Not Found"})
        elif self.is_allowed():
            card = {"id": self.server.name, "object": "model", "root": self.server.root, "parent": None}
            self.reply(200, {"object": "list", "data": [card]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.is_allowed():
            return None
        if self.path != "/v1/completions" or body["model"] != server.name:
            return self.fail(404, "There is no such model.")
        is_probe = body.get("logprobs") is not None and not body.get("stream")
        with server.lock:
            server.requests += [] if is_probe else [body]
            fault = server.faults.pop(0) if server.faults and not is_probe else None
        if isinstance(fault, int):
            return self.fail(fault, f"It went wrong for {self.headers['Authorization']}.")
        if fault == "slow":
            time.sleep(2)
        if server.gate and not is_probe:
            server.gate.wait(30)
        try:
            with server.lock:
                tokens, reason, odds = server.complete(body)
        except Refused as error:
            return self.fail(400, str(error))

        def choice(start, stop, reason):
            ids, logprobs = tokens[start:stop], None
            if (count := body.get("logprobs")) is not None:
                assert body["return_tokens_as_token_ids"]
                rows = list(zip(ids, odds[start:stop], strict=True))
                top = [
                    {f"token_id:{n}": float(row[n]) for n in [own, *row.topk(count)[1].tolist()]} for own, row in rows
                ]
                logprobs = {"token_logprobs": [float(row[own]) for own, row in rows], "top_logprobs": top}
            text, shown = server.tokenizer.decode(ids, skip_special_tokens=True), body.get("return_token_ids")
            return {"text": text, "finish_reason": reason, "token_ids": ids if shown else None, "logprobs": logprobs}

        reason = "abort" if fault == "abort" else reason
        if not body.get("stream"):
            return self.reply(200, {"choices": [choice(0, None, reason)]})
        chunks = [choice(n, n + 1, None) for n in range(len(tokens) - 1)] + [choice(-1, None, reason)]
        events = [*(json.dumps({"choices": [chunk]}) for chunk in chunks), "[DONE]"][: 1 if fault == "drop" else None]
        return self.reply(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")
