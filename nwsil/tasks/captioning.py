"""Image captioning from fixed features."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nwsil.data.captions.load import load_caption_data
from nwsil.data.images.features import image_features
from nwsil.data.images.input_format import Extractor, InputFormat
from nwsil.data.images.regions import Regions, image_regions
from nwsil.data.io.storage import expand_home
from nwsil.data.loader import own_captions
from nwsil.data.tfds.readers import read_tfds_captions
from nwsil.schema import bounded, or_own
from nwsil.tasks.describing import Described, Describing
from nwsil.tasks.models import ModelSettings
from nwsil.training.phases import WITH_REFERENCES
from nwsil.training.settings import RunSettings


@dataclass(frozen=True)
class DataSettings:
    dir: str = ""
    tfds: str = ""
    loader: str = ""
    features: str = ""
    max_regions: int = bounded(36, at_least=1)
    min_count: int = bounded(5, at_least=1)
    max_eval_images: int = bounded(0, at_least=0)


@dataclass(frozen=True)
class CaptionerSettings(ModelSettings):
    kind: Literal["tag_lstm", "top_down", "transformer"] = or_own("tag_lstm")


@dataclass(frozen=True)
class CaptioningSettings(RunSettings):
    objectives = WITH_REFERENCES

    task: str = "captioning"
    data: DataSettings = DataSettings()
    model: CaptionerSettings = CaptionerSettings()


class Captioning(Describing):
    """Describes images, from one vector for each or from their regions."""

    def __init__(self, settings: CaptioningSettings, stored: Path | None = None) -> None:
        source = settings.data
        if source.loader:
            data = own_captions(source.loader)
        elif source.tfds:
            data = read_tfds_captions(source.tfds, source.dir)
        else:
            data = load_caption_data(source.dir)
        features = (
            image_regions(data, source.features, source.max_regions)
            if settings.model.attends
            else image_features(data, source.features)
        )
        form = InputFormat(data.labels)
        if source.features or data.features:
            train = features["train"]
            width = (train.features if isinstance(train, Regions) else train).shape[1]
            extractor = Extractor.beside(expand_home(source.features)) if source.features else None
            form = InputFormat(data.labels, width, extractor)
        notice = data.notice if data.is_demo or not source.features else ""
        limits = source.min_count, source.max_eval_images
        super().__init__(settings, settings.model, Described(data, features, form, notice, *limits))
