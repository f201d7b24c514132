import gc
import os
import tempfile

import pytest

# Set before huggingface_hub is imported, and inherited by subprocesses: no test writes states to the user's cache.
_ASSETS = tempfile.TemporaryDirectory(prefix="cyclecot-tests-")
os.environ["HF_ASSETS_CACHE"] = _ASSETS.name
os.environ["HF_MODULES_CACHE"] = os.path.join(_ASSETS.name, "modules")  # one for all: Python imports it once
os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # for a tiny model, the threads cost more than the reading


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no process is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("studies", "training", "runs", "experimental"))


@pytest.fixture(scope="module", autouse=True)
def _quick_garbage_collection():
    """The libraries collect garbage around every run. Walking their own modules would be a fifth of a tiny one."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """The folder of a tiny random model for each family."""
    import tiny

    return tiny.make_backbones(tmp_path_factory.mktemp("backbones"))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The folder of a tiny random BERT."""
    import tiny

    return tiny.make_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def make_model(backbones):
    """Builds a model in float32 from two families' names, or from folders.

    A new anchored projector ignores the question, and many faults would hide behind that. So unless `new` is set, it
    is fitted and given random weights.
    """
    import tiny
    import torch

    from cyclecot import CycleCoTForCausalLM

    def make(base="llama", assistant="qwen2", new=False, **settings):
        torch.manual_seed(0)
        settings = {"dtype": "float32", "bottleneck_size": 16, **settings}
        folders = backbones.get(base, base), backbones.get(assistant, assistant)
        model = CycleCoTForCausalLM.from_backbones(*folders, **settings)
        if model.needs_fitting and not new:
            with torch.no_grad():
                model.fit_projector(model.assistant_states(tiny.QUESTIONS, model.config.num_static_thoughts))
                model.forward_projector.w2.weight.normal_(std=0.02)
        return model

    return make


@pytest.fixture(scope="session")
def checkpoint(make_model, tmp_path_factory):
    """The folder of a tiny saved model. Copy it before you change it."""
    folder = tmp_path_factory.mktemp("checkpoint")
    make_model().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def command(backbones):
    """Builds the flags of a small `cyclecot train` into a folder."""

    def flags(folder, *more):
        models = ["--base_model", backbones["llama"], "--assistant_model", backbones["qwen2"], "--dtype", "float32"]
        sizes = ["--max_train_samples", 19, "--max_eval_samples", 5, "--max_new_tokens", 4, "--check_rows", 0]
        sizes += [] if any(str(word).startswith("--config") for word in more) else ["--num_train_epochs", 2]
        return [str(word) for word in (*models, "--dataset", "word_problems", *sizes, "--output_dir", folder, *more)]

    return flags
