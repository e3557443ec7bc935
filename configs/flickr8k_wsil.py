"""Caption Flickr8k from its pixels: likelihood, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/flickr8k_wsil.py --config.data.dir=FOLDER

FOLDER has the photographs, Flickr8k.token.txt and the three lists. docs/results/photographs.md has
the scores.
"""

import runpy
from pathlib import Path

from ml_collections import ConfigDict

_PHOTO = runpy.run_path(str(Path(__file__).with_name("photo_wsil.py")))
pretrained_values = _PHOTO["pretrained_values"]


def get_config(variant: str = "") -> ConfigDict:
    config = _PHOTO["get_config"](variant)
    config.data.name = "flickr8k"
    return config
