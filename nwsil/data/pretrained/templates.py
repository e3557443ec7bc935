"""Chat templates: rendering one as transformers does, and writing the plain ones."""

import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

Messages = Sequence[Mapping[str, str]]
STAND_IN = "\ue000"  # For a message's content. No template has this private character.

_PLAIN = """\
{%%- set chat = namespace(text=%(start)s) %%}
{%%- for message in messages %%}
    {%%- set content = message["content"] %%}
    {%%- if message["role"] == "system" %%}
        {%%- set chat.text = chat.text + %(system)s + content + "\\n\\n" %%}
    {%%- elif message["role"] == "assistant" %%}
        {%%- set space = " " if chat.text[-1:].strip() and content[:1].strip() else "" %%}
        {%%- set chat.text = chat.text + space + content + %(turn_end)s %%}
    {%%- else %%}
        {%%- set chat.text = chat.text + %(before)s + content + %(after)s %%}
    {%%- endif %%}
{%%- endfor %%}
{{- (chat.text.removesuffix(" ") if add_generation_prompt else chat.text) + %(end)s }}"""

_UP_TO_THE_ANSWER = """\
{#- The prompt is all that the template below writes before an answer. #}
{%%- if add_generation_prompt %%}
    {%%- set messages = messages + [{"role": "assistant", "content": "\\ue000"}] %%}
    {%%- set ends_early = true %%}
    {%%- set add_generation_prompt = false %%}
{%%- endif %%}
{%%- set whole_chat %%}
%s{%% endset %%}
{{- whole_chat.rpartition("\\ue000")[0] if ends_early else whole_chat }}"""

_TRIMMED = """\
{#- The tokens of the prompt's last line breaks depend on the answer, so the answer writes them. #}
{%%- set trims = add_generation_prompt %%}
{%%- set untrimmed %%}
%s{%% endset %%}
{{- untrimmed.rstrip("\\n") if trims else untrimmed }}"""


def plain_template(**parts: str) -> str:
    """Puts `before` and `after` around a user's message, and `start` and `end` around them all."""
    return _PLAIN % {name: json.dumps(text, ensure_ascii=False) for name, text in parts.items()}


def up_to_the_answer(template: str) -> str:
    return _UP_TO_THE_ANSWER % template.removesuffix("\n")


def trimmed(template: str) -> str:
    return _TRIMMED % template.removesuffix("\n")


def with_fixed_date(template: str, day: datetime.date) -> str:
    """A template that writes today's date would give the trained model other prompts tomorrow."""
    call = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(call, lambda match: json.dumps(day.strftime(match[2])), template)


def render(template: str, messages: Messages, tokens: Mapping[str, str], prompts: bool) -> str:
    """In Jinja's sandbox, where a template can reach no Python object."""
    return _compiled(template).render(
        messages=messages, add_generation_prompt=prompts, tools=None, documents=None, **tokens
    )


class _GenerationTag(Extension):
    """The tag `{% generation %}`, which marks answers for transformers and writes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


@functools.lru_cache(maxsize=8)
def _compiled(template: str) -> jinja2.Template:
    def raise_exception(message: str) -> None:
        raise jinja2.TemplateError(message)

    def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own escapes HTML.

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = datetime.date.today().strftime
    return environment.from_string(template)
