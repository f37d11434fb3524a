"""A conversation as tokens, of which the answers are learned."""

from datetime import date

import numpy as np
from numpy.typing import NDArray

from pipeline.recipes.protocol import Failed
from pipeline.recipes.text.conversations import Messages, is_learned
from pipeline.recipes.text.templates import NO_TOOLS, written
from pipeline.recipes.text.tokenizers import HuggingFace, Ids, Tokenizer


def tokenize(
    messages: Messages, tokenizer: Tokenizer, tools: Messages | None, today: date
) -> tuple[Ids, NDArray[np.bool_]]:
    """The ids, and which of them are learned. A template that asks for the date gets `today`."""
    if isinstance(tokenizer, HuggingFace) and tokenizer.has_template:
        text, answers = written(messages, tokenizer, tools, today)
        ids, offsets = tokenizer.encode_with_offsets(text)
        learned = np.zeros(len(ids), bool)
        for start, end in answers:
            learned |= (offsets[:, 1] > start) & (offsets[:, 0] < end)
        if tokenizer.eos in ids[np.flatnonzero(~learned).max(initial=0) :]:
            return ids, learned
        return np.append(ids, tokenizer.eos), np.append(learned, True)
    if any("tool_calls" in message for message in messages):
        raise Failed(NO_TOOLS)
    opening = tokenizer.encode([""], opening=True)[0]
    parts = [(opening[:1] if len(opening) > 1 or tokenizer.eos not in opening else opening[:0], False)]
    prompt = ""
    for message in messages:
        prompt += f"{message['role'].capitalize()}:"
        if message["role"] == "assistant":
            asked, told = tokenizer.encode([prompt, " " + message["content"]], opening=False)
            parts += [(asked, False), (np.append(told, tokenizer.eos), is_learned(message))]
            prompt = "\n\n"
        else:
            prompt += f" {message['content']}\n\n"
    return np.concatenate([ids for ids, _ in parts]), np.concatenate([np.full(len(ids), flag) for ids, flag in parts])
