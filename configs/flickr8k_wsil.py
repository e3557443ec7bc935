"""Caption Flickr8k from its pixels: likelihood, then nested-Wasserstein self-imitation.

python -m nwsil.main --config=configs/flickr8k_wsil.py --config.data.dir=FOLDER

FOLDER has the photographs, Flickr8k.token.txt and the three lists. docs/results.md has the scores.
"""

from pathlib import Path

from ml_collections import ConfigDict

from nwsil.config import load_config


def get_config(variant: str = "") -> ConfigDict:
    photo = Path(__file__).with_name("photo_wsil.py")
    return load_config(f"{photo}:{variant}" if variant else str(photo), {"data.name": "flickr8k"})
