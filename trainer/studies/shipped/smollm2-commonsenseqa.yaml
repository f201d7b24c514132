title: CommonsenseQA with SmolLM2 1.7B as the assistant of the 360M base
notes: The benchmark has no rationales, so every model is asked for the letter at once.
config: smollm2
settings:
  assistant_model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  base_instruction: Reply with "The answer is" and the letter of one option.
  max_train_samples: 400
  max_validation_samples: 32
  max_eval_samples: 200
  num_train_epochs: 5
  max_new_tokens: 24
datasets: [commonsenseqa]
baseline: [The base alone, The assistant alone]
methods:
  CycleCoT:
    controls: [swapped]
  The base alone:
    method: zero_shot
  The assistant alone:
    method: zero_shot
    base_model: HuggingFaceTB/SmolLM2-1.7B-Instruct
