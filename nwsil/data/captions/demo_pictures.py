"""The demo set's scenes as pictures, in which each kind of object is a box of its own colour."""

import io
from collections.abc import Sequence

from nwsil.data.captions.demo import demo_captions
from nwsil.data.captions.layouts import Images
from nwsil.data.captions.records import CaptionedImage, LabelledBox
from nwsil.data.io.files import cache_dir
from nwsil.data.io.storage import write_atomically

_SIDE, _LEVELS = 112, 6
NOTICE = "These scores are on the built-in demo set of drawn scenes, not on photographs."


def demo_pictures() -> Images:
    """Draws any that nwsil's cache lacks."""
    data, folder = demo_captions(), cache_dir() / "demo-pictures-v1"
    images: Images = {}
    for name, split in data.splits.items():
        images[name] = []
        scenes = zip(split.ids, split.captions, split.objects or (), strict=True)
        for own, captions, boxes in scenes:
            if not (path := folder / f"{own}.png").exists():
                write_atomically(path, _drawn(boxes, data.labels))
            images[name].append(CaptionedImage(own, captions, None, "demo", str(path)))
    return images


def _drawn(boxes: Sequence[LabelledBox], labels: Sequence[str]) -> bytes:
    """A PNG, with the small boxes on top."""
    from PIL import Image, ImageDraw

    picture = Image.new("RGB", (_SIDE, _SIDE), "white")
    for label, (x, y, width, height) in sorted(boxes, key=lambda b: -b.box[2] * b.box[3]):
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        colour = _colour(labels.index(label))
        ImageDraw.Draw(picture).rectangle([_SIDE * c for c in corners], colour, "black")
    picture.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _colour(number: int) -> tuple[int, ...]:
    """Neither black nor white, and far from that of the next number."""
    code = 1 + 53 * number % (_LEVELS**3 - 2)
    return tuple(code // _LEVELS**place % _LEVELS * 255 // (_LEVELS - 1) for place in range(3))
