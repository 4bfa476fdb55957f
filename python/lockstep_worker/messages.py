"""What data sets and chat templates do not agree on, and what a template loses of a message."""

import contextlib
import json
from typing import Any

from lockstep_worker.replies import Conversation, Message, with_probe

LEFT_OUT = "with a message or tool call that the chat template leaves out"
QUOTED = "whose tool call has its arguments in a string, which the chat template quotes"


def with_reasoning(message: Message) -> Message:
    """Data sets and templates have three names for it, which transformers makes one."""
    for name in ("reasoning_content", "thinking", "reasoning"):
        if name in message:
            return {"thinking": message[name]} | message | {"reasoning_content": message[name]}
    return message


def function_of(call: dict[str, Any]) -> Any:
    return call.get("function", call)


def with_parsed_arguments(call: dict[str, Any]) -> dict[str, Any]:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        function = function_of(call) | {"arguments": json.loads(function_of(call)["arguments"])}
        return call | {"function": function} if "function" in call else dict(function)
    return call


def with_usual_calls(message: Message) -> Message:
    """OpenAI's calls have no content, and arguments in a string. Some templates fail on that."""
    if "tool_calls" not in message:
        return message
    calls = [*map(with_parsed_arguments, message["tool_calls"])]
    return {"content": ""} | message | {"tool_calls": calls}


def is_left_out(conversation: Conversation, index: int) -> bool:
    message = conversation.messages[index]
    content = message.get("content", "")
    if "tool_calls" not in message and (
        not isinstance(content, str) or content.strip() in conversation.text
    ):
        return False
    # It may be there in another spelling, and then a change to it changes the text.
    return conversation.render(with_probe(conversation.messages, index), False) == conversation.text


def remarks_on(conversation: Conversation) -> set[str]:
    remarks = set()
    for index, message in enumerate(conversation.messages):
        if is_left_out(conversation, index):
            remarks.add(LEFT_OUT)
        for function in map(function_of, message.get("tool_calls", [])):
            arguments = function.get("arguments") if isinstance(function, dict) else None
            is_text = isinstance(arguments, str) and arguments.startswith("{")
            if is_text and json.dumps(arguments, ensure_ascii=False) in conversation.text:
                remarks.add(QUOTED)
    return remarks
