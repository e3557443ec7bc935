"""A pretrained model's tokenizer, as the two sides of a text-to-text run.

A prompt and its answer have the ids that transformers gives the joined text.
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import tokenizers

from nwsil.data.pairs.corpus import Example
from nwsil.data.pretrained.prompts import Prompt
from nwsil.data.pretrained.specials import GuardedEncoder, any_of, special_spellings
from nwsil.data.pretrained.templates import STAND_IN, Messages
from nwsil.data.records.chats import plain_messages
from nwsil.data.tokenizers.reversible import Encoded, Tokenizer
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError

FORMAT_VERSION = 2  # Of `pretrained.json`.


class Frame(NamedTuple):
    """How a run words its pairs. `controls` are the special tokens that data cannot spell."""

    prompt: Prompt
    controls: Sequence[str]
    has_encoder: bool
    context: int


class AnswerTokenizer(Tokenizer):
    """Of the references and the outputs."""

    def __init__(
        self,
        library: tokenizers.Tokenizer,
        vocabulary: Vocabulary,
        frame: Frame,
        encoder: GuardedEncoder,
    ) -> None:
        super().__init__(vocabulary, lowercase=False)
        self.library, self.frame, self.encoder = library, frame, encoder
        self.context = frame.context
        self.shared_context = 0 if frame.has_encoder else frame.context

    def tokens(self, text: str) -> list[str]:
        found = self._plain([text])[0]
        unknown = self.vocabulary.special.unk
        each = zip(found.ids, found.offsets, strict=True)
        return [text[a:b] if x == unknown else self.vocabulary.words[x] for x, (a, b) in each]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        """Of texts alone, outside any prompt."""
        return [found.ids for found in self._plain(texts)]

    def spelling(self, token: str) -> str:
        return self._join([token]).strip()

    def decode(self, ids: Iterable[int], words: Sequence[str] = ()) -> str:
        """Without what the template writes around an answer, such as the space after a prompt."""
        text = super().decode(ids, words)
        (lead, tail), (indents_lead, _) = self._around
        if set(lead) == {"\n"}:  # The prompt may have ended in several.
            return text.lstrip("\n").removesuffix(tail)
        is_indented = text.removeprefix(lead)[:1].isspace()
        return text.removeprefix(indents_lead if is_indented else lead).removesuffix(tail)

    def as_fed(self, ids: Iterable[int]) -> str:
        return self._join(self.vocabulary.words[token] for token in ids)

    def spells(self, characters: str) -> bool:
        return characters in self.library.decode(self._plain([f"a{characters}a"])[0].ids)

    @cached_property
    def _around(self) -> list[tuple[str, str]]:
        texts = STAND_IN, f"\t{STAND_IN}"
        return [("", "") if self.frame.has_encoder else self.frame.prompt.around(x) for x in texts]

    def _plain(self, texts: Iterable[str]) -> list[tokenizers.Encoding]:
        return self.encoder.encode(map(self.encoder.guarded, texts))

    def _join(self, tokens: Iterable[str]) -> str:
        # An answer follows its prompt, and a decoder may drop a space that begins a text.
        first = [] if self.frame.has_encoder else ["a"]
        decoder, subwords = self.library.decoder, [*first, *tokens]
        return (decoder.decode(subwords) if decoder and subwords else " ".join(subwords))[
            len(first) :
        ]

    def _description(self) -> dict[str, Any]:
        checksum = hashlib.sha256(self.library.to_str().encode()).hexdigest()
        return {"tokenizer": checksum, "special": self.vocabulary.special.eos, "frame": self.frame}


class PromptTokenizer(AnswerTokenizer):
    """Of the sources. Each is tokenised inside its prompt."""

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return self._prompts(list(map(self._messages, texts)))

    def sources(self, texts: Sequence[str], limit: int) -> tuple[list[list[int]], list[bool]]:
        chats = list(map(self._messages, texts))
        rows = self._prompts(chats)
        cut = [len(ids) > limit for ids in rows]
        for row in (row for row, is_cut in enumerate(cut) if is_cut):
            rows[row] = self._prompts([self._shortened(chats[row], limit)])[0]
        return rows, cut

    def pairs(self, examples: Sequence[Example], target: Tokenizer, limit: int) -> list[Encoded]:
        if self.frame.has_encoder:
            return super().pairs(examples, target, limit)
        chats = [self._messages(one.source) for one in examples]
        answers = [list(map(self.encoder.guarded, one.references)) for one in examples]
        found, context = self._joined(chats, answers), self.frame.context
        for row, (ids, _, references) in enumerate(found):
            # If the two overflow the context together, each may keep half of it.
            most = min(limit, max(context - max(map(len, references), default=0), context // 2))
            if len(ids) > most:
                shorter = self._shortened(chats[row], most)
                found[row] = self._joined([shorter], [answers[row]])[0]._replace(is_cut=True)
        return found

    def decode(self, ids: Iterable[int], words: Sequence[str] = ()) -> str:
        """The source alone, or what a chat has between its first words and its last."""
        text = self.as_fed(ids)
        for affix, remove in zip(self._affixes, (str.removeprefix, str.removesuffix), strict=True):
            text = remove(text.strip(), affix)
        return self._controls.sub(" ", text).strip()

    def stored(self) -> dict[str, Any]:
        """The fields of `pretrained.json` that restore this tokenizer's prompt."""
        frame = self.frame._asdict() | {"prompt": self.frame.prompt._asdict()}
        return {"format_version": FORMAT_VERSION, "frame": frame}

    @cached_property
    def _affixes(self) -> list[str]:
        halves = self.frame.prompt.before(plain_messages(STAND_IN)).partition(STAND_IN)[::2]
        return [self.as_fed(found.ids).strip() for found in self.encoder.encode(halves)]

    @cached_property
    def _controls(self) -> Any:
        return any_of(self.frame.controls)

    def _messages(self, source: str) -> Messages:
        return [x | {"content": self.encoder.guarded(x["content"])} for x in plain_messages(source)]

    def _prompts(self, chats: Sequence[Messages]) -> list[list[int]]:
        """Trailing white space may have other tokens when a word follows, as it will."""
        texts = list(map(self.frame.prompt.before, chats))
        rows = [found.ids for found in self.encoder.encode(texts)]
        spaced = [row for row, text in enumerate(texts) if text[-2:].isspace()]
        for row, found in zip(
            spaced, self.encoder.encode(f"{texts[x]}A" for x in spaced), strict=True
        ):
            if found.offsets[-1][0] == len(texts[row]):
                rows[row] = found.ids[:-1]
        return rows

    def _joined(self, chats: Sequence[Messages], answers: Sequence[Sequence[str]]) -> list[Encoded]:
        """A token that straddles a prompt and its answer belongs to the answer."""
        prompt, found = self.frame.prompt, []
        befores = list(map(prompt.before, chats))
        each = zip(chats, befores, answers, strict=True)
        joined = (x + prompt.answer(chat, x, text) for chat, x, texts in each for text in texts)
        encodings = iter(self.encoder.encode(joined))
        for before, texts in zip(befores, answers, strict=True):
            own = [next(encodings) for _ in texts]
            inside = [x.ids[: sum(end <= len(before) for _, end in x.offsets) or 1] for x in own]
            shared = itertools.takewhile(lambda ids: len(set(ids)) == 1, zip(*inside, strict=False))
            source = [ids[0] for ids in shared]
            source = source if texts else self.encoder.encode([before])[0].ids
            references = [self.vocabulary.ended(x.ids[len(source) :]) for x in own]
            found.append(Encoded(source, False, references))
        return found

    def _shortened(self, chat: Messages, limit: int) -> Messages:
        """A chat loses its oldest turns, and then the end of its longest message."""
        messages = list(chat)
        while (surplus := len(self._prompts([messages])[0]) - limit) > 0:
            roles = [message["role"] for message in messages]
            if "assistant" in roles[:-1]:
                del messages[roles[0] == "system" : roles.index("assistant") + 1]
                continue
            place = max(range(len(messages)), key=lambda row: len(messages[row]["content"]))
            content = messages[place]["content"]
            offsets = self.encoder.encode([content])[0].offsets
            if len(offsets) < 2:
                raise InputError(
                    f"The prompt alone fills the {limit} tokens that a source may have. "
                    "Raise config.data.max_source_length, or shorten config.model.prompt."
                )
            end = min(offsets[max(len(offsets) - surplus, 1)][0], len(content) - 1)
            messages[place] = {**messages[place], "content": content[:end]}
        return messages


def two_sides(
    library: tokenizers.Tokenizer, vocabulary: Vocabulary, frame: Frame
) -> tuple[PromptTokenizer, AnswerTokenizer]:
    arguments = library, vocabulary, frame, GuardedEncoder(library, frame.controls)
    return PromptTokenizer(*arguments), AnswerTokenizer(*arguments)


def writing(
    vocabulary: Vocabulary, library: tokenizers.Tokenizer, frame: Frame, examples: Iterable[Example]
) -> Vocabulary:
    """With the frame's end as its first EOS, and free to write the markers of the references."""
    markers = any_of(set(special_spellings(library).values()) - set(frame.controls))
    used = {found for one in examples for text in one.references for found in markers.findall(text)}
    special, free = vocabulary.special, set(map(library.token_to_id, used))
    special = dataclasses.replace(
        special,
        eos=tuple(dict.fromkeys([vocabulary.words.index(frame.prompt.end), *special.eos])),
        reserved=tuple(token for token in special.reserved if token not in free),
    )
    return Vocabulary(vocabulary.words, special)
