"""Rows as conversations, and conversations as tokens of which the answers are learned."""

import json
import re
from bisect import bisect_left
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.recipes.protocol import Excluded, Failed
from pipeline.recipes.text.tokenizers import HuggingFace, Ids, Tokenizer

Messages = list[dict[str, Any]]

LAYOUTS = (("messages",), ("conversations",), ("instruction", "output"), ("prompt", "completion"))
"""The columns that make a row a conversation."""
OPTIONAL = ("system", "input", "context", "history", "tools")

_ROLES = {"human": "user", "developer": "system", "observation": "tool", "function": "tool"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "model", "bot"), "assistant")
_CARRIED = ("tool_calls", "tool_call_id", "name", "reasoning_content", "thinking")
TO_COME = "\ue000"
"""Stands for the answer to a prompt that has none yet."""
_NO_TOOLS = "tool calls: the tokenizer has no chat template that writes them"


def messages_of(row: dict[str, str | None], serving: bool) -> Messages:
    if all(value is None for value in row.values()):
        raise Failed("not a conversation: other rows of the file are, and this one has none of their columns")
    try:
        if listed := row.get("messages") or row.get("conversations"):
            messages = [_message(each) for each in json.loads(listed)]
        else:
            parts = [row.get(name) or "" for name in ("instruction", "input", "context", "prompt")]
            is_formatted = parts[0] and parts[0] in parts[-1]  # The whole row in some model's format, answer and all.
            prompt = "\n\n".join(filter(None, parts[:-1] if is_formatted else parts))
            turns = [
                *json.loads(row.get("history") or "[]"),
                (prompt, row.get("output") or row.get("completion") or ""),
            ]
            messages = [each for asked, told in turns for each in (*_turn("user", asked), *_turn("assistant", told))]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Failed(f"bad messages: each needs a role and a text as its content ({error!r})") from error
    if serving and messages and not _is_answer(messages[-1]):
        messages[len(messages) - (messages[-1]["role"] == "assistant") :] = _turn("assistant", TO_COME)
    while messages and not _is_answer(messages[-1]):
        messages.pop()
    if not messages:
        raise Excluded("no answer: no message of the role assistant says anything")
    return (
        _turn("system", row["system"] or "") if row.get("system") and messages[0]["role"] != "system" else []
    ) + messages


def _is_answer(message: dict[str, Any]) -> bool:
    return _is_learned(message) and bool(message["content"].strip() or "tool_calls" in message)


def _is_learned(message: dict[str, Any]) -> bool:
    return message["role"] == "assistant" and "weight" not in message


def _turn(role: str, text: str) -> Messages:
    """A prompt or a completion may itself be a list of messages."""
    if text.startswith('[{"') and text.endswith("}]") and '"role": ' in text and '"content": ' in text:
        return [_message(each) for each in json.loads(text)]
    return [{"role": role, "content": text}]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _message(written: dict[str, Any]) -> dict[str, Any]:
    role, content = written.get("role") or written["from"], written.get("content", written.get("value"))
    if isinstance(content, list):
        content = "".join(part["text"] for part in content)
    extra = {name: written[name] for name in _CARRIED if written.get(name)}
    calls = written.get("function_call")  # OpenAI's older form.
    if role.lower() == "function_call":  # ShareGPT's: one call, or a list of them.
        role, content, calls = "assistant", "", json.loads(content or "")
    if calls:
        extra["tool_calls"] = [{"type": "function", "function": call} for call in _listed(calls)]
    if not isinstance(content, str) and not (content is None and extra):
        raise TypeError(content)
    if written.get("weight") == 0:
        extra["weight"] = 0
    return {"role": _ROLES.get(role.lower(), role.lower()), "content": content or "", **extra}


def _schemas(tools: str | None) -> Messages | None:
    """A column of that name may hold something else, such as the tools' names."""
    with suppress(ValueError, RecursionError):
        found = _listed(json.loads(tools or "[]"))
        if found and all(isinstance(tool, dict) for tool in found):
            return found
    return None


