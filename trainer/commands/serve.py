"""Serve many checkpoints from one base, with OpenAI's chat API. The key, if any, is read from CYCLECOT_API_KEY."""

import ipaddress
import logging
import os
import re
import signal
import socket
from importlib.util import find_spec

from ...model.errors import CycleCoTError
from ..generation.loading import LoadArguments
from ..serving.engine import CycleCoTEngine, EngineArguments
from ..serving.served import ServerArguments
from ..serving.tasks import default_name
from ..system.flags import FlagParser

logger = logging.getLogger(__name__)

KEY_VARIABLE = "CYCLECOT_API_KEY"


def main(argv: list[str]) -> None:
    parser = FlagParser("serve", __doc__)
    parser.add_argument("models", nargs="+", metavar="[NAME=]MODEL", help="A folder or a Hub id, and its name.")
    parser.add_argument("--port", type=int, default=8000, help="By default 8000. 0 takes a free one.")
    parser.add_argument("--host", default="127.0.0.1", help=f"Any but this machine's loopback needs {KEY_VARIABLE}.")
    for arguments in (EngineArguments, ServerArguments, LoadArguments):
        parser.add_dataclass(arguments)
    settings = vars(parser.parse(argv))
    models, key = _named(settings.pop("models")), os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise CycleCoTError(f"{KEY_VARIABLE} holds a space or another character that no key has. Set it again.")
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise CycleCoTError("serve needs two more packages: pip install fastapi uvicorn")
    import uvicorn

    from ..serving.app import make_app

    with _bound(settings.pop("host"), settings.pop("port"), key) as port, CycleCoTEngine(models, **settings) as engine:
        config = uvicorn.Config(make_app(engine, key), log_level="error", access_log=False, lifespan="off")
        server = uvicorn.Server(config)
        logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns of writing to a client that has just gone
        signal.signal(signal.SIGTERM, server.handle_exit)  # uvicorn raises it again, once all requests are answered
        port.listen(config.backlog)
        host, number = port.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        logger.info("Serving %s at http://%s:%d/v1", ", ".join(engine.models), address, number)
        server.run([port])


def _named(words: list[str]) -> dict[str, str]:
    models: dict[str, str] = {}
    for word in words:
        name, _, model = word.partition("=") if "=" in word and not os.path.isdir(word) else ("", "", word)
        if not model or (name := name or default_name(model)) in models:
            raise CycleCoTError(f"{word!r} needs a model, and a name that no other has: NAME=MODEL.")
        models[name] = model
    return models


def _bound(host: str, port: int, key: str) -> socket.socket:
    """Before any model is loaded, so that a port which is taken shows at once."""
    if not 0 <= port < 2**16:
        raise CycleCoTError(f"--port must be from 0 to 65535, not {port}.")
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (key or ipaddress.ip_address(address[0]).is_loopback):
            raise CycleCoTError(
                f"Other machines can reach {host}. Set {KEY_VARIABLE} to a secret, or leave --host out."
            )
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        raise CycleCoTError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from None
    return bound
