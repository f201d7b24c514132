# Run it with --trust_remote_code, in a folder that holds xsid/, xsid-parse.json and token_thoughts.py.
title: xSID's whole parse as JSON, trained and validated in English, SmolLM2 360M
notes: Every method has two epochs at the default learning rate, with no search. The schema lists the slots in their usual order in the training rows.
settings:
  dtype: bfloat16
  answer_column: parse
  json_schema: xsid-parse.json
  num_train_epochs: 2
  max_eval_samples: 100
  max_new_tokens: 96
  eval_on_start: false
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
baseline: LoRA
methods:
  CycleCoT:
  Thoughts at every layer:
    method: cyclecot
    thought_layers: all
  A thought for each token:
    method: cyclecot
    model_class: token_thoughts.py:EachTokenModel
    assistant_model: sentence-transformers/paraphrase-multilingual-mpnet-base-v2
    dtype: float32
  Thoughts with LoRA:
    method: cyclecot
    adapters: base
  LoRA:
