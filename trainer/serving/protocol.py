"""OpenAI's chat completions: what a request may hold, and the shapes of the replies."""

import json
import time
import uuid
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from ...model.errors import CycleCoTError
from .jobs import Logprob, Reply

LARGEST_BODY = 2**20  # bytes
LARGEST_SCHEMA = 2**16
MOST_MESSAGES = 256
# Fields that change no answer, and fields that change none while they have one of these values.
IGNORED = {"user", "name", "metadata", "store", "service_tier", "safety_identifier", "parallel_tool_calls", "parsed"}
IGNORED |= {"prompt_cache_key", "prompt_cache_retention", "include_obfuscation", "strict", "description"}
NEUTRAL: dict[str, list[Any]] = {
    **{"n": [1], "frequency_penalty": [0], "presence_penalty": [0], "modalities": [["text"]]},
    **{name: ["none", "auto"] for name in ("tool_choice", "function_call")},
}


class Refusal(CycleCoTError):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        self.status, self.body = status, {"error": {"message": message, "type": kind, "param": param, "code": code}}


class _Fields(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, fields: Any) -> Any:
        def is_idle(name: str, value: Any) -> bool:
            empty: list[Any] = [None] if name in ("schema", *cls.model_fields) else [None, [], {}]
            return name in IGNORED or value in (*empty, *NEUTRAL.get(name, ()))

        return {k: v for k, v in fields.items() if not is_idle(k, v)} if isinstance(fields, dict) else fields


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("only text is read")
    return "".join(part["text"] for part in content)


class Message(_Fields):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_joined)]


class JsonSchema(_Fields):
    given: dict[str, Any] = Field(alias="schema")


class ResponseFormat(_Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class StreamOptions(_Fields):
    include_usage: bool = False


Stop = Annotated[str, Field(min_length=1, max_length=256)]


class ChatRequest(_Fields):
    model: str
    messages: list[Message] = Field(min_length=1, max_length=MOST_MESSAGES)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(0, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Annotated[list[Stop], BeforeValidator(lambda x: [x] if isinstance(x, str) else x), Field(max_length=4)] = []
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    constrain: bool | None = None  # ours

    @classmethod
    def read(cls, body: bytes) -> "ChatRequest":
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
        if not (field := f"{'.'.join(map(str, first['loc'])):.100}"):
            raise Refusal(400, f"The body must be a JSON object in UTF-8. {first['msg']}.")
        if first["type"] == "extra_forbidden":
            raise Refusal(400, f"The field {field} is not supported. Remove it.", field, "unsupported_parameter")
        raise Refusal(400, f"The field {field} is wrong. {first['msg']}.", field, "invalid_value")

    def settings(self) -> dict[str, Any]:
        """The arguments of `CycleCoTEngine.submit`."""
        if self.top_logprobs and not self.logprobs:
            raise Refusal(400, "top_logprobs needs logprobs. Set that to true.", "top_logprobs")
        return {
            "question": [message.model_dump() for message in self.messages],
            "max_new_tokens": self.max_completion_tokens or self.max_tokens,
            "temperature": self.temperature if self.top_p else 0,
            "top_p": self.top_p or 1,
            "top_logprobs": self.top_logprobs if self.logprobs else None,
            "json_schema": self._schema(),
            **self.model_dump(include={"model", "seed", "stop", "constrain"}),
        }

    def _schema(self) -> dict[str, Any] | None:
        wanted = self.response_format
        if wanted.type != "json_schema":
            return {"type": "object"} if wanted.type == "json_object" else None
        if wanted.json_schema is None or len(json.dumps(wanted.json_schema.given)) > LARGEST_SCHEMA:
            message = f"response_format needs json_schema.schema, of at most {LARGEST_SCHEMA:,} bytes."
            raise Refusal(400, message, "response_format")
        return wanted.json_schema.given


class Envelope:
    """Writes the reply to one request, whole or as server-sent events."""

    def __init__(self, asked: ChatRequest) -> None:
        self.asked = asked
        self.head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": asked.model}

    def whole(self, reply: Reply) -> dict[str, Any]:
        message = {"role": "assistant", "content": reply.text, "refusal": None}
        choice = self._choice(reply.logprobs, reply, message=message)
        return self.head | {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}

    def opening(self) -> str:
        return self._chunk([self._choice(delta={"role": "assistant", "content": ""})])

    def piece(self, text: str, logprobs: list[Logprob]) -> str:
        return self._chunk([self._choice(logprobs, delta={"content": text})])

    def closing(self, reply: Reply) -> str:
        usage = self._chunk([], _usage(reply)) if self.asked.stream_options.include_usage else ""
        return self._chunk([self._choice(None, reply, delta={})]) + usage + "data: [DONE]\n\n"

    def _chunk(self, choices: list[dict[str, Any]], usage: dict[str, int] | None = None) -> str:
        return event(self.head | {"object": "chat.completion.chunk", "choices": choices, "usage": usage})

    def _choice(self, logprobs: list[Logprob] | None = None, reply: Reply | None = None, **text: Any) -> dict[str, Any]:
        choice = {"index": 0, **text, "logprobs": None, "finish_reason": reply and reply.finish_reason}
        if self.asked.logprobs and logprobs is not None:
            content = [
                _token(token, value) | {"top_logprobs": [_token(*other) for other in top]}
                for token, value, top in logprobs
            ]
            choice["logprobs"] = {"content": content, "refusal": None}
        if reply and reply.confidence is not None:
            choice["confidence"] = reply.confidence
        return choice


def event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _token(text: str, logprob: float) -> dict[str, Any]:
    return {"token": text, "logprob": logprob, "bytes": None if "\ufffd" in text else list(text.encode())}


def _usage(reply: Reply) -> dict[str, int]:
    counts = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
    return counts | {"total_tokens": sum(counts.values())}
