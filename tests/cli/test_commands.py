"""The `demo` and `models` commands."""

import numpy as np

from tests.helpers.media import get_synthetic_colon, read_video


def test_demo_detects_polyp_in_every_frame(cli, tmp_path):
    assert cli("demo", "-o", tmp_path / "demo.mp4")[0] == 0
    frames = read_video(tmp_path / "demo.mp4")
    assert len(frames) == 150
    for seconds, rgb in frames:
        outline = np.argwhere(rgb[..., 1].astype(int) - rgb[..., 0] > 80)
        polyp = np.argwhere(get_synthetic_colon(720, 576).render(seconds)[1])
        assert (
            np.abs(outline.min(0) - polyp.min(0)).max() < 25
            and np.abs(outline.max(0) - polyp.max(0)).max() < 25
        )


def test_models_lists_default_model_with_terms(cli):
    code, output_directory, _ = cli("models")
    assert (
        code == 0
        and "polyp-fast (default)" in output_directory
        and "Research and education" in output_directory
    )
