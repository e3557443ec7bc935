"""MSR-VTT's annotation format (Xu et al., 2016): JSON files with `videos` and `sentences`."""

import bisect
from pathlib import Path

from nwsil.data.captions.records import CaptionedImage, CaptionSplit, checked_splits, parse_captions
from nwsil.data.io.fields import field, id_field, list_field
from nwsil.data.io.files import read_json
from nwsil.data.io.location import SPLITS
from nwsil.data.records.splits import split_of
from nwsil.errors import InputError, logger

_ENDS = (6513, 7010, 10_000)
PATTERN = "*videodatainfo*.json"


def annotation_files(folder: Path) -> list[Path]:
    paths = (*folder.glob(PATTERN), *folder.glob(f"{PATTERN}.gz"))
    # The official *_nosen* files list videos without their sentences.
    return sorted(x for x in paths if not x.name.startswith(".") and "nosen" not in x.name.lower())


def read_msrvtt(folder: Path) -> dict[str, CaptionSplit]:
    videos: dict[str, list[CaptionedImage]] = {split: [] for split in SPLITS}
    for path in annotation_files(folder):
        where, content = str(path), read_json(path)
        listed = list_field(content, "videos", where)
        texts: dict[str, list] = {id_field(video, "video_id", where): [] for video in listed}
        for sentence in list_field(content, "sentences", where):
            if (video_id := id_field(sentence, "video_id", where)) not in texts:
                raise InputError(
                    f'{where}: a sentence describes {video_id}, which "videos" does not list. '
                    "Add the video or remove its sentences."
                )
            texts[video_id].append(field(sentence, "caption", where))
        for video in listed:
            video_id = id_field(video, "video_id", where)
            split = split_of(str(field(video, "split", where)), f"{where}, video {video_id}")
            captions = parse_captions(texts[video_id], video_id, where, "video")
            videos[split].append(CaptionedImage(video_id, captions, None, where))
    return checked_splits(_standard_split(videos), str(folder), "video")


def _standard_split(videos: dict[str, list[CaptionedImage]]) -> dict[str, list[CaptionedImage]]:
    """The 2017 file calls all videos train. Papers part them 6,513 / 497 / 2,990, by number."""
    filled = [split for split in videos.values() if split]
    numbers = [video.id.removeprefix("video") for split in filled for video in split]
    if len(filled) != 1 or not all(x.isdecimal() and int(x) < _ENDS[-1] for x in numbers):
        return videos
    parted: dict[str, list[CaptionedImage]] = {split: [] for split in SPLITS}
    for number, video in zip(numbers, filled[0], strict=True):
        parted[SPLITS[bisect.bisect_right(_ENDS, int(number))]].append(video)
    if not all(parted.values()):
        return videos
    logger.info("The annotations have one split, so MSR-VTT's standard split by number is used.")
    return parted
