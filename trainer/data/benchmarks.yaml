# The benchmarks that ship with the package. Each has the fields of `Benchmark` and of its `Task`, and a card of its
# name in hub_cards/. Functions are named as in benchmark_rows.py.

gsm8k:
  title: GSM8K
  kind: number
  version: 1
  hub_id: openai/gsm8k
  hub_config: main
  convert: marked_solution
  files: {train: gsm8k/train.jsonl, test: gsm8k/test.jsonl}
  sizes: {train: 7473, test: 1319}

asdiv_aug:
  title: ASDiv-Aug
  kind: number
  version: 1
  hub_id: xuyige/ASDiv-Aug
  convert: marked_solution
  files: {train: asdiv_aug/train.jsonl, test: asdiv_aug/test.jsonl}
  sizes: {train: 4183, test: 1038}
  has_templates: true

aqua:
  title: AQuA
  kind: choice
  version: 1
  hub_id: deepmind/aqua_rat
  hub_config: raw
  hub_splits: {train: train, validation: validation, test: test}
  convert: aqua
  files: {train: [aqua/train.json, aqua/train.tsv], validation: aqua/dev.json, test: aqua/test.json}
  sizes: {train: 97467, validation: 254, test: 254}
  tsv_as_lines: true

strategyqa:
  title: StrategyQA
  kind: yes_no
  version: 1
  hub_id: tasksource/strategy-qa
  hub_splits: {all: train}
  convert: strategyqa
  files: {train: strategyqa/train.json, test: strategyqa/test.json}
  sizes: {all: 2290, train: 1832, test: 458}
  cut: last_fifth

commonsenseqa:
  title: CommonsenseQA
  kind: choice
  version: 1
  assistant_cue: The answer is (
  hub_id: tau/commonsense_qa
  hub_splits: {train: train, test: validation}  # the official test rows have no answers
  convert: commonsenseqa
  files: {train: commonsenseqa/train.jsonl, test: commonsenseqa/dev.jsonl}
  sizes: {train: 9741, test: 1221}

date_understanding:
  title: Date Understanding
  kind: choice
  version: 1
  assistant_instruction: Work out the dates in this question.
  trained_on: gsm8k
  hub_id: tasksource/bigbench
  hub_config: date_understanding
  hub_splits: {test: [train, validation]}
  convert: date_understanding
  files: {test: date_understanding/test.json}
  sizes: {test: 369}

svamp:
  title: SVAMP
  kind: number
  version: 1
  hub_id: ChilleD/SVAMP
  hub_splits: {all: [train, test]}  # that copy's own cut puts one story on both sides
  convert: svamp
  files: {all: extra/svamp.json}
  sizes: {all: 1000}
  cut: by_story
  families: stories

svamp_1000:
  title: SVAMP-1000
  kind: number
  version: 1
  hub_id: ChilleD/SVAMP
  hub_splits: {all: [train, test]}
  convert: mawps_asdiv_or_svamp
  files: {train: extra/mawps_asdiv_a_train.csv, all: extra/svamp.json}
  sizes: {train: 3138, all: 1000, test: 1000}
  cut: in_published_order
  has_templates: true
  families: stories

banking77:
  title: Banking77
  kind: label
  version: 1
  base_instruction: Name the intent of this message to a bank. Reply with "The answer is" and the intent.
  assistant_instruction: Work out what this customer of a bank wants.
  assistant_cue: The customer asks about
  balanced: true
  hub_id: legacy-datasets/banking77
  convert: banking77
  files: {train: banking77/train.csv, test: banking77/test.csv}
  sizes: {train: 10003, test: 3080}
