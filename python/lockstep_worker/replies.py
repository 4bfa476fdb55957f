"""Finds the assistant's replies in the text of a conversation.

A reply is what the template adds after its generation prompt. Most templates only append, so the
conversation up to a reply is a start of the whole text, and its length is the reply's end. Others
rewrite: Qwen3 drops the reasoning of earlier turns, and Mistral moves the system message to the
last one. There, a message is found by changing its last character and seeing where the text
changes. The markup that follows that place in both texts still belongs to the shorter one.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from lockstep_worker.sandbox import Span

Message = dict[str, Any]
# Takes messages, and whether to add the generation prompt.
Render = Callable[[list[Message], bool], str]

# From Unicode's private use area, so that no markup goes on with it.
PROBE = "\ue000"


def common_length(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))


def with_probe(messages: list[Message], index: int) -> list[Message]:
    message = dict(messages[index])
    if message.get("tool_calls"):
        # Some templates leave out the content of a message that calls a tool.
        *earlier, call = message["tool_calls"]
        function = call.get("function", call)
        function = {**function, "name": f"{function.get('name', '')}{PROBE}"}
        call = {**call, "function": function} if "function" in call else function
        message["tool_calls"] = [*earlier, call]
    else:
        message["content"] = f"{message.get('content') or ''}{PROBE}"
    return [*messages[:index], message, *messages[index + 1 :]]


class Markers:
    """A tokenizer's added tokens, such as <|im_end|>. No boundary lies inside one."""

    def __init__(self, spellings: list[str]) -> None:
        self.spellings = {spelling for spelling in spellings if spelling.strip()}
        longest_first = sorted(self.spellings, key=len, reverse=True)
        self.atom = re.compile("|".join([*map(re.escape, longest_first), "."]), re.DOTALL)

    def shared_markup(self, whole: str, start: int, markup: str, ends_turn: bool) -> int:
        """How far `whole` goes on from `start` as `markup` does."""
        has_marker = False
        for expected in self.atom.findall(markup):
            found = self.atom.match(whole, start)
            if found is None:
                break
            if found[0] != expected:
                # A last turn may end in another marker than the same turn does earlier on.
                is_swapped = ends_turn and not has_marker and {found[0], expected} <= self.spellings
                return found.end() if is_swapped else start
            has_marker = expected in self.spellings or (has_marker and expected.isspace())
            start = found.end()
        return start


class Conversation:
    def __init__(self, messages: list[Message], text: str, render: Render, markers: Markers):
        self.messages = messages
        self.text = text
        self.render = render
        self.markers = markers

    def reply(self, index: int) -> Span:
        is_last = index + 1 == len(self.messages)
        start = self.end_of(index, is_prompt=True) if index > 0 else self.start_of_greeting()
        return start, len(self.text) if is_last else self.end_of(index + 1, is_prompt=False)

    def end_of(self, count: int, is_prompt: bool) -> int:
        """Where the first `count` messages end in the whole text."""
        messages = self.messages[:count]
        short = self.render(messages, is_prompt)
        if self.text.startswith(short):
            return len(short)
        probed = self.render(with_probe(self.messages, count - 1), False)
        if probed == self.text:  # The message leaves no trace.
            return self.markers.shared_markup(self.text, 0, short, not is_prompt)
        in_short = common_length(short, self.render(with_probe(messages, count - 1), is_prompt))
        in_whole = common_length(self.text, probed)
        return self.markers.shared_markup(self.text, in_whole, short[in_short:], not is_prompt)

    def start_of_greeting(self) -> int:
        """No prompt precedes it, but it opens as the next reply would."""
        alone, prompted = (self.render(self.messages[:1], flag) for flag in (False, True))
        opening = prompted[common_length(alone, prompted) :]
        return alone.rfind(opening) + len(opening) if opening and opening in alone else 0


def learned_spans(conversation: Conversation, learned: list[int], marks: list[Span]) -> list[Span]:
    """The replies at the indices `learned`, or what the template marks in them if it marks any."""
    replies = sum(message["role"] == "assistant" for message in conversation.messages)
    if marks and len(learned) == replies:
        return marks
    spans = [conversation.reply(index) for index in learned]
    if not marks:
        return spans
    return [mark for mark in marks if any(start < mark[1] <= end for start, end in spans)]
