"""Scores and rewards of text, which need no JAX."""

import functools
import itertools
from functools import partial
from pathlib import Path

import numpy as np

import nwsil
from benchmarks.width.cases import Race, captions, case, new_folder, scored
from nwsil.data.io.files import read_lines


@case("score, BLEU, ROUGE-L and CIDEr", "pycocoevalcap", 490)
def _coco(count: int) -> Race:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    outputs, references = scored(count)

    def peer() -> list[float]:
        res, gts = (
            PTBTokenizer().tokenize(
                {n: [{"caption": x} for x in own] for n, own in enumerate(side)}
            )
            for side in ([[text] for text in outputs], references)
        )
        bleus = Bleu(4).compute_score(gts, res, verbose=0)[0]
        return [*bleus, *(metric().compute_score(gts, res)[0] for metric in (Rouge, Cider))]

    return Race(partial(nwsil.score, outputs, references, metrics="BLEU,ROUGE-L,CIDEr"), peer)


@case("score, sacreBLEU", "sacrebleu", 490)
def _sacre(count: int) -> Race:
    import sacrebleu

    outputs, references = scored(count)
    peer = partial(sacrebleu.corpus_bleu, outputs, list(zip(*references, strict=True)))
    return Race(partial(nwsil.score, outputs, references, metrics="sacreBLEU"), peer)


@case("score, Distinct", "cutting the outputs", 490, "It checks four references for each too.")
def _distinct(count: int) -> Race:
    outputs, references = scored(count)
    ours = partial(nwsil.score, outputs, references, metrics="Distinct")
    return Race(ours, lambda: len({tuple(nwsil.tokenize(text)) for text in outputs}))


for _metric in ("Wasserstein-IDF", "Wasserstein-F", "rougeL", "Self-BLEU-4"):
    case(f"score, {_metric}", "", 490)(
        lambda count, name=_metric: Race(partial(nwsil.score, *scored(count), metrics=name))
    )


@case("idf_table", "", 490)
def _idf(count: int) -> Race:
    return Race(partial(nwsil.idf_table, scored(count)[1]))


@case("set_bleu and self_bleu", "", 490)
def _set_bleu(count: int) -> Race:
    words = [list(map(nwsil.tokenize, scored(count, which)[0])) for which in (0, 1)]
    return Race(lambda: (nwsil.set_bleu(*words), nwsil.self_bleu(words[0])))


@case("tokenize and word_vectors", "", 490)
def _words(count: int) -> Race:
    text = " ".join(scored(count)[0])
    return Race(lambda: nwsil.word_vectors(nwsil.tokenize(text)))


@case("lexicon and WholeWords", "", 490)
def _lexicon(count: int) -> Race:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    texts, groups = scored(count)
    return Race(lambda: (nwsil.lexicon(tokenizer, texts), nwsil.WholeWords(tokenizer, groups)))


@case("TextReward", "all-MiniLM-L6-v2", 16)
def _reward(count: int) -> Race:
    """The peer embeds the same texts. Every call has new ones."""
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    reward = nwsil.TextReward(captions())
    ours, theirs = itertools.tee(itertools.cycle(captions()))

    def rewards() -> object:
        groups = list(itertools.islice(ours, count))
        return reward(completions=[x[0] for x in groups], references=[x[1:] for x in groups])

    return Race(
        rewards, lambda: encoder.encode([x for own in itertools.islice(theirs, count) for x in own])
    )


@functools.cache
def vector_file(lines: int) -> Path:
    """In fastText's format, with the captions' words first."""
    words = dict.fromkeys(word for own in captions() for word in nwsil.tokenize(" ".join(own)))
    names = itertools.chain(words, map("word{}".format, itertools.count()))
    rows = [
        " ".join(f"{x:.4f}" for x in row) for row in np.random.default_rng(0).normal(size=(99, 300))
    ]
    entries = (f"{name} {rows[n % 99]}\n" for n, name in enumerate(itertools.islice(names, lines)))
    (path := new_folder() / "vectors.vec").write_text(f"{lines} 300\n" + "".join(entries))
    return path


def with_file(work: object, lines: int) -> Race:
    """`work(path)` on a file that it has not read, beside one reading of the file's words."""
    path = vector_file(lines)

    def ours() -> None:
        path.touch()
        work(path)

    return Race(ours, lambda: [line.partition(" ")[0].lower() for line in read_lines(path)])


_PAIR = "A man is riding a horse on the beach.", "A person rides a pony along the shore."
case("explain, with a file of vectors", "reading it", 20_000)(
    partial(with_file, lambda path: nwsil.explain(*_PAIR, vectors=path))
)
case("TextReward, with a file of vectors", "reading it", 20_000, "It parses the common words too.")(
    partial(with_file, lambda path: nwsil.TextReward(captions()[:100], vectors=path))
)


@case("explain", "", 8)
def _explain(words: int) -> Race:
    texts = (" ".join(nwsil.tokenize(" ".join(scored(20, n)[0]))[:words]) for n in (0, 1))
    return Race(partial(nwsil.explain, *texts))
