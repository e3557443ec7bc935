"""The configs of the stored runs on users' files, which have no splits of their own.

Commit a87380e made `version-1-NAME`. For a new format version, run from the checkout's root:

python -m nwsil.main --config=tests/formats/file_configs.py:NAME \
    --workdir=tests/formats/version-N-NAME

Then make the base's `name` in a `pretrained.json` relative.
Each last phase keeps its checkpoints of steps 4 and 8, so a test can take those steps again.
"""

from nwsil.config import apply_variant, default_config

DATA, BASE = "tests/formats/data", "tests/pretrained/models/qwen2"
SMALL = {"model.embedding_size": 8, "model.hidden_size": 8, "model.dropout": 0.0}
BEAM = {"data.dir": f"{DATA}/pairs.csv", "decode.method": "beam", "decode.beam_size": 2}
RUNS = {
    "pairs": ("text_to_text", SMALL | BEAM | {"model.attention_size": 4}),
    "lora": (
        "text_to_text",
        BEAM
        | {"model.pretrained": BASE, "model.lora_rank": 2, "model.dropout": 0.0}
        | {"model.prompt": "Describe: {source}\\nText:", "data.max_source_length": 48},
    ),
    "captions": ("captioning", SMALL | {"data.dir": f"{DATA}/captions.jsonl", "data.min_count": 1}),
    "sentences": (
        "text",
        SMALL
        | {"data.file": f"{DATA}/sentences.txt", "method": "mle", "val_samples": 4}
        | {"temperatures": "", "critic.embedding_size": 4, "critic.max_width": 2}
        | {"critic.filter_share": 0.02, "critic.hidden_size": 4},
    ),
}
SINCE_VERSION_2 = {
    "chats": (
        "text_to_text",
        {"data.dir": f"{DATA}/chats.jsonl", "model.pretrained": BASE, "model.lora_rank": 2}
        | {"model.dropout": 0.0, "first.learning_rate": 0.003},
    )
}


def get_config(name):
    task, fields = (RUNS | SINCE_VERSION_2)[name]
    shared = {"score_test": False, "log_every": 4, "first.steps": 200, "last.steps": 8}
    shared |= {"first.batch_size": 8, "first.learning_rate": 0.03}
    shared |= {"last.batch_size": 4, "last.validate_every": 4}
    config = default_config(task, first="mle", last="mle")
    return apply_variant(config, name, **{name: shared | fields})
