"""Image captioning from fixed features."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nwsil.data.captions import load_caption_data
from nwsil.data.features import image_features
from nwsil.data.regions import image_regions
from nwsil.data.tfds import read_tfds_captions
from nwsil.schema import bounded
from nwsil.tasks.describing import Described, Describing
from nwsil.tasks.models import ModelSettings
from nwsil.training.phases import WITH_REFERENCES
from nwsil.training.settings import RunSettings


@dataclass(frozen=True)
class DataSettings:
    dir: str = ""
    tfds: str = ""
    features: str = ""
    max_regions: int = bounded(36, at_least=1)
    min_count: int = bounded(5, at_least=1)
    max_eval_images: int = bounded(0, at_least=0)


@dataclass(frozen=True)
class CaptionerSettings(ModelSettings):
    kind: Literal["tag_lstm", "top_down", "transformer"] = "tag_lstm"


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
        data = (
            read_tfds_captions(source.tfds, source.dir)
            if source.tfds
            else load_caption_data(source.dir)
        )
        features = (
            image_features(data, source.features)
            if settings.model.kind == "tag_lstm"
            else image_regions(data, source.features, source.max_regions)
        )
        notice = data.notice if data.is_demo or not source.features else ""
        described = Described(data, features, notice, source.min_count, source.max_eval_images)
        super().__init__(settings, settings.model, described)
