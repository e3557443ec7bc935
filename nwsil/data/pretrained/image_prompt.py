"""The prompt of a model that reads an image as one tile, as transformers' processor writes it."""

from typing import Any

from nwsil.data.pretrained.origin import Origin
from nwsil.errors import InputError

_IMAGE, _AROUND, _WHOLE = "<image>", "<fake_token_around_image>", "<global-img>"


def image_prompt(origin: Origin, instruction: str, places: int) -> list[int]:
    """Its ids, with so many `places` for the vision tower's vectors."""
    content: Any = [{"type": "image"}] + [{"type": "text", "text": instruction}] * bool(instruction)
    text = origin.source.frame.prompt.before([{"role": "user", "content": content}])
    if text.count(_IMAGE) != 1:
        raise InputError(
            f"The prompt {text!r} must have {_IMAGE} once. Leave it out of config.model.prompt, "
            "and use a model with its own chat template."
        )
    text = text.replace(_IMAGE, _AROUND + _WHOLE + _IMAGE * places + _AROUND)
    # Unlike a chat of text, this gets the tokenizer's own BOS, unless the template has written it.
    library = origin.source.library
    ids, added = library.encode(text, add_special_tokens=False).ids, library.encode("").ids
    return ids if ids[:1] == added[:1] else library.encode(text).ids
