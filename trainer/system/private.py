"""The private names of other libraries that the trainer relies on. tests/system checks that they exist."""

import argparse
from typing import Any


def actions_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return parser._actions


def takes_mapping(arguments: Any, name: str) -> bool:
    """Whether this setting of `TrainingArguments` may be a dict."""
    return name in arguments._VALID_DICT_FIELDS


def use_one_gpu(arguments: Any) -> None:
    """More GPUs take more processes, never DataParallel."""
    arguments._n_gpu = min(arguments.n_gpu, 1)


class OwnWrapping:
    """For a `Trainer` whose `wrap_model` stands in for DistributedDataParallel."""

    def _wrap_model(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.wrap_model()


class Quiet:
    """For a TRL trainer that sends no usage report, and writes no card of its own."""

    def _send_telemetry(self) -> None:
        pass

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        pass


class OwnLogProbabilities:
    """For a `GRPOTrainer` with a method `log_probabilities`. TRL's own would go past the model's `forward`."""

    def __init_subclass__(cls) -> None:
        found = [one for one in cls.__mro__ if "_get_per_token_logps_and_entropies" in vars(one)]
        assert len(found) > 1, "This release of TRL would skip the thoughts."

    def _get_per_token_logps_and_entropies(
        self: Any, model: Any, input_ids: Any, attention_mask: Any, logits_to_keep: int, *_: Any, **__: Any
    ) -> Any:
        return *self.log_probabilities(input_ids, attention_mask, logits_to_keep), None
