"""Learns the two tokenizers of a corpus, in one pass over it."""

import collections
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nwsil.data.pairs.corpus import Example
from nwsil.data.tokenizers.reversible import (
    SubwordTokenizer,
    Tokenizer,
    WordTokenizer,
    for_subwords,
)
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS, Vocabulary, by_count
from nwsil.data.tokenizers.word_splitting import JOINER, split_words
from nwsil.errors import InputError, logger

SIDES = ("source", "target")
SAMPLE_PAIRS = 500_000
_OFTEN, _MOST_CHOSEN, _BYTES = 20, 16_000, 256
_WORD = re.compile(r"[^\W\d_]+")
# SentencePiece skips sentences of more than 4,192 bytes, and any with its own mark, U+2585.
_PART = re.compile(r".{1,1000}\Z|.{1,1000}(?= )|.{1,1000}", re.DOTALL)
# The trainer deletes text that spells a special token, and would then not know its characters.
_SPECIAL_OPENING = re.compile(f"<(?={'|'.join(word[1:] for word in SPECIAL_WORDS)})")


def train_word_tokenizers(
    examples: Iterable[Example], sizes: Sequence[int], min_count: int, lowercase: bool
) -> list[Tokenizer]:
    counts: list[collections.Counter[str]] = [collections.Counter() for _ in SIDES]
    for source, references in (example for example in examples if example.has_text):
        for counter, texts in zip(counts, ([source], references), strict=True):
            for text in texts:
                counter.update(split_words(text.lower() if lowercase else text))
    for side, counter in zip(SIDES, counts, strict=True):
        if max(counter.values(), default=0) < min_count:
            raise InputError(
                f"No word occurs {min_count} times in the {side} training text. "
                "Lower config.data.min_count."
            )
    ranked = (
        by_count(x, min_count)[: n or _MOST_CHOSEN] for x, n in zip(counts, sizes, strict=True)
    )
    return [WordTokenizer(Vocabulary(SPECIAL_WORDS + words), lowercase) for words in ranked]


def train_subword_tokenizers(
    examples: Iterable[Example], count: int, sizes: Sequence[int], lowercase: bool
) -> list[Tokenizer]:
    """`count` is the number of `examples` that have text on both sides."""
    sides = zip(SIDES, _sample(examples, count, lowercase), sizes, strict=True)
    return [
        SubwordTokenizer(_train_subwords(list(map(for_subwords, sentences)), size, side), lowercase)
        for side, sentences, size in sides
    ]


def train_shared_tokenizers(
    examples: Iterable[Example], count: int, size: int, lowercase: bool
) -> list[Tokenizer]:
    sources, references = _sample(examples, count, lowercase)
    marked = [for_subwords(text, f"{JOINER} ") for text in sources]
    model = _train_subwords([*marked, *map(for_subwords, references)], size, "target", shared=True)
    return [SubwordTokenizer(model, lowercase, side) for side in SIDES]


def train_sentence_tokenizer(
    sentences: Sequence[str], size: int, lowercase: bool, *, with_bytes: bool
) -> Tokenizer:
    """For a task that has one kind of text."""
    examples = (Example(text, (text,)) for text in sentences)
    sample = list(map(for_subwords, _sample(examples, len(sentences), lowercase)[1]))
    model = _train_subwords(sample, size, "target", shared=with_bytes)
    return SubwordTokenizer(model, lowercase, "target" if with_bytes else "")


def _sample(examples: Iterable[Example], count: int, lowercase: bool) -> list[list[str]]:
    """The sources and the references of some inputs."""
    # From the whole corpus: large ones are several corpora, one after the other. The seed is
    # not the run's, so that runs with different seeds share their ids and their cache.
    chosen = np.zeros(count, bool)
    chosen[np.random.default_rng(0).choice(count, min(count, SAMPLE_PAIRS), replace=False)] = True
    texts: list[list[str]] = [[] for _ in SIDES]
    for source, references in itertools.compress((x for x in examples if x.has_text), chosen):
        for sentences, new in zip(texts, ([source], references), strict=True):
            for text in map(str.lower, new) if lowercase else new:
                sentences += _PART.findall(text.replace("\u2585", " "))
    return texts


def _chosen_size(sentences: list[str]) -> int:
    """A subword for each word that is common enough to be learnt, and some to spell the rest."""
    counts = collections.Counter(word for text in sentences for word in _WORD.findall(text))
    return min(sum(count >= _OFTEN for count in counts.values()) + 200, _MOST_CHOSEN)


def _train_subwords(sentences: list[str], size: int, side: str, shared: bool = False) -> bytes:
    """A `size` of 0 is chosen from the text."""
    import sentencepiece

    alphabet = {" "}
    for sentence in sentences:
        alphabet.update(sentence)
    needed, asked = len(alphabet) + len(SPECIAL_WORDS) + _BYTES * shared, size
    size, model = size or needed + _chosen_size(sentences), io.BytesIO()
    # Bytes spell any character, and single digits any number.
    reserved: dict[str, Any] = {"byte_fallback": True, "split_digits": True} if shared else {}
    for token, name in enumerate(("pad", "bos", "eos", "unk")):
        reserved |= {f"{name}_id": token, f"{name}_piece": SPECIAL_WORDS[token]}
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(_SPECIAL_OPENING.sub("< ", text) for text in sentences),
            model_writer=model,
            model_type="bpe",  # counts only, so no rounding can differ between machines
            vocab_size=size,
            hard_vocab_limit=False,  # a small corpus gives as many subwords as it has
            # Every character, unless a web crawl's stray scripts would crowd out the subwords.
            character_coverage=1.0 if len(alphabet) <= max(size // 8, 256) else 0.9995,
            normalization_rule_name="identity",  # output is scored against untouched references
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,  # indents
            user_defined_symbols=sorted(alphabet & {"\n", "\t"}),
            num_threads=1,
            minloglevel=2,
            **reserved,
        )
    except RuntimeError as error:
        if size < needed:
            raise InputError(
                f"config.data.{side}_size is {size}, too few for the characters of the {side} "
                f"text. Raise it to at least {needed}."
            ) from None
        raise InputError(
            f"SentencePiece cannot learn from the {side} text ({error}). "
            "Check the text, or set config.data.units to words."
        ) from None
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).get_piece_size()
    if learnt < asked:
        logger.info("The %s text has only %d subwords of the %d asked for.", side, learnt, size)
    return model.getvalue()
