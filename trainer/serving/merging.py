"""A LoRA model as a plain transformers model, with its adapter added into the base's weights."""

import json
from pathlib import Path

import torch
from transformers import AutoTokenizer
from transformers.pytorch_utils import Conv1D

from ...model.errors import CycleCoTError
from ...model.licences import licence_files
from ...model.published import is_hub_id, without_origins
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..publishing.allowed import public_config
from ..publishing.markdown import inline
from ..system.storage import write_json, write_text

OF_TASK = ("task_name", "answer_kind", "answer_labels", "task_columns", "target_format")
OF_ANSWERS = ("bare_answers", "json_schema", "json_key_orders", "calibration")
OF_PROMPT = ("base_instruction", "base_chat_template", "system_prompt", "chat_template_kwargs")
README = """\
# {base}, fine-tuned

An ordinary transformers model: LoRA from the CycleCoT package, merged into the weights of {base}.
Its chat template adds the instruction that it was trained with.

```python
from transformers import pipeline

generate = pipeline("text-generation", model="path/to/this/folder")
print(generate([{{"role": "user", "content": "Your question"}}])[0]["generated_text"][-1]["content"])
```

The base's licence ({licence}) applies. Where the checkpoint had a card, it is `MODEL_CARD.md`, with its results and
the training data's credit and terms.
"""


def check_mergeable(settings: dict) -> None:
    if settings.get("adapters") != "base" or settings.get("num_thoughts"):
        raise CycleCoTError("--merge is for the method lora: a plain model has no place for thoughts. Leave it out.")


@torch.no_grad()
def write_merged(model: CycleCoTForCausalLM, dtype: torch.dtype, folder: Path) -> None:
    """This uses the model up. The sum is taken in float32, and rounded to `dtype` once."""
    base, config = model.base, model.config
    for name, part in model.base_adapter.layers.items():
        layer, change = base.get_submodule(name), part.scale * part.lora_B.weight @ part.lora_A.weight
        if (weight := layer.get_parameter("weight")).is_meta:
            raise CycleCoTError("--merge needs the whole base in memory. Leave --device_map auto out.")
        weight.data = (weight.float() + (change.T if isinstance(layer, Conv1D) else change).to(weight.device)).to(dtype)
    for weight in base.parameters():
        weight.data = weight.data.to(dtype)
    # transformers refuses to save sampling settings beside greedy decoding, which many bases ship.
    generation, base.generation_config = model.generation_config, type(model.generation_config)()
    base.save_pretrained(folder)
    public = public_config(config.to_dict())
    ours = {name: public[name] for name in (*OF_TASK, *OF_ANSWERS, *OF_PROMPT) if public[name] is not None}
    saved = without_origins(json.loads((folder / "config.json").read_bytes()))
    write_json(folder / "config.json", saved | {"cyclecot": ours})
    generation.to_json_file(folder / "generation_config.json")
    _save_tokenizer(model, folder)
    for name, content in licence_files(str(config.base_model), config.base_revision, config.base_license, {}).items():
        (folder / name).write_bytes(content)
    origin = str(model.base_origin or config.base_model)
    about = {"base": origin if is_hub_id(origin) else "a local model", "licence": config.base_license or "not stated"}
    write_text(folder / "README.md", README.format(**{name: inline(text) for name, text in about.items()}))


def _save_tokenizer(model: CycleCoTForCausalLM, folder: Path) -> None:
    """Beside a model such as Qwen2, AutoTokenizer rebuilds the family's own, without the normalizer that our template
    needs. Only an `auto_map` makes it read the saved one. It does so whether or not the code named there is trusted.
    """
    model.tokenizer.save_pretrained(folder)
    if type(AutoTokenizer.from_pretrained(folder, trust_remote_code=False)) is not type(model.tokenizer):
        write_text(
            folder / "tokenization.py", "import transformers\n\nclass Saved(transformers.TokenizersBackend): ...\n"
        )
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        auto_map = {"AutoTokenizer": [None, "tokenization.Saved"]}
        write_json(folder / "tokenizer_config.json", settings | {"auto_map": auto_map})
