"""Users' photographs."""

import collections
import threading
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from nwsil import limits
from nwsil.data.images.feature_files import bare_id
from nwsil.data.io.location import listing
from nwsil.errors import InputError, logger

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_OTHER_PICTURES = (".heic", ".heif", ".avif", ".dng", ".cr2", ".nef", ".svg")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")  # Others may start other programs.
_DRAFT_SIZE = (1400, 1400)  # Above what any model looks at.
_OPENING = threading.Lock()


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def images_in(folder: Path) -> list[Path]:
    """The images of a folder and its subfolders, without hidden files such as `._NAME.jpg`."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(x.startswith(".") for x in path.relative_to(folder).parts)
    ]
    if others := [path for path in files if path.suffix.lower() in _OTHER_PICTURES]:
        logger.warning(
            "Left out %d picture(s) such as %s. Convert them to JPEG.", len(others), others[0]
        )
    return list(filter(is_image, files))


def find_images(paths: Iterable[Path]) -> dict[str, Path]:
    """By id: a file's name without its suffix or, for COCO's names, its number."""
    found = collections.defaultdict(list)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if not (files := images_in(path) if path.is_dir() else [path]):
            raise InputError(
                f"{path} holds no images (it holds {listing(path)}). "
                f"Their names must end in one of: {', '.join(SUFFIXES)}."
            )
        for file in files:
            found[bare_id(file.stem)].append(file)
    for name, files in found.items():
        if len(files) > 1:
            raise InputError(f"{files[0]} and {files[1]} both have the id {name}. Rename one.")
    return {name: files[0] for name, files in found.items()}


def read_image(path: Path, *, whole: bool = False) -> "Image":
    """In RGB, upright as a viewer would show it, and on white where it is transparent.

    Unless it is wanted `whole`, a large JPEG is decoded at a fraction of its size.
    """
    from PIL import Image, ImageOps

    try:
        with _open(path) as file:
            check_pixels(*file.size, path)
            if not whole:
                file.draft("RGB", _DRAFT_SIZE)
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):  # Sixteen bits, which `convert` would clip to white.
            image = image.convert("I").point(lambda level: level / 257).convert("L")
        if not image.has_transparency_data:
            return image.convert("RGB")
        image = image.convert("RGBA")
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}). Replace or remove it.") from None
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def check_pixels(width: int, height: int, path: Path) -> None:
    if width * height > limits.PIXELS:
        raise InputError(
            f"The image {path} would take {width:,} by {height:,} pixels, and the most is "
            f"{limits.PIXELS:,}. Shrink or crop it."
        )


def _open(path: Path) -> "Image":
    """Reads its header alone, without Pillow's own warning about a large image."""
    from PIL import Image

    # Threads read images, and `catch_warnings` changes the whole process.
    with _OPENING, warnings.catch_warnings(action="ignore"):
        return Image.open(path, formats=_FORMATS)
