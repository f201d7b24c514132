# The usual instructions, by kind of answer. A change that can move a score needs a new version of each task.

base:
  number: Solve step by step. End with "The answer is" and the number.
  choice: Think step by step. End with "The answer is" and the letter of one option.
  yes_no: Think step by step. End with "The answer is yes" or "The answer is no".
  text: Think step by step. End with "The answer is" and a short answer.
  math: Solve step by step. End with "The answer is" and the expression.
  json: Think step by step. End with "The answer is" and the JSON value.
  label: Label this text. End with "The answer is" and the label.
  multi_label: Label this text. End with "The answer is" and a JSON list of all labels that apply.

# Replies that are trained on as written need no instruction, unless the base alone could not guess their form.
verbatim:
  json: Reply with JSON only.
  label: Reply with a label only.
  multi_label: Reply with a JSON list of all labels that apply.

assistant:
  number: Plan the calculation for this problem.
  choice: Weigh the options of this question.
  yes_no: Recall the facts that decide this question.
  text: Plan how to answer this question.
  math: Plan the solution of this problem.
  json: Work out the values that this question asks for.
  label: Work out what this text is about.
  multi_label: Work out what this text is about.
