"""What a run puts around each source."""

import json
from typing import Any, NamedTuple

from nwsil.data.pretrained.files import ModelFiles
from nwsil.errors import InputError

SOURCE = "{source}"
_STAND_IN = "\ue000source\ue000"  # No template has these private characters.


class Prompt(NamedTuple):
    """The text before and after a source, special tokens included; and a template that adds it."""

    before: str
    after: str
    chat_template: str

    @classmethod
    def around(cls, before: str, after: str) -> "Prompt":
        """
        >>> print(Prompt.around("Say: ", "\\n").chat_template)
        {{ "Say: " + messages[-1]["content"] + "\\n" }}
        """
        first, last = (json.dumps(text, ensure_ascii=False) for text in (before, after))
        return cls(before, after, "{{ " + first + ' + messages[-1]["content"] + ' + last + " }}")


def check_template(template: str) -> None:
    if template.lower() not in ("", "chat") and template.count(SOURCE) != 1:
        raise InputError(
            f"{{}}prompt is {template!r}. Write chat, or a text with {SOURCE} in it once."
        )


def make_prompt(template: str, files: ModelFiles, start: str, end: str) -> Prompt:
    """`start` is any BOS of the tokenizer. `end` is an encoder's EOS, and empty for a decoder."""
    if template.lower() == "chat":
        return _chat_prompt(files)
    # A decoder could not tell where the source ends without a separator.
    template = template.replace("\\n", "\n") or SOURCE + "\n" * (not end)
    before, after = template.split(SOURCE)
    return Prompt.around(start + before, after + end)


def _chat_prompt(files: ModelFiles) -> Prompt:
    """The template is rendered once, in Jinja's sandbox, where it can reach no Python object."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    config, path = files.settings("tokenizer_config.json"), files.path("chat_template.jinja")
    template = path.read_text("utf-8") if path else config.get("chat_template")
    if isinstance(template, list):
        template = {one["name"]: one["template"] for one in template}.get("default")
    if not template:
        raise InputError(
            f"{files.name} has no chat template. Choose its instruction-tuned version, or set "
            f"config.model.prompt to a text with {SOURCE} in it."
        )
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    names = {name: token_text(config.get(name)) for name in ("bos_token", "eos_token")}
    try:
        before, after = (
            environment.from_string(template)
            .render(
                messages=[{"role": "user", "content": _STAND_IN}],
                add_generation_prompt=True,
                **names,
            )
            .split(_STAND_IN)
        )
    except Exception as error:  # Whatever a stranger's template does wrong.
        raise InputError(
            f"The chat template of {files.name} does not give one prompt for one message ({error})."
            f" Set config.model.prompt to a text with {SOURCE} in it."
        ) from None
    # In transformers such a template would write today's date, which training never saw.
    dated = "strftime_now" in template
    return Prompt.around(before, after) if dated else Prompt(before, after, template)


def token_text(token: Any) -> str:
    """Of a special token in `tokenizer_config.json`, which may be an object."""
    return (token.get("content") if isinstance(token, dict) else token) or ""
