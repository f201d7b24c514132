# Run it in the folder that holds xsid/, whose JSON lines have the fields text and intent.
title: xSID's intents, trained and validated in English, SmolLM2 360M
notes: Every method has the default learning rate, with no search. CycleCoT has its default of one epoch, and LoRA two.
settings: {dtype: bfloat16, answer_column: intent, max_eval_samples: 200, max_new_tokens: 24, eval_on_start: false}
seeds: [0, 1, 2]
datasets:
  - train: xsid/train.en.jsonl
    test:
      - xsid/test.en.jsonl
      - xsid/test.de.jsonl
      - xsid/test.it.jsonl
      - xsid/test.tr.jsonl
      - xsid/test.id.jsonl
      - xsid/test.ar.jsonl
      - xsid/test.zh.jsonl
baseline: [LoRA, CycleCoT]
methods:
  CycleCoT:
  Without align and cycle:
    method: cyclecot
    lambda_align: 0
    lambda_cycle: 0
  LoRA:
    dtype: float32
    num_train_epochs: 2
