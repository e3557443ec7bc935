import numpy as np

from nwsil.data.sentences.styles import StyleDataSettings, load_styles
from nwsil.evaluation.metrics.style_classifier import StyleClassifier


def test_it_reads_pairs_of_words_and_is_not_swayed_by_the_larger_style():
    sentences = [["not", "bad"], ["good"]] + [["not", "good"], ["bad"]] * 20
    classifier = StyleClassifier(sentences, np.array([1, 1] + [0] * 40))
    assert classifier.styles(sentences[:4]).tolist() == [1, 1, 0, 0]


def test_it_knows_the_style_of_unseen_yelp_sentences(real_data):
    train, val, _ = load_styles(StyleDataSettings(dir=str(real_data / "yelp"))).splits.values()
    classifier = StyleClassifier(list(map(str.split, train.sentences[::4])), train.styles[::4])
    assert np.mean(classifier.styles(list(map(str.split, val.sentences))) == val.styles) > 0.94
