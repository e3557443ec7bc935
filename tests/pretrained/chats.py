"""Chats of several turns, and what a run feeds a model of them."""

import json
import shutil

from nwsil.config import check_config, load_config
from nwsil.data.records.chats import plain_messages
from tests.pretrained import ours

REAL = {
    "alpaca": ("instructions/alpaca.json.gz", {}),
    "chats": ("instructions/chats.jsonl.gz", {}),
    "dialogsum": ("dialogsum", {"data.train": "dev"}),
}


def messages(*texts, system=""):
    turns = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + turns


CHATS = [
    messages("Name a bird.", "A wren."),
    messages(
        "Two more?", "1. Owl\n2. Tit", "In code:", "def f():\n    return 2", system="Be brief."
    ),
    messages("a  b\n", "&lt; \u732b", "\nAgain", "- x\n\n- y", "Thanks", "Bye!"),
]


def exchanges(chats=CHATS):
    """Each chat up to each of its answers."""
    return [x[: n + 1] for x in chats for n in range(len(x)) if x[n]["role"] == "assistant"]


def with_template(name, template, folder):
    shutil.copytree(ours.MODELS / name, folder)
    path = folder / "chat_template.jinja"
    path.write_text(template) if template else path.unlink(missing_ok=True)
    return folder


def write_splits(folder, records):
    """All are in every split."""
    folder.mkdir(exist_ok=True)
    for split in ("train", "val", "test"):
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in records))
    return folder


def experiment_on(data, model="", **fields):
    fields = {"data.dir": data, "model.pretrained": model} | fields
    return check_config(load_config("text_wsil", {x: str(fields[x]) for x in fields}))


def task_on(records, model, folder, **fields):
    return experiment_on(write_splits(folder / "data", records), model, **fields).load_task()


def whole_ids(task):
    return [[*fed.source_ids, *ids] for fed in task.fed("train") for ids in fed.reference_ids]


def assert_comes_back(task):
    """A template stands around the turns of a pretrained model's source."""
    source, target = task._data.source, task._data.target
    for split in ("train", "val", "test"):
        examples = task._data.corpus.examples(split)
        for (text, answers), fed in zip(examples, task.fed(split), strict=True):
            if task._origin:
                assert all(x["content"] in fed.source for x in plain_messages(text))
            else:
                assert source.decode(fed.source_ids) == text
            assert list(map(target.decode, fed.reference_ids)) == list(answers)
