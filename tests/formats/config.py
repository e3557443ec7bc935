"""The config of the stored runs. For a new format version, add its run beside the old ones:

python -m nwsil.main --config=tests/formats/config.py --workdir=tests/formats/version-N
"""

from nwsil.config import default_config


def get_config():
    config = default_config("captioning", mle="mle", wsil="sil-d")
    config.update(max_length=12, score_test=False)
    config.data.update(dir="demo", max_eval_images=4)
    config.model.update(embedding_size=8, hidden_size=8, dropout=0.0)
    config.mle.update(steps=300, batch_size=16, learning_rate=0.03)
    config.wsil.update(steps=4, batch_size=4, samples=2, max_inputs=4)
    return config