def tokenize(messages: Messages, tokenizer: Tokenizer, tools: str | None, today: date) -> tuple[Ids, NDArray[np.bool_]]:
    """The ids, and which of them are learned. A template that asks for the date gets `today`."""
    if isinstance(tokenizer, HuggingFace) and tokenizer.has_template:
        ids, learned = _by_template(messages, tokenizer, _schemas(tools), today)
        if tokenizer.eos in ids[np.flatnonzero(~learned).max(initial=0) :]:
            return ids, learned
        return np.append(ids, tokenizer.eos), np.append(learned, True)
    if any("tool_calls" in message for message in messages):
        raise Failed(_NO_TOOLS)
    opening = tokenizer.encode([""], opening=True)[0]
    parts = [(opening[:1] if len(opening) > 1 or tokenizer.eos not in opening else opening[:0], False)]
    prompt = ""
    for message in messages:
        prompt += f"{message['role'].capitalize()}:"
        if message["role"] == "assistant":
            asked, told = tokenizer.encode([prompt, " " + message["content"]], opening=False)
            parts += [(asked, False), (np.append(told, tokenizer.eos), _is_learned(message))]
            prompt = "\n\n"
        else:
            prompt += f" {message['content']}\n\n"
    return np.concatenate([ids for ids, _ in parts]), np.concatenate([np.full(len(ids), flag) for ids, flag in parts])


def _by_template(
    messages: Messages, tokenizer: HuggingFace, tools: Messages | None, today: date
) -> tuple[Ids, NDArray[np.bool_]]:
    """An answer is what follows its prompt. Few templates mark their answers themselves."""

    def render(some: Messages, prompting: bool = False) -> str:
        try:
            template = _dated(tokenizer.own.get_chat_template(tools=tools), today)
            settings = {"add_generation_prompt": prompting, "chat_template": template}
            return str(tokenizer.own.apply_chat_template(some, tools, tokenize=False, **settings))
        except Exception as error:
            raise Failed(f"refused by the chat template: {error}") from error

    whole, end = render(messages), 0
    if any("tool_calls" in each for each in messages) and "tool_calls" not in str(tokenizer.own.chat_template):
        raise Failed(_NO_TOOLS)
    for role in sorted({each["role"] for each in messages if each["content"]} - {"system", "user", "assistant"}):
        changed = [each | {"content": each["content"] + "?"} if each["role"] == role else each for each in messages]
        if render(changed) == whole:
            raise Failed(f"refused by the chat template: it leaves out the role {role!r}")
    ids, offsets = tokenizer.encode_with_offsets(whole)
    learned = np.zeros(len(ids), bool)
    for at in (at for at, message in enumerate(messages) if at and _is_learned(message)):
        asked, so_far = render(messages[:at], True), render(messages[: at + 1])
        start = max(_agreeing(asked, whole), end)
        if whole.startswith(so_far):
            end = len(so_far)
        else:
            end = _end_of(messages[at], so_far[_agreeing(asked, so_far) :].rstrip(), whole, start)
        learned |= (offsets[:, 1] > start) & (offsets[:, 0] < end)
    return ids, learned


@lru_cache
def _dated(template: str, today: date) -> str:
    """transformers gives templates the clock, and takes no function in its place."""
    call = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(call, lambda found: json.dumps(today.strftime(found[2])), template)


def _end_of(message: dict[str, Any], as_last: str, whole: str, start: int) -> int:
    """Some templates write a last turn differently: with another ending, or with thoughts before it."""
    answer = message["content"].strip()
    if "tool_calls" not in message and (found := whole.find(answer, start)) >= 0:
        return found + len(answer) + 1  # With the token after it.
    for at in range(len(as_last)):
        if whole.startswith(as_last[at], start) and whole.startswith(as_last[at:], start):
            return start + len(as_last) - at
    raise Failed("refused by the chat template: where it ends an earlier answer is unclear")


def _agreeing(start: str, whole: str) -> int:
    """For how many characters `whole` begins as `start` does."""
    return bisect_left(range(len(start)), True, key=lambda at: not whole.startswith(start[: at + 1]))
