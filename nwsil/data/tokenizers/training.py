"""Learns the two tokenizers of a corpus, in one pass over it."""

import collections
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nwsil.data.tokenizers.reversible import SubwordTokenizer, Tokenizer, WordTokenizer, normalize
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS, Vocabulary, by_count
from nwsil.data.tokenizers.word_splitting import split_words
from nwsil.data.translation.parallel_text import Pair
from nwsil.errors import InputError, logger

SIDES = ("source", "target")
SAMPLE_PAIRS = 500_000
_SAMPLE_CHARACTERS = 1000  # SentencePiece skips sentences of more than 4,192 bytes
# The trainer deletes text that spells a special token, and would then not know its characters.
_SPECIAL_OPENING = re.compile(f"<(?={'|'.join(word[1:] for word in SPECIAL_WORDS)})")


def has_text(pair: Pair) -> bool:
    return bool(pair[0].strip() and pair[1].strip())


def train_word_tokenizers(
    pairs: Iterable[Pair], sizes: Sequence[int], min_count: int, lowercase: bool
) -> list[Tokenizer]:
    counts: list[collections.Counter[str]] = [collections.Counter() for _ in SIDES]
    for pair in filter(has_text, pairs):
        for counter, text in zip(counts, pair, strict=True):
            counter.update(split_words(normalize(text, lowercase)))
    for side, counter in zip(SIDES, counts, strict=True):
        if max(counter.values(), default=0) < min_count:
            raise InputError(
                f"No word occurs {min_count} times in the {side} training text. "
                "Lower config.data.min_count."
            )
    return [
        WordTokenizer(Vocabulary(SPECIAL_WORDS + by_count(counter, min_count)[:size]), lowercase)
        for counter, size in zip(counts, sizes, strict=True)
    ]


def train_subword_tokenizers(
    pairs: Iterable[Pair], count: int, sizes: Sequence[int], lowercase: bool
) -> list[Tokenizer]:
    """`count` is the number of `pairs` that have text on both sides."""
    texts: list[list[str]] = [[] for _ in SIDES]
    for pair in _sample(filter(has_text, pairs), count):
        for sentences, text in zip(texts, pair, strict=True):
            sentences.append(normalize(text, lowercase)[:_SAMPLE_CHARACTERS])
    return [
        SubwordTokenizer(_train_subwords(sentences, size, side), lowercase)
        for side, sentences, size in zip(SIDES, texts, sizes, strict=True)
    ]


def _sample(pairs: Iterable[Pair], count: int) -> Iterator[Pair]:
    # From the whole corpus: large ones are several corpora, one after the other. The seed is
    # not the run's, so that runs with different seeds share their ids and their cache.
    chosen = np.zeros(count, bool)
    chosen[np.random.default_rng(0).choice(count, min(count, SAMPLE_PAIRS), replace=False)] = True
    return (pair for pair, keep in zip(pairs, chosen, strict=False) if keep)


def _train_subwords(sentences: list[str], size: int, side: str) -> bytes:
    import sentencepiece

    alphabet = {" "}
    for sentence in sentences:
        alphabet.update(sentence)
    model = io.BytesIO()
    reserved: dict[str, Any] = {}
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
            num_threads=1,
            minloglevel=2,
            **reserved,
        )
    except RuntimeError as error:
        if size < (needed := len(alphabet) + len(SPECIAL_WORDS)):
            raise InputError(
                f"config.data.{side}_size is {size}, too few for the characters of the {side} "
                f"text. Raise it to at least {needed}."
            ) from None
        raise InputError(
            f"SentencePiece cannot learn from the {side} text ({error}). "
            "Check the text, or set config.data.units to words."
        ) from None
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).get_piece_size()
    if learnt < size:
        logger.info("The %s text has only %d subwords of the %d asked for.", side, learnt, size)
    return model.getvalue()
