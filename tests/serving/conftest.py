import pytest
from served_tasks import LABELS


@pytest.fixture(scope="session")
def tasks(make_model, encoder, tmp_path_factory):
    """Checkpoints of several kinds on one base: each one's folder and model, by its name."""
    models = {
        "sums": make_model(),
        "other": make_model(base_instruction="Be brief.", assistant_instruction="Look.", num_thoughts=2),
        "deep": make_model(thought_layers="all", slot_position="answer"),
        "static": make_model(assistant=None, method="static_prompt", system_prompt="Tom has 12 apples."),
        "tickets": make_model(assistant=encoder, answer_kind="label", answer_labels=LABELS, bare_answers=True),
    }
    models["deep"].layer_thoughts.weight.data.normal_(std=0.3)
    folder = tmp_path_factory.mktemp("tasks")
    for name, model in models.items():
        model.save_pretrained(folder / name)
    return {name: (folder / name, model) for name, model in models.items()}
