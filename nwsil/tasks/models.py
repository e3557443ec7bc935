"""The models that a config can name."""

import dataclasses
import inspect
from dataclasses import dataclass
from pathlib import Path

from nwsil import plugins
from nwsil.data.io.storage import write_atomically
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.models.bi_lstm import BiLstm
from nwsil.models.copy_lstm import CopyLstm
from nwsil.models.generator import Generator
from nwsil.models.recurrent import TagLstm
from nwsil.models.text_cnn import PAPER_FILTERS, TextCnn
from nwsil.models.top_down import TopDown
from nwsil.models.transformer import Transformer
from nwsil.schema import bounded

USER_MODEL_FILE = "model.py"
_MODELS: dict[str, type[Generator]] = {
    "tag_lstm": TagLstm,
    "top_down": TopDown,
    "mean_pool": TagLstm,
    "attention": TopDown,
    "bi_lstm": BiLstm,
    "copy_lstm": CopyLstm,
    "transformer": Transformer,
}


@dataclass(frozen=True)
class ModelSettings:
    """Each model takes the fields that it has a use for. A task narrows `kind` to those it fits."""

    kind: str = ""
    embedding_size: int = bounded(128, at_least=1)
    hidden_size: int = bounded(256, at_least=1)
    attention_size: int = bounded(128, at_least=1)
    layers: int = bounded(1, at_least=1)
    heads: int = bounded(4, at_least=1)
    dropout: float = bounded(0.3, at_least=0, below=1)
    tie_embeddings: bool = True

    def __post_init__(self) -> None:
        if self.kind == "transformer" and self.embedding_size % self.heads:
            raise InputError(
                f"{{}}heads is {self.heads}, which does not divide {{}}embedding_size "
                f"({self.embedding_size}). Change one of them."
            )

    @property
    def attends(self) -> bool:
        return self._model().attends

    def build(
        self, *, vocabulary_size: int, source_tokens: int, has_summary: bool = False
    ) -> Generator:
        model = self._model()
        values = dataclasses.asdict(self)
        values.update(vocabulary_size=vocabulary_size, source_tokens=source_tokens)
        values.update(has_summary=has_summary)
        fields = {field.name for field in dataclasses.fields(model)}
        with plugins.users_code(self.kind, "config.model.kind"):
            return model(**{name: value for name, value in values.items() if name in fields})

    def save(self, folder: Path) -> None:
        """Copies the file of a user's model, so that the run's folder is enough to use it."""
        if path := plugins.file_of(self.kind):
            write_atomically(folder / USER_MODEL_FILE, path.read_bytes())

    def _model(self) -> type[Generator]:
        if self.kind in _MODELS:
            return _MODELS[self.kind]
        model = plugins.load_plugin(self.kind, "model.kind")
        if not (inspect.isclass(model) and issubclass(model, Generator)):
            raise InputError(f"config.model.kind: {self.kind} must subclass nwsil.Generator.")
        return model


@dataclass(frozen=True)
class DiscriminatorSettings:
    """The section `critic`: the size of a discriminator, or of a classifier of styles."""

    embedding_size: int = bounded(300, at_least=1)
    max_width: int = bounded(40, at_least=1)
    filter_share: float = bounded(1.0, above=0)
    hidden_size: int = bounded(128, at_least=1)
    dropout: float = bounded(0.25, at_least=0, below=1)

    def build(self, vocabulary: Vocabulary, max_length: int) -> TextCnn:
        filters = tuple(
            (width, max(round(count * self.filter_share), 1))
            for width, count in PAPER_FILTERS
            if width <= min(self.max_width, max_length)
        )
        sizes = len(vocabulary), self.embedding_size, filters, self.hidden_size
        return TextCnn(*sizes, self.dropout, vocabulary.special.start)
