"""CommonGen's coverage (Lin et al., 2020): how many of an input's concepts an output uses."""

import re
from functools import cache

from nltk.stem import PorterStemmer

from nwsil.data.tokenizers.languages import tokenize

_stem = cache(PorterStemmer().stem)


def concept_coverage(source: str, text: str) -> float:
    """The share of concepts whose Porter stem is in the text. Tags such as `_N` are dropped.

    >>> concept_coverage("dog_N#catch_V#frisbee_N#throw_V", "Two dogs catching a frisbee.")
    0.75
    """
    concepts = tokenize(re.sub(r"_[NV]\b|#", " ", source))
    words = set(map(_stem, tokenize(text)))
    return sum(_stem(concept) in words for concept in concepts) / max(len(concepts), 1)
