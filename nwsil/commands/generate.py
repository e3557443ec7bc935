"""Captions, translates, restyles or samples with a trained run."""

import argparse
import math
import sys
from collections.abc import Sequence

from nwsil.commands import options as shared
from nwsil.commands.terminal import check_spared, emit, show
from nwsil.data.io.files import STANDARD_INPUT, json_text
from nwsil.data.io.storage import write_atomically
from nwsil.data.records.one_line import as_line, json_line
from nwsil.errors import InputError, logger
from nwsil.tables import indented

_DECODE = {
    "beam_size": int,
    "length_penalty": float,
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "max_new_tokens": int,
    "repetition_penalty": float,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [INPUT ...] [options]"
    parser.add_argument("run", metavar="RUN", help="a run's folder, or one of its phases'")
    parser.add_argument(
        "inputs",
        nargs="*",
        type=shared.source,
        metavar="INPUT",
        help="lines, a table or chats; or images, tags or features (default: standard input)",
    )
    parser.add_argument("--ensemble", action="append", default=[], metavar="RUN", help="repeatable")
    parser.add_argument("--count", type=shared.positive, help="samples, or best beams, an input")
    parser.add_argument("--style", help="the style to write in")
    parser.add_argument("--format", choices=["text", "jsonl", "coco"], default="text")
    parser.add_argument("--out", metavar="FILE", help="(default: standard output)")
    parser.add_argument("--trust-code", action="store_true", help="run the run's own model.py")
    decoding = parser.add_argument_group("decoding (default: as the run's config says)")
    decoding.add_argument("--method", choices=["greedy", "beam", "sample"])
    for name, kind in _DECODE.items():
        metavar = "N" if kind is int else "X"
        decoding.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar)
    decoding.add_argument("--seed", type=int, default=0, metavar="N")


def run(options: argparse.Namespace) -> None:
    from nwsil.tasks.trained import load, read_inputs, takes_inputs
    from nwsil.training.compilation import start_quickly

    check_spared(options.inputs, options.out)
    if options.format == "coco" and (options.count or 1) > 1:
        raise InputError("The COCO server takes one caption for each image. Leave --count out.")
    start_quickly()
    trained = load(options.run, *options.ensemble, trust_code=options.trust_code)
    paths = options.inputs or [STANDARD_INPUT] * takes_inputs(trained)
    if STANDARD_INPUT in paths and sys.stdin.isatty():
        print("Reading standard input. End it with Ctrl-D.", file=sys.stderr)
    ids, inputs = read_inputs(trained, paths)
    names = ("method", *_DECODE)
    decode = {name: value for name in names if (value := getattr(options, name)) is not None}
    count = options.count or (1 if paths else 10)
    found = trained.candidates(
        inputs, count=count, style=options.style, seed=options.seed, **decode
    )
    if not paths:
        ids, found = [str(n) for n in range(1, count + 1)], [[one] for one in found[0]]
    if options.format == "text" and not options.out and sys.stdout.isatty():
        return show("\n".join(_for_people([text for group in found for text, _ in group])))
    text = _formatted(options.format, ids, inputs or [None] * len(ids), found)
    write_atomically(options.out, text) if options.out else emit(text)


def _for_people(texts: Sequence[str]) -> list[str]:
    """If any has several lines, a rule parts them."""
    rule = ["---"] if len(texts) > 1 and any("\n" in text for text in texts) else []
    return [line for text in texts for line in (indented(text, ""), *rule)]


def _formatted(
    form: str,
    ids: Sequence[str],
    inputs: Sequence[object],
    found: Sequence[list[tuple[str, float]]],
) -> str:
    if form == "text":
        texts = [text for group in found for text, _ in group]
        if quoted := sum(as_line(text) != text for text in texts):
            logger.info(
                "%d output(s) have line breaks, so each is one line as a JSON string.", quoted
            )
        return "".join(f"{as_line(text)}\n" for text in texts)
    # The COCO server matches no id that is written as a string.
    names = [int(x) if x.isdecimal() and len(x) < 16 and str(int(x)) == x else x for x in ids]
    if form == "coco":
        pairs = zip(names, found, strict=True)
        return json_text([{"image_id": name, "caption": group[0][0]} for name, group in pairs])
    lines = []
    for name, source, group in zip(names, inputs, found, strict=True):
        texts, log_probs = (
            [x for x, _ in group],
            [x if math.isfinite(x) else None for _, x in group],
        )
        values = (texts, log_probs) if len(group) > 1 else (texts[0], log_probs[0])
        record = {"id": name, "text": values[0], "log_prob": values[1]}
        record |= {"input": source} if isinstance(source, str) else {}
        lines.append(json_line(record) + "\n")
    return "".join(lines)
