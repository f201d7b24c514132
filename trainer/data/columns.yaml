# The usual names of columns, without letter case, spaces or punctuation.

# Roles take their columns in this order, and for each role the first name that is present and still free wins.
first:
  question: [question, questions, problem, questiontext, query, prompt, instruction, input, inputs,
    messages, conversations, conversation]
  answer: [answer, answers, finalanswer, correctanswer, answerkey, groundtruth, gold, target, targets, completion,
    correct, label, response, output, solution, result, chosen]
  rationale: [rationale, reasoning, explanation, steps, cot, chainofthought, facts, completion, response, output,
    solution]
  choices: [choices, options]
  context: [context, passage, body, input]
  id: [id, qid, uid]
  other_answers: [otheranswers]
  system: [systemprompt, systemmessage]

# Those of a classifier's data. Beside a conversation or a question they mean something else, so they come last.
last:
  question: [text, message, sentence, utterance]
  answer: [category, intent, class, reply, labels, categories, intents, classes, tags]
