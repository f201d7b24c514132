"""Rows written for the tests, in the shapes of each benchmark's files and of its copy on the Hub."""

import json


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def word(n):
    return "".join(chr(ord("k") + int(digit)) for digit in f"{n:03}")


def gsm8k(n):
    return {"question": f"Pens of {word(n)}?", "answer": "It is 2*600 = <<2*600=1200>>1,200.\n#### 1,200"}


def asdiv(n):
    return {"question": f"{n} {word(n // 4)} less 99 ?", "answer": "<<3-9=-6>>\n####-6"}


def aqua(n):
    options = ["A)1", "B) 2", "C)3", "D)4", "E)none"]
    return {"question": f"Pick {word(n)}", "options": options, "rationale": "1 + 1 = 2\nANSWER:B", "correct": "B"}


def strategy(n):
    return {"qid": f"id{n}", "question": f"Is {word(n)} wet?", "answer": False, "facts": ["One.", "Two."]}


def commonsense(n, hub):
    row, stem = {"id": f"id{n}", "answerKey": "B"}, f"Where is {word(n)}?"
    if hub:
        return row | {"question": stem, "choices": {"label": ["A", "B"], "text": ["sea", "sky"]}}
    return row | {"question": {"stem": stem, "choices": [{"label": "A", "text": "sea"}, {"label": "B", "text": "sky"}]}}


def date(n, hub):
    question, days = f"Which day is {word(n)}?", [f"0{day}/01/2001" for day in range(1, 6)]
    if hub:
        scores = {"multiple_choice_targets": days[::-1], "multiple_choice_scores": [0, 0, 0, 0, 1]}
        return {"inputs": f"Q: {question}\nA:", **scores}
    return {"input": question, "target_scores": dict(zip(days, [1, 0, 0, 0, 0], strict=True))}


def svamp(n, hub):
    story = " ".join(word(n // 2) + end for end in ("a", "b", "c"))
    text = {"Body": f"If {story} has {n}", "Question": "How many?", "Equation": "( ( 4.0 + 2.0 ) * 10.0 )"}
    return {"ID": f"chal-{n}", **text, "Answer": "60" if hub else 60.0}


def banking(n, column):
    return {"text": f"Where is {word(n)}?", column: "card_arrival"}


def mawps(n):
    return f'"{word(n)} \'s pen is $ number0 , or number1 % .",4.0 0.5,* + number0 2.0 number1,3.0\n'


TRAIN, TEST, ALL = range(20), range(20, 25), range(25)
HUB = {
    ("openai/gsm8k", "main"): {"train": [*map(gsm8k, TRAIN)], "test": [*map(gsm8k, TEST)]},
    ("xuyige/ASDiv-Aug", None): {"train": [*map(asdiv, TRAIN)], "test": [*map(asdiv, TEST)]},
    ("deepmind/aqua_rat", "raw"): {"train": [*map(aqua, TRAIN)], "validation": [aqua(0)], "test": [*map(aqua, TEST)]},
    ("tasksource/strategy-qa", None): {"train": [*map(strategy, ALL)]},
    ("tau/commonsense_qa", None): {
        "train": [commonsense(n, True) for n in TRAIN],
        "validation": [commonsense(n, True) for n in TEST],
        "test": [commonsense(99, True) | {"answerKey": ""}],
    },
    ("tasksource/bigbench", "date_understanding"): {
        "train": [date(n, True) for n in TRAIN],
        "validation": [date(n, True) for n in TEST],
    },
    ("ChilleD/SVAMP", None): {"train": [svamp(n, True) for n in TEST], "test": [svamp(n, True) for n in TRAIN]},
    ("legacy-datasets/banking77", None): {
        "train": [banking(n, "label") for n in TRAIN],
        "test": [banking(n, "label") for n in TEST],
    },
}
FLAN_LINE = "Pick {}\\nOptions:\\n(A) 1\\n(B) 2\\n(C) 3\\n(D) 4\\n(E) none\t(B)\t1 + 1 = 2\\nAnswer is B.\n"
FILES = {
    "gsm8k/train.jsonl": lines(map(gsm8k, TRAIN)),
    "gsm8k/test.jsonl": lines(map(gsm8k, TEST)),
    "asdiv_aug/train.jsonl": lines(map(asdiv, TRAIN)),
    "asdiv_aug/test.jsonl": lines(map(asdiv, TEST)),
    "aqua/train.tsv": "".join(FLAN_LINE.format(word(n)) for n in TRAIN),
    "aqua/dev.json": lines([aqua(0)]),
    "aqua/test.json": lines(map(aqua, TEST)),
    "strategyqa/train.json": json.dumps([*map(strategy, TRAIN)]),
    "strategyqa/test.json": json.dumps([*map(strategy, TEST)]),
    "commonsenseqa/train.jsonl": lines(commonsense(n, False) for n in TRAIN),
    "commonsenseqa/dev.jsonl": lines(commonsense(n, False) for n in TEST),
    "date_understanding/test.json": json.dumps({"name": "dates", "examples": [date(n, False) for n in ALL]}),
    "extra/svamp.json": json.dumps([svamp(n, False) for n in ALL]),
    "extra/mawps_asdiv_a_train.csv": "Question,Numbers,Equation,Answer\n" + "".join(map(mawps, TRAIN)),
    **{
        f"banking77/{split}.csv": "text,category\n" + "".join(",".join(banking(n, "").values()) + "\n" for n in rows)
        for split, rows in (("train", TRAIN), ("test", TEST))
    },
}


def write_files(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder
