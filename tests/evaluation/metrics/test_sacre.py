import pytest
import sacrebleu

from nwsil.evaluation.metrics.sacre import bleu_tokenizer, sacre_statistics
from nwsil.evaluation.statistics import corpus_scores


def sacre_scores(outputs, references, language, lowercase):
    settings = {"tokenizer": bleu_tokenizer(references, language), "lowercase": lowercase}
    statistics, signature = sacre_statistics(outputs, [[one] for one in references], **settings)
    return corpus_scores(statistics), signature


def test_sums_of_sentences_give_sacrebleus_corpus_scores():
    outputs, references = (
        ["the door is red.", "", "a b c d"],
        ["The door is open.", "x", "a b c d e"],
    )
    expected = {
        "sacreBLEU": sacrebleu.corpus_bleu(outputs, [references]).score,
        "chrF": sacrebleu.corpus_chrf(outputs, [references]).score,
    }
    assert sacre_scores(outputs, references, language="en", lowercase=False)[0] == expected


def test_bleu_equals_the_formula():
    scores, signature = sacre_scores(["a b c d x."], ["a b c d e."], language="en", lowercase=False)
    assert scores["sacreBLEU"] == pytest.approx(100 * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25)
    assert 0 < scores["chrF"] < 100
    assert "nrefs:1|case:mixed" in signature and "tok:13a" in signature


def test_lowercase_applies_to_both_scores():
    texts = ["the red door is open"], ["The Red Door Is Open"]
    scores, signature = sacre_scores(*texts, language="en", lowercase=True)
    assert scores == pytest.approx({"sacreBLEU": 100, "chrF": 100}) and "case:lc" in signature
    assert max(sacre_scores(*texts, language="en", lowercase=False)[0].values()) < 60


@pytest.mark.parametrize("language", ["zh", "zh_CN", "ja", "cmn", "tgt", "th"])
def test_languages_without_spaces_are_cut(language):
    text = ["今天的天气很好我们去公园散步"]
    assert sacre_scores(text, text, language=language, lowercase=False)[0]["sacreBLEU"] > 99


def test_empty_and_tokenised_text_score_quietly(caplog):
    text = ["the door is open ."] * 150
    assert sacre_scores(text, text, language="en", lowercase=False)[0]["chrF"] == 100
    scores, _ = sacre_scores(["", ""], ["a door", ""], language="en", lowercase=False)
    assert scores == {"sacreBLEU": 0, "chrF": 0}
    assert not caplog.records


def test_unequal_counts_are_refused():
    with pytest.raises(ValueError, match="1 and 2"):
        sacre_scores(["a"], ["a", "b"], language="en", lowercase=False)
