"""Small files of the kinds that engineers bring: tickets, JSON replies and chat logs."""

import csv
import json

LABELS = ["billing", "lost_card", "tech support"]
SYSTEM = {"role": "system", "content": "You route tickets. "}
TICKETS = [
    {
        "ref": f"T{n}",
        "subject": f"Case {n}",
        "text": f"My {LABELS[n % 3][:4]} is {n} days old",
        "category": LABELS[n % 3],
    }
    for n in range(30)
]
ORDERS = [{"prompt": f"Order {n} eggs", "completion": json.dumps({"item": "eggs", "count": n})} for n in range(20)]


def chat(n):
    earlier = [{"role": "user", "content": f"Hello {n}"}, {"role": "assistant", "content": "Yes?\n"}] * (n % 2)
    asked = {"role": "user", "content": f"Where are my {n} eggs?"}
    return [SYSTEM, *earlier, asked, {"role": "assistant", "content": f"In box {n}, on the bus."}]


CHATS = [{"messages": chat(n)} for n in range(20)]


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "stock",
            "description": "Counts an item.",
            "parameters": {"type": "object", "properties": {"item": {"type": "string", "description": "Its name."}}},
        },
    }
]


def tool_chat(item, arguments=None):
    call = {
        "id": "call00001",
        "type": "function",
        "function": {"name": "stock", "arguments": arguments or {"item": item}},
    }
    return [
        {"role": "user", "content": f"Is the {item} in stock?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "7", "tool_call_id": "call00001", "name": "stock"},
        {"role": "assistant", "content": f"We have 7 of the {item}."},
    ]


def save(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return str(path)
