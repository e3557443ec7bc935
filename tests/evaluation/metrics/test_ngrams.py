import random

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from nwsil.data.io.files import read_json_lines
from nwsil.data.tokenizers.languages import tokenize
from nwsil.errors import InputError
from nwsil.evaluation.metrics.ngrams import Ngrams, bleu_of, rouge_l


def bleu(hypotheses, references):
    return bleu_of(Ngrams(hypotheses, references).bleu_statistics().sum(0))


def bleu_of_each(hypotheses, references):
    return bleu_of(Ngrams(hypotheses, references).bleu_statistics()).T


def cider_d(hypotheses, references):
    return Ngrams(hypotheses, references).cider_d()


def cider_d_by_table(hypotheses, references):
    table = Ngrams([[]] * len(references), references).idf_table()
    pairs = zip(hypotheses, references, strict=True)
    return [Ngrams([words], [group]).cider_d(table)[0] for words, group in pairs]


def assert_as_coco_tools(hypotheses, references):
    outputs = {i: [" ".join(words)] for i, words in enumerate(hypotheses)}
    truths = {i: [" ".join(words) for words in group] for i, group in enumerate(references)}
    expected = {
        bleu: Bleu(4).compute_score(truths, outputs, verbose=0)[0],
        cider_d: Cider().compute_score(truths, outputs)[1],
        bleu_of_each: Bleu(4).compute_score(truths, outputs, verbose=0)[1],
        cider_d_by_table: Cider().compute_score(truths, outputs)[1],
        rouge_l: Rouge().compute_score(truths, outputs)[1],
    }
    for metric, values in expected.items():
        actual = metric(hypotheses, references)
        np.testing.assert_allclose(actual, values, rtol=1e-9, atol=1e-12, err_msg=metric.__name__)


@pytest.mark.parametrize("seed", range(40))
def test_random_corpora(seed):
    rng = random.Random(seed)
    words, longest = "abcdefghij"[: rng.randint(2, 10)], rng.choice([3, 12, 12, 80])

    def sentence():
        return rng.choices(words, k=rng.randint(1, longest))

    references = [[sentence() for _ in range(count)] for count in (1, 2, 7) * 3]
    hypotheses = [sentence() for _ in references[4:]]
    hypotheses += [[], ["a"] * 9, ["unseen", *references[7][0]], references[8][3]]
    assert_as_coco_tools(hypotheses, references)


@pytest.mark.parametrize(
    ("hypotheses", "references"),
    [
        (["", ""], [["a red kite"], ["an owl", "a bird"]]),
        (["a red kite"], [["a red kite"]]),
        (["kite", "owl"], [["kite"], ["bird"]]),
        (["", "an owl"], [["", "a kite"], ["an owl", ""]]),
        (["a b c", "d"], [["a b", "a b c d"], ["d"]]),
    ],
    ids=["all empty", "one item", "single words", "empty references", "tied lengths"],
)
def test_corner_cases(hypotheses, references):
    assert_as_coco_tools(
        [text.split() for text in hypotheses],
        [[text.split() for text in group] for group in references],
    )


def test_real_captions(real_data):
    records = list(read_json_lines(real_data / "coco" / "val.jsonl.gz"))[:300]
    groups = [[tokenize(c) for c in r["captions"]] for r in records if len(r["captions"]) > 1]
    assert len(groups) > 100
    assert_as_coco_tools([group[0] for group in groups], [group[1:] for group in groups])


@pytest.mark.parametrize("metric", [bleu, cider_d, rouge_l])
@pytest.mark.parametrize(
    ("hypotheses", "references", "expected"),
    [
        ([["owl"]], [], "1 hypotheses but references for 0"),
        ([["owl"]], [[]], "Item 0 has no references"),
        (["an owl"], [[["owl"]]], "list of words"),
        ([["owl"]], [["an", "owl"]], "list of words"),
    ],
)
def test_misshapen_input_is_refused(metric, hypotheses, references, expected):
    with pytest.raises(InputError, match=expected):
        metric(hypotheses, references)
