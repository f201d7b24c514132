title: Banking77 with 30 rows for each intent, SmolLM2 360M
notes: Every method has the default learning rate, with no search. CycleCoT has its default of one epoch, and LoRA two.
settings: {dtype: bfloat16, max_train_samples: 2310, max_eval_samples: 1000, max_new_tokens: 32, eval_on_start: false}
datasets: [banking77]
baseline: LoRA
methods:
  CycleCoT:
    controls: [swapped]
  With an English encoder:
    method: cyclecot
    assistant_model: sentence-transformers/all-mpnet-base-v2
  LoRA:
    num_train_epochs: 2
