"""The size of a task's discriminator or classifier."""

from dataclasses import dataclass

from nwsil.models.text_cnn import PAPER_FILTERS, TextCnn
from nwsil.schema import bounded


@dataclass(frozen=True)
class CriticSettings:
    embedding_size: int = bounded(300, at_least=1)
    max_width: int = bounded(40, at_least=1)
    filter_share: float = bounded(1.0, above=0)
    hidden_size: int = bounded(128, at_least=1)
    dropout: float = bounded(0.25, at_least=0, below=1)

    def build(self, vocabulary_size: int, max_length: int) -> TextCnn:
        filters = tuple(
            (width, max(round(count * self.filter_share), 1))
            for width, count in PAPER_FILTERS
            if width <= min(self.max_width, max_length)
        )
        return TextCnn(
            vocabulary_size, self.embedding_size, filters, self.hidden_size, self.dropout
        )
