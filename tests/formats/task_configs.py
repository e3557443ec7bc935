"""The configs of the stored runs of the other tasks, each of which was made by:

python -m nwsil.main --config=tests/formats/task_configs.py:NAME \
    --workdir=tests/formats/version-N-NAME

The last phase keeps its checkpoints of steps 4 and 8, so a test can take those steps again.
"""

from nwsil.config import apply_variant, default_config

CNN = {"critic.embedding_size": 4, "critic.max_width": 2, "critic.filter_share": 0.02}
CNN |= {"critic.hidden_size": 4}
RUNS = {
    "translation": (
        ("translation", "smoothed", "mixer"),
        {"model.kind": "transformer", "model.heads": 2, "buckets": 1, "max_length": 32}
        | {"data.source_size": 120, "data.target_size": 120, "data.max_eval_sentences": 4},
    ),
    "video": (
        ("video", "mle", "wsil-d"),
        {"model.kind": "attention", "model.attention_size": 4, "data.max_frames": 2}
        | {"data.max_eval_videos": 4, "data.min_count": 150, "last.max_inputs": 4}
        | {"last.imitation.first_rate": 1.0, "last.reward.wasserstein": 1.0},
    ),
    "adversarial": (
        ("text", "mle", "adversarial"),
        CNN
        | {"data.min_count": 60, "model.goal_size": 2, "val_samples": 4, "temperatures": ""}
        | {"last.signal": "rollouts", "last.rollouts": 1, "last.leak.mle_every": 6}
        | {"last.imitation.first_rate": 1.0, "last.imitation.pool_size": 16},
    ),
    "style": (
        ("style", "autoencoder", "wsil-d"),
        CNN
        | {"model.attention_size": 4, "data.max_eval_sentences": 2, "first.beta": 0.5}
        | {"first.word_noise": 0.2, "first.critic.learning_rate": 0.01, "last.anchor_weight": 0.03}
        | {"last.imitation.first_rate": 1.0, "last.imitation.pool_size": 16},
    ),
}


def get_config(name):
    (task, first, last), fields = RUNS[name]
    shared = {"data.dir": "demo", "max_length": 12, "score_test": False, "log_every": 4}
    shared |= {"model.embedding_size": 8, "model.hidden_size": 8, "model.dropout": 0.0}
    shared |= {"first.steps": 300, "first.batch_size": 16, "first.learning_rate": 0.03}
    shared |= {"last.steps": 8, "last.validate_every": 4, "last.batch_size": 4, "last.samples": 2}
    shared |= {"last.select_by": "last"}
    config = default_config(task, first=first, last=last)
    return apply_variant(config, name, **{name: shared | fields})
