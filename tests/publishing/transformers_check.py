"""Load checkpoints by their own code under the oldest supported transformers, and compare with the installed one."""

import json
import sys
import tempfile
from pathlib import Path

import torch
from wheel_check import ENV, ROOT, borrowing_venv, run

OLDEST = "5.17.0"  # docs/model.md and the cards state it

FOLLOWED = ("huggingface-hub", "safetensors", "tokenizers")  # at the lowest versions that it allows

LOWEST = """
import sys
from importlib.metadata import requires
from packaging.requirements import Requirement
for one in map(Requirement, requires("transformers")):
    if one.name in sys.argv[1:] and not one.marker:
        print(*(f"{one.name}=={bound.version}" for bound in one.specifier if bound.operator == ">="))
"""

READER = """
import json, sys
sys.modules["cyclecot"] = None
import torch, transformers
from transformers import AutoModel, AutoTokenizer

seen = {"version": transformers.__version__}
for folder in sys.argv[1:]:
    model = AutoModel.from_pretrained(folder, trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    chats = [[{"role": "user", "content": text}] for text in ("Why?", "Tom has 12 apples. How many are left?")]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    ways = [{}, {"num_beams": 2}, {"use_cache": False}, {"cache_implementation": "static"}, {"num_thoughts": 0}]
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    with torch.no_grad():
        seen[folder] = {
            "logits": model(**inputs).logits[:, -1].tolist(),
            "ids": [model.generate(**inputs, max_new_tokens=6, **way).tolist() for way in ways],
            "text": pipeline(chats[0], max_new_tokens=4, do_sample=False),
        }
print(json.dumps(seen))
"""


def checkpoints(work: Path) -> list[str]:
    sys.path.append(str(ROOT / "tests"))
    import tiny

    from cyclecot import CycleCoTForCausalLM
    from cyclecot.trainer.cli import main

    backbones = tiny.make_backbones(work / "backbones")
    for name, (base, assistant, settings) in {
        "cyclecot": ("llama", "qwen2", {}),
        "adapted": ("gemma2", "gpt2", {"adapters": "both"}),
        "coconut": ("qwen2", None, {"method": "coconut"}),
        "static": ("gpt2", None, {"method": "static_prompt"}),
    }.items():
        torch.manual_seed(0)
        pair = backbones[base], backbones.get(assistant)
        CycleCoTForCausalLM.from_backbones(*pair, dtype="float32", **settings).save_pretrained(work / name)
    assert main(["export", str(work / "cyclecot"), str(work / "export")]) == 0
    return ["cyclecot", "adapted", "coconut", "static", "export"]


def check(work: Path, versions: list[str]) -> None:
    folders, python = checkpoints(work), borrowing_venv(work / "venv")
    ENV["HF_MODULES_CACHE"] = str(work / "modules")
    (work / "read.py").write_text(READER)
    newest = json.loads(run(python, "read.py", *folders, cwd=work))
    for version in versions:
        run(python, "-m", "pip", "install", "--no-compile", "--no-deps", f"transformers=={version}", cwd=work)
        lowest = run(python, "-c", LOWEST, *FOLLOWED, cwd=work).split()
        run(python, "-m", "pip", "install", "--no-compile", f"transformers=={version}", *lowest, cwd=work)
        old = json.loads(run(python, "read.py", *folders, cwd=work))
        assert old["version"] == version
        for folder in folders:
            torch.testing.assert_close(
                *(torch.tensor(seen[folder]["logits"]) for seen in (old, newest)), atol=1e-4, rtol=0
            )
            assert all(old[folder][part] == newest[folder][part] for part in ("ids", "text")), folder
        print(f"transformers {version}, with {', '.join(lowest)}, gives the logits and answers of {newest['version']}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder).resolve(), sys.argv[1:] or [OLDEST])
