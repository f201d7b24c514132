"""A second stage of training: TRL's `GRPOTrainer`, which rewards a right answer, or a user's metric."""

import copy
import logging
import warnings
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from trl import GRPOConfig, GRPOTrainer

from ....model.batches import IGNORE
from ....model.errors import CycleCoTError
from ....model.prompts import Prompt
from ....modeling_cyclecot import CycleCoTForCausalLM
from ...data import Example, Task
from ...data.splits import rank
from ...evaluation.runner import scored_line
from ...generation.arguments import SAMPLING_TEMPERATURE, GenerationArguments
from ...generation.decoding import Completion, Request, end_tokens
from ...generation.engines import generate_completions
from ...generation.loading import Reasoner
from ...system.private import OwnLogProbabilities, Quiet, use_one_gpu
from ..arguments import StageArguments
from ..checkpoints import REINFORCEMENT_FOLDER, last_checkpoint
from ..checks import explained_settings
from ..encoding import encode
from ..fast_path import choose_fast_path
from ..guards import GuardedSteps
from .job import Job

logger = logging.getLogger(__name__)

SAVE_STEPS = 10
SHARED = ("seed", "data_seed", "max_grad_norm", "use_cpu", "bf16", "fp16", "disable_tqdm", "report_to", "run_name")


