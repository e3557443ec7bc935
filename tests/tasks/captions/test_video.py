import jax
import numpy as np
import pytest

from nwsil.config import check_config
from tests.training import tiny


def inputs(kind, **fields):
    task = check_config(tiny.config("video", {"p": "mle"}, model__kind=kind, **fields)).load_task()
    found = task.split("val").inputs(np.arange(200))
    return task, found if kind == "mean_pool" else found.features


def test_pooling_is_the_mean_of_the_frames_that_attention_sees_with_their_times():
    (_, pooled), (_, frames) = inputs("mean_pool"), inputs("attention")
    width = pooled.shape[1]
    np.testing.assert_allclose(frames[..., :width].mean(1), pooled, atol=1e-6)
    assert len(np.unique(frames[0, :, width:], axis=0)) == 3


@pytest.mark.parametrize("kind", ["mean_pool", "attention"])
def test_the_control_gives_each_video_the_features_of_another(kind):
    (_, own), (task, shuffled) = inputs(kind), inputs(kind, data__shuffle_features=True)
    assert sorted(x.tobytes() for x in own) == sorted(x.tobytes() for x in shuffled)
    assert np.mean([(x == y).all() for x, y in zip(own, shuffled, strict=True)]) < 0.03
    assert "control" in task.notice


@pytest.mark.parametrize("kind", ["mean_pool", "attention", "transformer"])
def test_each_model_traces_with_self_imitation(kind):
    phase, _ = tiny.phase("video", "wsil-d", model__kind=kind)
    _, state, (after, _) = tiny.traced_step(phase)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)
