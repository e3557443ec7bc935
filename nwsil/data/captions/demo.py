"""A small captioning set made in code, for machines without data.

A scene is a subject that does something at a landmark, sometimes with a further object in view.
Its five captions choose among synonyms independently, so they share meaning more than n-grams.
"""

import functools
import random
import re
from typing import NamedTuple

from nwsil.data.batches import pick
from nwsil.data.captions import demo_words
from nwsil.data.captions.records import CaptionData, CaptionSplit, LabelledBox, training_labels

_SEED = 2020
_SCENES = {"train": 2000, "val": 200, "test": 200}
_CAPTIONS_PER_SCENE = 5
_SIDES = {"small": (0.08, 0.16), "medium": (0.24, 0.34), "large": (0.5, 0.7)}
_NOTICE = "These scores are on the built-in demo set of generated scenes, not on COCO."


class _Group(NamedTuple):
    label: str
    number: int
    size: str


class _Scene(NamedTuple):
    setting: demo_words.Setting
    subject: _Group
    landmark: _Group
    extra: _Group | None


@functools.cache
def demo_captions() -> CaptionData:
    """The same 2,400 scenes on every call and machine."""
    rng = random.Random(_SEED)
    splits = {}
    for name, count in _SCENES.items():
        scenes = [_scene(rng) for _ in range(count)]
        splits[name] = CaptionSplit(
            ids=[f"{name}-{index}" for index in range(count)],
            captions=[_captions(rng, scene) for scene in scenes],
            objects=[_boxes(rng, scene) for scene in scenes],
        )
    return CaptionData("demo", splits, training_labels(splits), is_demo=True, notice=_NOTICE)


def _wording(rng: random.Random, alternatives: str) -> str:
    """One of `a|b|c`. Earlier ones are likelier, as people prefer the plain word."""
    return pick(rng, alternatives.split("|"), 1.5)


def _scene(rng: random.Random) -> _Scene:
    setting = pick(rng, demo_words.SETTINGS)
    sizes = tuple(_SIDES)
    subject = _Group(pick(rng, setting.subjects), pick(rng, (1, 1, 1, 2, 2, 3, 5)), "medium")
    if subject.number <= 2:
        subject = subject._replace(size=pick(rng, sizes))
    landmark = _Group(pick(rng, tuple(setting.landmarks)), 1, pick(rng, sizes[1:]))
    extra = _Group(pick(rng, setting.extras), pick(rng, (1, 1, 2)), pick(rng, sizes[:2]))
    return _Scene(setting, subject, landmark, extra if rng.random() < 0.65 else None)


def _boxes(rng: random.Random, scene: _Scene) -> list[LabelledBox]:
    boxes = []
    for group in filter(None, (scene.subject, scene.landmark, scene.extra)):
        for _ in range(group.number):
            width, height = (rng.uniform(*_SIDES[group.size]) for _ in range(2))
            x, y = (rng.uniform(side / 2, 1 - side / 2) for side in (width, height))
            boxes.append(LabelledBox(group.label, (x, y, width, height)))
    return boxes


def _captions(rng: random.Random, scene: _Scene) -> list[str]:
    captions: list[str] = []
    while len(captions) < _CAPTIONS_PER_SCENE:
        if (caption := _caption(rng, scene)) not in captions:
            captions.append(caption)
    return captions


def _caption(rng: random.Random, scene: _Scene) -> str:
    verbs, relations = scene.setting.landmarks[scene.landmark.label]
    extra = scene.extra if rng.random() < 0.7 else None
    text = _wording(rng, demo_words.PATTERNS_WITH_EXTRA if extra else demo_words.PATTERNS).format(
        subject=_noun_phrase(rng, scene.subject),
        be="is" if scene.subject.number == 1 else "are",
        doing=_wording(rng, verbs),
        there=f"{_wording(rng, relations)} {_noun_phrase(rng, scene.landmark)}",
        place=_wording(rng, scene.setting.places),
        extra=_noun_phrase(rng, extra) if extra else "",
        near=_wording(rng, demo_words.NEAR),
        picture=_wording(rng, demo_words.PICTURE),
    )
    return re.sub(r"\ba (?=[aeiou])", "an ", text).capitalize() + "."


def _noun_phrase(rng: random.Random, group: _Group) -> str:
    words = [_wording(rng, demo_words.NUMBERS[group.number])]
    if group.size in demo_words.SIZES and rng.random() < 0.55:
        words.append(_wording(rng, demo_words.SIZES[group.size]))
    noun = _wording(rng, demo_words.NOUNS[group.label])
    words.append(noun if group.number == 1 else demo_words.PLURALS.get(noun, noun + "s"))
    return " ".join(words)
