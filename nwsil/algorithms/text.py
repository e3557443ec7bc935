"""What the loop does on the host between the two programs of a step: read the rollouts as text."""

from collections.abc import Callable
from functools import partial

from nwsil.algorithms.base import Batch, Groups, Rollouts, Text, Words
from nwsil.algorithms.method import Context
from nwsil.algorithms.reward_tables import RewardSettings, nests_by_f
from nwsil.algorithms.sentence_cuts import SentenceCutter
from nwsil.algorithms.text_function import RolloutScorer
from nwsil.arrays import Sequences
from nwsil.data.reward_words import RewardWords


def text_reader(
    weights: RewardSettings,
    context: Context,
    *,
    nested: bool = False,
    skip_stored: bool = False,
    resembles: bool = False,
) -> Callable[[Rollouts, Batch], Text] | None:
    """`Algorithm.read_text` for these rewards, or None if they need no text.

    `nested` and `skip_stored` are those that `score` will be given. `resembles` says that
    `resemblance` will be called too.
    """

    keywords, function = context.keywords, None
    if weights.text_function:
        assert keywords is not None
        function = RolloutScorer(
            weights,
            context.detokenize,
            lambda batch, row: keywords(int(batch.ids[row])),
            keywords(0),
        )
    words = context.text.reward_words if nested or weights.reads_words else None
    if not (function or words):
        return None
    nests_f = nests_by_f(weights, context.transport, nested)
    cutter = SentenceCutter(words) if words and (nests_f or weights.wasserstein_f) else None
    return partial(
        read_text,
        words=words,
        function=function,
        with_vectors=nested or weights.by_meaning,
        with_source=bool(weights.coverage),
        skip_stored=skip_stored,
        cutter=cutter,
        cuts_stored=nests_f or not skip_stored,
        resembles=resembles and (nests_f or not nested),
    )


def read_text(
    rollouts: Rollouts,
    batch: Batch,
    *,
    words: RewardWords | None = None,
    function: RolloutScorer | None = None,
    with_vectors: bool = False,
    with_source: bool = False,
    skip_stored: bool = False,
    cutter: SentenceCutter | None = None,
    cuts_stored: bool = True,
    resembles: bool = False,
) -> Text:
    """Decodes the rollouts, cuts their words, looks up new words' vectors, and calls the user.

    Args:
      rollouts: this host's, as NumPy arrays.
      batch: the examples that they were written for.
      words: how to cut words, if the built-in rewards need that.
      function: the user's rewards on text, if there are any.
      with_vectors: whether a reward compares words by meaning.
      with_source: whether a reward reads the words of the source.
      skip_stored: spares the user's function the sentences of the replay buffer.
      cutter: cuts sentences, if a reward is Wasserstein-F.
      cuts_stored: whether that reward is taken of the replay buffer's sentences too.
      resembles: whether it also compares the samples with those.
    """
    sentences = rollouts.sentences
    scored = sentences._replace(stored=None) if skip_stored else sentences
    text = Text(
        _cut_words(words, sentences, batch, with_vectors, with_source) if words else None,
        function(scored, batch) if function else None,
    )
    if not cutter:
        return text
    cut = sentences if cuts_stored else scored
    return text._replace(
        cuts=cutter([group for group in cut if group is not None], batch.references),
        stored_cuts=cutter([sentences.samples], sentences.stored) if resembles else None,
    )


def _cut_words(
    words: RewardWords, sentences: Groups, batch: Batch, with_vectors: bool, with_source: bool
) -> Words:
    names = [name for name, group in sentences._asdict().items() if group is not None]
    outputs = [*(getattr(sentences, name) for name in names), batch.references]
    sources = [(batch.inputs.tokens[:, None], batch.inputs.mask[:, None])] if with_source else []
    slots = sentences.samples.mask.shape[-1] if with_vectors else 0
    converted, vectors = words.convert(slots, outputs, sources)
    groups = [Sequences(*group) for group in converted]
    source = groups.pop() if with_source else None
    references = groups.pop()
    return Words(Groups(**dict(zip(names, groups, strict=True))), references, source, vectors)
