title: GSM8K with a base that already reasons, SmolLM2 135M + 1.7B
notes: Every method has one epoch at the default learning rate, with no search. The base has one try at each of its own rationales.
settings:
  base_model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  dtype: float32
  max_train_samples: 320
  max_validation_samples: 24
  max_eval_samples: 256
  num_train_epochs: 1
  max_new_tokens: 384
  eval_on_start: false
datasets: [gsm8k]
methods:
  Zero-shot:
  The data's rationales:
    method: cyclecot
    rationales: given
  The base's rationales:
    method: cyclecot
    rationales: self
    rationale_samples: 1
    rationale_max_tokens: 384
    dtype: bfloat16
  LoRA:
    dtype: bfloat16
    rationales: given
