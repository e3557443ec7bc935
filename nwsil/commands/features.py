"""Turns images into tags or features, with a pretrained model from Hugging Face."""

import argparse

from nwsil.commands import options as shared
from nwsil.commands.terminal import show
from nwsil.data.io.storage import expand_home
from nwsil.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", type=expand_home, metavar="IMAGES", help="folders or files")
    out = "a JSON lines file for tags, or a folder for features. The same one resumes"
    add("--out", required=True, type=expand_home, help=out)
    add("--kind", choices=["tags", "pooled", "grid"], default="tags")
    add("--model", help="(default: facebook/detr-resnet-50 for tags, else SigLIP's base model)")
    add("--grid", type=shared.positive, default=6, metavar="N", help="cells a side (6)")
    add("--threshold", type=float, metavar="P", help="an object's least chance (0.8)")
    add("--captions", metavar="FILE", help="put beside the tags, to train on them")


def run(options: argparse.Namespace) -> None:
    from nwsil.data.images import extraction, feature_writing
    from nwsil.data.images.input_format import Extractor
    from nwsil.data.images.photographs import find_images
    from nwsil.data.outputs.alignment import reference_groups
    from nwsil.data.outputs.pairing import with_item_ids
    from nwsil.data.outputs.texts import REFERENCES, read_texts

    images = find_images(options.images)
    if options.kind != "tags":
        if options.captions or options.threshold is not None:
            raise InputError("--captions and --threshold go with --kind=tags. Leave them out.")
        grid = options.grid if options.kind == "grid" else 1
        from nwsil.tasks.captions import encoders

        earlier = Extractor.beside(options.out)  # A folder goes on with the model that began it.
        extractor = Extractor(
            options.model or (earlier.model if earlier else encoders.SIGLIP), grid
        )
        feature_writing.write_features(images, options.out, extractor, encoders.feature_maker)
    else:
        threshold = extraction.THRESHOLD if options.threshold is None else options.threshold
        if not 0 <= threshold < 1:
            raise InputError(f"--threshold is {threshold}. Give a chance from 0 to below 1.")
        captions = None
        if options.captions:
            captions = reference_groups([with_item_ids(read_texts(options.captions, REFERENCES))])
        model = options.model or extraction.DETECTOR
        feature_writing.write_tags(images, options.out, model, threshold, captions)
    show(f"{options.out}: {len(images):,} image(s)")
