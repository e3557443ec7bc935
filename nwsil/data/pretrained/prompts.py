"""What a run puts around each source. It is always one chat template, which the export keeps."""

import datetime
import reprlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import tokenizers

from nwsil.data.pairs.corpus import Example
from nwsil.data.pretrained import templates
from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.templates import STAND_IN, Messages
from nwsil.data.pretrained.tokenizer import added_text
from nwsil.data.records.chats import Chat, plain_messages
from nwsil.errors import InputError

SOURCE = "{source}"
_LABELLED = "User:\n{source}\n\nAssistant:\n"  # For chats, if the model has no template.
_ASKING = [{"role": "user", "content": "a"}]
_THINK = "<think>"


class Prompt(NamedTuple):
    """A template with the special tokens that it may name, and the token that ends its answers."""

    template: str
    tokens: dict[str, str]
    end: str

    def before(self, messages: Messages) -> str:
        """All that a model reads before it answers."""
        return self._rendered(messages, prompts=True)

    def answer(self, messages: Messages, before: str, text: str) -> str:
        """What the whole exchange has between `before` and the answer's last token."""
        whole = self.exchange(messages, text)
        if whole.startswith(before) and self.end in whole[len(before) :]:
            return whole[len(before) :].partition(self.end)[0]
        # The template knows no assistant, or it drops the thinking that its prompt opens.
        opened = before.rstrip().endswith(_THINK) and text.startswith(_THINK)
        return text.removeprefix(_THINK).lstrip("\n") if opened else text

    def exchange(self, messages: Messages, text: str) -> str:
        return self._rendered([*messages, {"role": "assistant", "content": text}], prompts=False)

    def around(self, text: str) -> tuple[str, str]:
        """What is written before and after an answer such as this, and belongs to its tokens."""
        lead, found, tail = self.answer(_ASKING, self.before(_ASKING), text).partition(text)
        return (lead, tail) if found else ("", "")

    def _rendered(self, messages: Messages, prompts: bool) -> str:
        try:
            return templates.render(self.template, messages, self.tokens, prompts)
        except Exception as error:  # Whatever a stranger's template does wrong.
            roles = ", ".join(message["role"] for message in messages[:8])
            raise InputError(
                f"The model's chat template fails on the chat of {roles} that begins "
                f"{reprlib.repr(messages[0]['content'])} ({error}). Correct that chat, or set "
                f"config.model.prompt to a text with {SOURCE} in it."
            ) from None


def check_template(template: str) -> None:
    if template.lower() not in ("", "chat") and template.count(SOURCE) != 1:
        raise InputError(
            f"{{}}prompt is {template!r}. Write chat, or a text with {SOURCE} in it once."
        )


def own_template(files: ModelFiles) -> str:
    """The model's chat template, or nothing."""
    path = files.path("chat_template.jinja")
    config = files.settings("tokenizer_config.json")
    template = path.read_text("utf-8") if path else config.get("chat_template")
    if isinstance(template, list):
        template = {one["name"]: one["template"] for one in template}.get("default")
    return templates.with_fixed_date(template or "", datetime.date.today())


def make_prompt(
    setting: str,
    own: Prompt,
    ends: Collection[str],
    tokenizer: tokenizers.Tokenizer,
    examples: Sequence[Example],
    has_encoder: bool,
) -> Prompt:
    """From `model.prompt`, the model's `own` template if it has one, and the training examples.

    `ends` are all the model's EOS tokens. A base model may ship a template too, but it has never
    learnt to write that template's end of a turn.
    """
    chats = [one.source for one in examples if isinstance(one.source, Chat)]
    if has_encoder:  # Such a model takes one instruction best as it stands.
        chats = [chat for chat in chats if len(chat.messages) > 1]
    is_chat = setting.lower() == "chat" or (not setting and bool(chats))
    prompt = _with_its_end(own, tokenizer) if own.template and (is_chat or not setting) else None
    if prompt and (is_chat or prompt.end in ends):
        if not any(text.lstrip().startswith(_THINK) for x in examples for text in x.references):
            prompt = _without_thinking(prompt)
        trims = False
    else:
        prompt = _plain(_LABELLED if is_chat else setting, own, tokenizer, has_encoder)
        before = prompt.before(_ASKING)
        trims = before.endswith("\n") and not _begins(f"{before}A", before, tokenizer)
    trims |= bool(examples) and all(_straddles(prompt, tokenizer, x) for x in examples)
    if trims and not has_encoder:
        prompt = prompt._replace(template=templates.trimmed(prompt.template))
    return prompt


def _with_its_end(prompt: Prompt, tokenizer: tokenizers.Tokenizer) -> Prompt:
    """The first special token after an answer ends it."""
    tail = prompt.exchange(_ASKING, STAND_IN).partition(STAND_IN)[2]
    added = tokenizer.get_added_tokens_decoder()
    ids = tokenizer.encode(tail, add_special_tokens=False).ids
    return prompt._replace(end=next((added[x].content for x in ids if x in added), prompt.end))


def _without_thinking(prompt: Prompt) -> Prompt:
    """Qwen3's empty thinking block joins the prompt, and a reasoning model's open one leaves it."""
    asked = prompt.before(_ASKING).rstrip()
    written = prompt.exchange(_ASKING, STAND_IN).partition(STAND_IN)[0].rstrip()
    shorter, longer = sorted((asked, written), key=len)
    if longer.startswith(shorter) and _THINK in longer[len(shorter) :]:
        return prompt._replace(template=templates.up_to_the_answer(prompt.template))
    return prompt


def _plain(text: str, own: Prompt, tokenizer: tokenizers.Tokenizer, has_encoder: bool) -> Prompt:
    system = "System:\n" if text == _LABELLED else ""
    # A decoder could not tell where the source ends without a separator.
    before, after = (text.replace("\\n", "\n") or SOURCE + "\n" * (not has_encoder)).split(SOURCE)
    start, end = added_text(tokenizer), own.end if has_encoder else ""
    if start and before.startswith(start):  # The user typed it.
        before = before.removeprefix(start)
    elif (
        tokenizer.encode(f"{start}a{end}", add_special_tokens=False).ids
        != tokenizer.encode("a").ids
    ):
        start += " " if start else ""  # Some tokenizers put a space before the first word alone.
    turn_end = "\n\n" if has_encoder else f"{own.end}\n"
    parts = {"before": before, "after": after.removesuffix(end), "system": system}
    template = templates.plain_template(start=start, end=end, turn_end=turn_end, **parts)
    return own._replace(template=template)


def _straddles(prompt: Prompt, tokenizer: tokenizers.Tokenizer, example: Example) -> bool:
    """Whether its answers are indented, by a token that begins with the prompt's line break."""
    if not example.references or not all(
        text.startswith((" ", "\t")) for text in example.references
    ):
        return False
    before = prompt.before(messages := plain_messages(example.source))
    joined = "a\n" + prompt.answer(messages, before, example.references[0])
    return before.endswith("\n") and not _begins(joined, "a\n", tokenizer)


def _begins(text: str, start: str, tokenizer: tokenizers.Tokenizer) -> bool:
    """Whether `start` has the same ids alone as in `text`."""
    alone, whole = (tokenizer.encode(x, add_special_tokens=False).ids for x in (start, text))
    return whole[: len(alone)] == alone
