"""An export's folder: the model, its backbones, and a page on their licences."""

import json
import logging
from pathlib import Path
from typing import Any

from ...modeling_cyclecot import CycleCoTForCausalLM
from ..publishing.markdown import inline
from ..system.names import short_name
from ..system.storage import write_json, write_text
from .bundle import copy_backbone

logger = logging.getLogger(__name__)

README = """\
# An exported CycleCoT model

This folder holds the trained weights, the code and the frozen models. It needs `transformers` and `torch`,
and no network.

```python
from transformers import AutoModel, AutoTokenizer

model = AutoModel.from_pretrained("path/to/this/folder", trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder", trust_remote_code=True)
```

{cost}## Licences

Each frozen model's licence applies to any use of this folder. The files `*_cyclecot.py` are under Apache-2.0.
Where the checkpoint had a card, it is `MODEL_CARD.md`, with the training data's credit and terms.

| Folder | Model | Revision | Declared licence | Its terms |
|---|---|---|---|---|
{licences}
"""


def write_export(model: CycleCoTForCausalLM, stored: dict[str, Any], folder: Path, cost: str) -> None:
    """`stored` is the checkpoint's own config, whose precision and provenance are kept."""
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_bytes()) | {"bundled": {}}
    config["format_version"] = max(config["format_version"], 2)
    config["dtype"], lines = stored.get("dtype"), []
    for role in ("base", "assistant") if model.assistant is not None else ("base",):
        is_shared = role == "assistant" and model.assistant is model.base
        name, revision = config[f"{role}_model"], config[f"{role}_revision"]
        if not is_shared:
            terms = [f"{role}/{file}" for file in copy_backbone(name, revision, getattr(model, role), folder / role)]
        if stored.get("bundled") and Path(name).name in ("base", "assistant"):  # an export of an export
            name, revision = stored[f"{role}_model"], stored[f"{role}_revision"]
        config |= {f"{role}_model": short_name(name), f"{role}_revision": revision}
        config["bundled"][role] = "base" if is_shared else role
        licence = config[f"{role}_license"] or "not stated"
        if not terms:
            logger.warning(
                "%s comes with no licence text (declared: %s). Check its terms before you pass it on.", name, licence
            )
        cells = [config["bundled"][role], short_name(name), revision or "not pinned", licence]
        lines.append(f"| {' | '.join(map(inline, [*cells, ', '.join(terms) or 'It came with no licence file']))} |")
    write_json(folder / "config.json", config)
    write_text(folder / "README.md", README.format(cost=f"{inline(cost)}\n\n" * bool(cost), licences="\n".join(lines)))
