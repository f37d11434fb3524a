"""Rows as conversations."""

import json
from contextlib import suppress
from typing import Any

from pipeline.recipes.protocol import Excluded, Failed

Messages = list[dict[str, Any]]

LAYOUTS = (("messages",), ("conversations",), ("instruction", "output"), ("prompt", "completion"))
"""The columns that make a row a conversation."""
OPTIONAL = ("system", "input", "context", "history", "tools", "functions", "chosen", "rejected", "label", "kto_tag")

_ROLES = {"human": "user", "developer": "system", "observation": "tool", "function": "tool"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "model", "bot"), "assistant")
_SPEAKERS = {"system", "user", "assistant", "tool"}
_CARRIED = ("tool_calls", "tool_call_id", "name", "reasoning_content", "thinking")
TO_COME = "\ue000"
"""Stands for the answer to a prompt that has none yet."""


def messages_of(row: dict[str, str | None], serving: bool) -> Messages:
    if all(value is None for value in row.values()):
        raise Failed("not a conversation: other rows of the file are, and this one has none of their columns")
    verdict = row.get("kto_tag") or (not row.get("instruction") and row.get("label")) or ""
    if verdict.strip().lower() == "false" and not serving:
        raise Excluded("unwanted answer: its label is false. If that means something else, rename the column")
    told = row.get("output") or row.get("completion") or (row.get("rejected") and row.get("chosen")) or ""
    try:
        if listed := row.get("messages") or row.get("conversations"):
            messages = [_message(each) for each in json.loads(listed)]
            if told and messages and messages[-1]["role"] != "assistant":
                last = _turn("assistant", told)
                messages = last if last[: len(messages)] == messages else messages + last
        else:
            parts = [row.get(name) or "" for name in ("instruction", "input", "context", "prompt")]
            is_formatted = parts[0] and parts[0] in parts[-1]  # The whole row in some model's format, answer and all.
            prompt = "\n\n".join(filter(None, parts[:-1] if is_formatted else parts))
            turns = [*json.loads(row.get("history") or "[]"), (prompt, told)]
            messages = [each for turn in turns for each in _exchange(turn)]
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
    return is_learned(message) and bool(message["content"].strip() or "tool_calls" in message)


def is_learned(message: dict[str, Any]) -> bool:
    return message["role"] == "assistant" and "weight" not in message


def _exchange(turn: Any) -> Messages:
    """Of a history, which holds pairs or messages."""
    if isinstance(turn, dict):
        return [_message(turn)]
    asked, told = turn
    return [*_turn("user", asked), *_turn("assistant", told)]


def _turn(role: str, text: str) -> Messages:
    """A prompt or a completion may itself be a message, or a list of them."""
    found = []
    with suppress(ValueError, RecursionError):
        found = _listed(json.loads(text)) if text.startswith(('[{"', '{"')) else []
    speakers = {_ROLES.get(each, each) for each in map(_speaker, found)}
    # An answer may well be JSON that tells of roles.
    likely = {role} if not text.startswith("[") else _SPEAKERS if role == "assistant" else speakers
    if all(speakers) and speakers & likely:
        return list(map(_message, found))
    return [{"role": role, "content": text}]


def _speaker(value: Any) -> str:
    """Empty for what is no message."""
    if not isinstance(value, dict) or value.keys().isdisjoint(("content", "value", "tool_calls", "function_call")):
        return ""
    return str(value.get("role") or value.get("from") or "").lower()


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
    if not all(
        isinstance(call, dict) and isinstance(call.get("function") or call, dict)
        for call in extra.get("tool_calls", ())
    ):
        raise TypeError(extra["tool_calls"])
    if not isinstance(content, str) and not (content is None and extra):
        raise TypeError(content)
    if written.get("weight") == 0:
        extra["weight"] = 0
    return {"role": _ROLES.get(role.lower(), role.lower()), "content": content or "", **extra}


def tools_of(row: dict[str, str | None]) -> Messages | None:
    """A column of that name may hold something else than schemas, such as the tools' names."""
    with suppress(ValueError, RecursionError):
        found = _listed(json.loads(row.get("tools") or row.get("functions") or "[]"))
        if found and all(isinstance(tool, dict) for tool in found):
            return found
    return None
