"""The calls of runtime/data/jinja_template.cc."""

import contextlib
import datetime
import functools
from collections.abc import Iterator
from typing import Any

import jinja2

from lockstep_worker import sandbox
from lockstep_worker.messages import remarks_on, with_reasoning, with_usual_calls
from lockstep_worker.replies import Conversation, Markers, Message, learned_spans
from lockstep_worker.serving import Refusal

SECONDS_FOR_A_ROW = 2
SECONDS_FOR_A_MESSAGE = 0.02


@contextlib.contextmanager
def guarded(seconds: float, subject: str, fix: str) -> Iterator[None]:
    try:
        with sandbox.time_limit(seconds):
            yield
    except (Exception, sandbox.LimitError) as error:
        cause = str(error) or type(error).__name__
        if isinstance(error, MemoryError):
            cause = f"it needs over {sandbox.MOST_MEMORY_BYTES >> 30} GiB of memory"
        if isinstance(error, jinja2.TemplateSyntaxError):
            cause = f"on its line {error.lineno}, {cause}"
        shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in cause[:500])
        raise Refusal(f"{subject}: {shown.rstrip('.')}.\n  {fix}") from None


def cut_at(text: str, spans: list[sandbox.Span]) -> list[str]:
    """Stretches that are in turn not learned and learned."""
    stretches = []
    done = 0
    for start, end in spans:
        if end > max(start, done):
            stretches += [text[done:start], text[max(start, done) : end]]
            done = end
    return [*stretches, text[done:]]


def run(
    template: sandbox.Template, variables: dict[str, Any], messages: list[Message], prompts: bool
) -> tuple[str, list[sandbox.Span]]:
    given = {**variables, "messages": messages, "add_generation_prompt": prompts}
    try:
        return template.render(given)
    except (jinja2.TemplateError, TypeError):
        given["messages"] = [*map(with_usual_calls, messages)]
        if given["messages"] == messages:
            raise
    return template.render(given)


class Renderer:
    def __init__(
        self,
        name: str,
        sources: dict[str, str],
        variables: dict[str, Any],
        markers: list[str],
        date: str,
    ) -> None:
        self.name = name
        self.variables = variables
        self.markers = Markers(markers)
        day = datetime.datetime.fromisoformat(date)
        fix = "Correct it, or set chat_template to another."
        with guarded(SECONDS_FOR_A_ROW, f"{name}: this chat template cannot be read", fix):
            self.templates = {use: sandbox.Template(text, day) for use, text in sources.items()}

    def render_row(self, row: dict[str, Any]) -> dict[str, list[str]]:
        tools = row.get("tools")
        use = "tool_use" if tools is not None and "tool_use" in self.templates else "default"
        variables = {"documents": None, **self.variables, **row.get("variables", {})}
        variables["tools"] = variables.get("tools") if tools is None else tools
        render_marked = functools.partial(run, self.templates[use], variables)

        def render(messages: list[Message], prompts: bool) -> str:
            return render_marked(messages, prompts)[0]

        messages = [*map(with_reasoning, row["messages"])]
        remarks: set[str] = set()
        texts = [render(messages, True)] if "replies" in row else []
        for reply in row.get("replies", [[]]):
            whole = [*messages, *map(with_reasoning, reply)]
            text, marks = render_marked(whole, False)
            conversation = Conversation(whole, text, render, self.markers)
            remarks |= remarks_on(conversation)
            if "learned" in row:
                texts = cut_at(text, learned_spans(conversation, row["learned"], marks))
            else:
                texts += [text] if "replies" in row else ["", text]
        "".join(texts).encode()  # A template can write half of a surrogate pair.
        return {"texts": texts, "remarks": sorted(remarks)}


renderer: Renderer


def load(**settings: Any) -> None:
    global renderer
    sandbox.limit_memory()
    renderer = Renderer(**settings)


def render(rows: list[dict[str, Any]]) -> list[dict[str, list[str]]]:
    """A row with replies gives its prompt and each whole. An example gives those of cut_at()."""
    results = []
    for row in rows:
        with guarded(
            SECONDS_FOR_A_ROW + SECONDS_FOR_A_MESSAGE * len(row["messages"]),
            f"{row['place']}: the chat template in {renderer.name} fails on this row",
            "Correct the row or the template, or set chat_template to another.",
        ):
            results.append(renderer.render_row(row))
    return results
