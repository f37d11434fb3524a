"""A conversation as a chat template writes it, and where its answers lie in that text. Few templates mark them."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache, partial
from itertools import count
from typing import Any

from pipeline.recipes.protocol import Failed
from pipeline.recipes.text.conversations import Messages, is_learned
from pipeline.recipes.text.tokenizers import HuggingFace

NO_TOOLS = "tool calls: the tokenizer has no chat template that writes them"


def written(
    messages: Messages, tokenizer: HuggingFace, tools: Messages | None, today: date
) -> tuple[str, list[tuple[int, int]]]:
    """The text, and the start and end of each answer that is learned."""
    try:  # Most templates write a call's arguments as JSON, and would quote those that are JSON already.
        return _Written(_with_arguments(messages, str, json.loads), tokenizer, tools, today).result()
    except Failed:
        if any("tool_calls" in each for each in messages):
            with suppress(Failed):  # Others take only text.
                as_text = _with_arguments(messages, dict, partial(json.dumps, ensure_ascii=False))
                return _Written(as_text, tokenizer, tools, today).result()
        raise


def _with_arguments(messages: Messages, kind: type, convert: Callable[[Any], Any]) -> Messages:
    def converted(call: dict[str, Any]) -> dict[str, Any]:
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            if isinstance(arguments := call["function"]["arguments"], kind):
                return call | {"function": call["function"] | {"arguments": convert(arguments)}}
        return call

    return [m | {"tool_calls": list(map(converted, m["tool_calls"]))} if "tool_calls" in m else m for m in messages]


class _Written:
    def __init__(self, messages: Messages, tokenizer: HuggingFace, tools: Messages | None, today: date) -> None:
        self._messages, self._tokenizer, self._tools, self._today = messages, tokenizer, tools, today
        self._whole, self._places = self._render(messages), dict[int, tuple[int, int] | None]()
        self._mark = next(each for each in map(chr, count(0xE000)) if each not in self._whole)  # Of private use.

    def result(self) -> tuple[str, list[tuple[int, int]]]:
        last = {each["role"]: at for at, each in enumerate(self._messages) if each["content"].strip()}
        for role in sorted(last.keys() - {"assistant"}):
            if (role == "user" and self._messages[last[role]]["content"] in self._whole) or self._place(last[role]):
                continue
            if role == "system" and (folded := self._folded(last[role], last.get("user", 0))):
                return _Written(folded, self._tokenizer, self._tools, self._today).result()
            raise Failed(f"refused by the chat template: it leaves out the role {role!r}")
        return self._whole, list(self._answers())

    def _folded(self, system: int, question: int) -> Messages | None:
        """With the first message as part of a later one of the system's, or else of the question."""
        messages, at = self._messages, system or question
        folded = self._changed(at, content=f"{messages[0]['content']}\n\n{messages[at]['content']}")[1:]
        if system:
            return folded if all(each["role"] == "system" for each in messages[:system]) else None
        is_as_in_a_prompt = question and self._render(folded[:at], True) == self._render(messages[: at + 1], True)
        return folded if is_as_in_a_prompt else None

    def _render(self, messages: Messages, prompting: bool = False) -> str:
        own = self._tokenizer.own
        try:
            template = _dated(own.get_chat_template(tools=self._tools), self._today)
            settings = {"add_generation_prompt": prompting, "chat_template": template}
            return str(own.apply_chat_template(messages, self._tools, tokenize=False, **settings))
        except Exception as error:
            raise Failed(f"refused by the chat template: {error}") from error

    def _answers(self) -> Iterator[tuple[int, int]]:
        end = 0
        for at, message in enumerate(self._messages):
            if at and is_learned(message):
                start = max(self._start(at), end)
                end = self._end(at)
                if any(_name(call) not in self._whole[start:end] for call in message.get("tool_calls", ())):
                    raise Failed(NO_TOOLS)
                yield start, end
                if "tool_calls" in message and message["content"] and (own := self._place(at)):
                    yield own  # It may follow the calls' results.

    def _changed(self, at: int, **changes: Any) -> Messages:
        return [*self._messages[:at], self._messages[at] | changes, *self._messages[at + 1 :]]

    def _place(self, at: int) -> tuple[int, int] | None:
        """Of a message's content, however the template trims or quotes it. None where it is left out."""
        if at not in self._places:
            self._places[at] = None
            with suppress(Failed):  # A template may refuse content beside a call.
                if len(parts := self._render(self._changed(at, content=self._mark)).split(self._mark)) > 1:
                    after = _agreeing(parts[-1][::-1], self._whole[::-1])
                    self._places[at] = _agreeing(parts[0], self._whole), len(self._whole) - after
        return self._places[at]

    def _start(self, at: int) -> int:
        """An answer is what follows its prompt."""
        if self._whole.startswith(asked := self._render(self._messages[:at], True)):
            return len(asked)
        # The template writes a last prompt differently: it moves the tools there, or keeps the thoughts before it.
        start = _agreeing(asked, self._whole)
        if before := self._place(at - 1):
            closing = self._render(self._changed(at - 1, content=self._mark)[:at], True).rpartition(self._mark)[2]
            start = before[1] + _agreeing(closing, self._whole[before[1] :])
        return min(start, own[0]) if (own := self._place(at)) else start

    def _end(self, at: int) -> int:
        if at + 1 == len(self._messages):
            return len(self._whole)
        if self._whole.startswith(so_far := self._render(self._messages[: at + 1])):
            return len(so_far)
        # It writes a last answer differently: with another ending, or with thoughts before it.
        if calls := self._messages[at].get("tool_calls"):
            marked = self._changed(at, tool_calls=[*calls[:-1], _renamed(calls[-1], self._mark)])
            end = _agreeing(self._render(marked).partition(self._mark)[0], self._whole) + len(_name(calls[-1]))
            return end + _agreeing(self._render(marked[: at + 1]).partition(self._mark)[2], self._whole[end:])
        if not (own := self._place(at)):
            raise Failed("refused by the chat template: it leaves out an earlier answer")
        closing = self._render(self._changed(at, content=self._mark)[: at + 1]).rpartition(self._mark)[2]
        return own[1] + (len(closing) if closing and self._whole.startswith(closing, own[1]) else 1)  # Or one token.


def _name(call: dict[str, Any]) -> str:
    return str((call.get("function") or call).get("name", ""))


def _renamed(call: dict[str, Any], name: str) -> dict[str, Any]:
    return call | ({"function": call["function"] | {"name": name}} if call.get("function") else {"name": name})


@lru_cache
def _dated(template: str, today: date) -> str:
    """transformers gives templates the clock, and takes no function in its place."""
    call = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(call, lambda found: json.dumps(today.strftime(found[2])), template)


def _agreeing(start: str, whole: str) -> int:
    """For how many characters `whole` begins as `start` does."""
    return bisect_left(range(len(start)), True, key=lambda at: not whole.startswith(start[: at + 1]))
