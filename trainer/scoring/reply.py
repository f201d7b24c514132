"""The part of a completion that answers the question: after the reasoning channel, and before a question of its own."""

import re

_THINKING_END = re.compile(
    r"""
      (?i: </(?:think|thinking|thought|reasoning|analysis|scratchpad|seed:think)>
         | \[/think\] | ◁/think▷ | <\|end_(?:of_thought|thinking)\|> | <channel\|> )
    | <\|channel\|>final(?:\ ?<\|constrain\|>\w{1,9}+)?<\|message\|>
    | assistantfinal | \Afinal(?=[A-Z\d*\\{\[$])    # gpt-oss's channels, decoded without their special tokens
    """,
    re.X,
)
_NEW_TURN = re.compile(
    r"""
      (?P<plain>\n(?:Question|Q): | <\|(?:endoftext|end_of_text|im_end|eot_id)\|> | <end_of_turn>)
    | \n[\#*\[\ ]{0,6}+(?:(?:New|Next)\ )?(?:[Qq]uestion|Q|Problem|Exercise|User|Human|Instruction)
      (?:\ ?\d{1,3}+)?\**+[:\]]
    | (?<=[.!]\ )(?:Question|Q):
    """,
    re.X,
)
_CONCLUSION = re.compile(r"answer is\b|final answer|\\boxed|</answer>|#### ?[-$\d]", re.I)
_ANSWER_LINE = re.compile(r"^[* ]{0,3}+answer\**+:", re.I | re.M)
_ANNOUNCEMENT = re.compile(r"(?::|\blet(?: me| us|'s)\b[^\n.]{0,200}+\.?)\Z", re.I)


def reply(completion: str, gold: str = "") -> str:
    *thinking, text = _THINKING_END.split(completion)
    if thinking and not text.strip():  # cut off just as the thinking ended
        text = thinking[-1]
    return text if _NEW_TURN.search(gold) else _before_new_turn(text)


def _before_new_turn(text: str) -> str:
    """A model that repeats the question, or asks itself smaller ones on the way, has not finished yet."""
    start = 0
    for turn in _NEW_TURN.finditer(text):
        before = text[start : turn.start()].strip()
        if _CONCLUSION.search(before):
            return text[: turn.start()]
        is_first = start == 0 and before and not _NEW_TURN.match(f"\n{before}")
        if is_first and (turn["plain"] or _ANSWER_LINE.search(before)) and not _ANNOUNCEMENT.search(before):
            return text[: turn.start()]
        start = turn.end()
    return text
