"""Runs a chat template as transformers does, within limits of time and memory."""

import contextlib
import datetime
import json
import resource
import signal
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

MOST_MEMORY_BYTES = 2 << 30
MOST_CHARACTERS = 256 << 20

Span = tuple[int, int]


class LimitError(BaseException):
    """Not an Exception, so that no handler inside jinja2 takes it for a missing value."""


def limit_memory() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY or soft > MOST_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY_BYTES, hard))


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Counts processor time, so that a busy machine refuses nothing that an idle one takes."""

    def expire(*_: object) -> NoReturn:
        raise LimitError(f"it ran for over {seconds:.0f} s, so it may loop without end")

    signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    # No handler runs during one long operation, such as a huge power. SIGPROF ends the process.
    signal.setitimer(signal.ITIMER_PROF, seconds + 2)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)


class GenerationTag(jinja2.ext.Extension):
    """{% generation %}...{% endgeneration %} marks what the assistant writes."""

    tags = {"generation"}  # noqa: RUF012
    on_mark: Callable[[str], None]

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("mark"), [], [], body, lineno=line)

    def mark(self, caller: Callable[[], str]) -> str:
        text = caller()
        self.on_mark(text)
        return text


class Environment(jinja2.sandbox.ImmutableSandboxedEnvironment):
    def unsafe_undefined(self, obj: object, attribute: str) -> jinja2.Undefined:
        # The sandbox alone would print nothing in its place, and the text would be another.
        if attribute.startswith("_"):
            raise jinja2.exceptions.SecurityError(f"it reaches for Python's {attribute}")
        return super().unsafe_undefined(obj, attribute)


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(value: object, ensure_ascii: bool = False, *more: Any, **options: Any) -> str:
    """Jinja's own filter escapes for HTML and sorts keys, which no model has seen."""
    options |= dict(zip(("indent", "separators", "sort_keys"), more, strict=False))
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class Template:
    def __init__(self, source: str, date: datetime.datetime) -> None:
        environment = Environment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[GenerationTag, jinja2.ext.loopcontrols],
        )
        environment.filters["tojson"] = to_json
        environment.globals["raise_exception"] = raise_exception
        environment.globals["strftime_now"] = lambda format: date.strftime(format)
        (self.tag,) = (e for e in environment.iter_extensions() if isinstance(e, GenerationTag))
        self.compiled = environment.from_string(source)

    def render(self, variables: dict[str, Any]) -> tuple[str, list[Span]]:
        """The text, and the places in it that the template marks."""
        parts: list[str] = []
        marks: list[tuple[int, str]] = []
        length = 0
        self.tag.on_mark = lambda text: marks.append((length, text))
        for part in self.compiled.generate(variables):
            parts.append(part)
            length += len(part)
            if length > MOST_CHARACTERS:
                raise LimitError(f"it writes over {MOST_CHARACTERS:,} characters")
        text = "".join(parts)
        return text, locate(marks, text)


def locate(marks: list[tuple[int, str]], text: str) -> list[Span]:
    """A mark inside a macro is made before the macro's text is written, so it lies further on."""
    spans = []
    end = 0
    for earliest, marked in marks:
        start = text.find(marked, max(earliest, end))
        if marked and start >= 0:
            end = start + len(marked)
            spans.append((start, end))
    return spans