class Reinforcement:
    """Making one encodes the questions, so that nothing is refused after the first stage."""

    def __init__(self, model: CycleCoTForCausalLM, run: StageArguments, job: Job, batch_size: int, task: Task) -> None:
        examples = job.rows
        self.reasoner, self.run, self.task, self.metric = Reasoner(model), run, task, job.metric
        self.decoding = GenerationArguments(run.reinforce_max_tokens, batch_size, SAMPLING_TEMPERATURE)
        self.examples: dict[str, Example] = {}  # by their places, since ids may repeat
        self.prompts: dict[str, Prompt] = {}
        for place, example in enumerate(examples):
            with suppress(CycleCoTError):  # it does not fit a model's context
                prompt = self.reasoner.encode(example.prompt, self.decoding.max_new_tokens, example.history)
                if len(prompt) + self.decoding.max_new_tokens <= job.args.max_length:
                    self.examples[str(place)], self.prompts[str(place)] = example, prompt
        way_out = "Lower --reinforce_max_tokens, or raise --max_length."
        if not self.examples:
            raise CycleCoTError(f"No training question leaves room for an answer in reinforcement. {way_out}")
        if dropped := len(examples) - len(self.examples):
            logger.warning("Reinforcement leaves out %d questions with no room for an answer. %s", dropped, way_out)

    def train(self, job: Job) -> dict[str, Any]:
        """Returns the mean reward of the first and the last quarter of the optimizer steps, as a card shows them."""
        folder = Path(job.args.output_dir, REINFORCEMENT_FOLDER)
        steps, samples = self.run.reinforce_steps, self.run.reinforce_samples
        logger.info("Reinforcement: %d optimizer steps, with %d answers to each question.", steps, samples)
        trainer, checkpoint = AnswerTrainer(self, job, folder), last_checkpoint(folder) if job.goes_on else None
        trainer.train(str(checkpoint) if checkpoint else None)
        rewards = [entry["reward"] for entry in trainer.state.log_history if "reward" in entry]
        if not any(rewards):
            logger.warning(
                "No answer was right, so reinforcement changed nothing. Train more, or allow longer answers."
            )
        quarter = max(1, len(rewards) // 4)
        settings = {name: value for name, value in vars(self.run).items() if name.startswith("reinforce_")}
        settings |= {"reinforce_rows": len(self.examples)} | ({"reward": self.metric.name} if self.metric else {})
        return settings | {"reward_at_start": fmean(rewards[:quarter]), "reward_at_end": fmean(rewards[-quarter:])}

    def sample(self, prompts: list[str], trainer: Any) -> dict[str, Any]:
        """TRL's `rollout_func`. A prompt is an example's name, and comes once for each answer that is wanted."""
        update = f"{trainer.args.seed} {trainer.state.global_step}"
        requests = [
            Request(self.prompts[name], int.from_bytes(rank("reinforcement", f"{update} {place}")[:7]))
            for place, name in enumerate(prompts)
        ]
        answers = dict(generate_completions(self.reasoner, requests, self.decoding))
        return {
            "prompt_ids": [request.prompt.ids for request in requests],
            "completion_ids": [list(answers[place].ids) for place in range(len(requests))],
            "logprobs": None,
        }

    def right(
        self, prompts: list[str], completions: list[str], completion_ids: list[list[int]], **_: Any
    ) -> list[float | None]:
        """An answer that was cut off is wrong, so that no loop is rewarded for the number that it stopped on."""
        ends, measure = end_tokens(self.reasoner), self.metric or (lambda line: float(line["correct"]))
        rewards = [
            measure(scored_line(self.examples[name], self.task, None, [Completion(text, 0, False, 0)]))
            for name, text in zip(prompts, completions, strict=True)
        ]
        least = min([0.0, *rewards])
        return [reward if ids[-1] in ends else least for reward, ids in zip(rewards, completion_ids, strict=True)]


class AnswerTrainer(GuardedSteps, Quiet, OwnLogProbabilities, GRPOTrainer):  # type: ignore[misc]
    """TRL's own sampling and log-probabilities go past a model's `forward`, and so past the thoughts."""

    _to_save_memory = "Lower --reinforce_samples or --reinforce_max_tokens"

    def __init__(self, stage: Reinforcement, job: Job, folder: Path) -> None:
        run, args, model = stage.run, job.args, stage.reasoner.model
        self._ours, self._messages = model, {tuple(one.ids): one.messages for one in stage.prompts.values()}
        self._fast_path = choose_fast_path(
            model, args, max(map(len, stage.prompts.values())) + run.reinforce_max_tokens
        )
        if self._fast_path is not None:
            rows = [encode(model.prompts, example.prompt, "", example.history) for example in stage.examples.values()]
            self._fast_path.prepare(rows, run.reinforce_steps * args.rows_per_update > len(rows), not args.disable_tqdm)
        if args.activation_checkpointing:
            model.activation_checkpointing_enable(args.activation_checkpointing_kwargs)
        config = GRPOConfig(
            str(folder),
            **{name: getattr(args, name) for name in SHARED},
            max_steps=run.reinforce_steps,
            learning_rate=run.reinforce_learning_rate,
            num_generations=run.reinforce_samples,
            per_device_train_batch_size=run.reinforce_samples,
            gradient_accumulation_steps=min(args.rows_per_update, len(stage.examples)),
            max_completion_length=run.reinforce_max_tokens,
            temperature=SAMPLING_TEMPERATURE,
            beta=0.0,
            loss_type="dapo",  # it divides by the step's tokens, so answers may be left out of a batch
            activation_checkpointing=False,
            gradient_checkpointing=None,
            logging_steps=1,
            save_strategy="no" if args.save_strategy == "no" else "steps",
            save_steps=SAVE_STEPS,
            save_total_limit=2,
            dataloader_pin_memory=False,
        )
        use_one_gpu(config)
        view = copy.copy(model)  # it shares the weights, and takes what TRL does to a model's forward and configs
        view.config, view.generation_config = copy.deepcopy(model.config), copy.deepcopy(model.generation_config)
        with explained_settings(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You are using 'rollout_func'")
            super().__init__(
                view,
                stage.right,
                config,
                Dataset.from_dict({"prompt": list(stage.examples)}),
                processing_class=model.tokenizer,
                callbacks=self.with_guards(job.callbacks, config),
                rollout_func=stage.sample,
            )

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        """Leaves out the answers without an advantage, which add nothing to the loss. TRL needs one to remain."""
        kept = inputs["advantages"] != 0
        kept[0] |= not kept.any()
        inputs = {name: value[kept] if value.ndim else value for name, value in inputs.items()}
        return super().compute_loss(model, inputs, *args, **kwargs)

    def log_probabilities(
        self, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int
    ) -> tuple[Tensor, Tensor]:
        """Of the answers' tokens, and their entropies."""
        answers = attention_mask.bool().clone()
        answers[:, :-logits_to_keep] = False
        batch: dict[str, Any] = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "labels": input_ids.masked_fill(~answers, IGNORE),
        }
        prompts = (row[kept].tolist() for row, kept in zip(input_ids, attention_mask.bool() & ~answers, strict=True))
        batch["conversations"] = [self._messages[tuple(ids)] for ids in prompts]  # TRL hands on only the ids
        with self.accelerator.autocast():
            if self._fast_path is not None:
                logits = self._fast_path.logits(**batch)
            else:
                logits = self._ours(**batch).logits[:, :-1][answers[:, 1:]]
        log_probs = (logits.to(input_ids.device, torch.float32) / self.temperature).log_softmax(-1)
        entropy = torch.special.entr(log_probs.detach().exp()).sum(-1)
        chosen, places = log_probs.gather(1, input_ids[answers][:, None])[:, 0], answers[:, -logits_to_keep:]
        zeros = log_probs.new_zeros(places.shape)
        return zeros.masked_scatter(places, chosen), zeros.masked_scatter(places, entropy)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        self._ours.save_pretrained(output_dir or str(self.args.output_dir))
