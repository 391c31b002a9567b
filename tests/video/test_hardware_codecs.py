import time
from contextlib import closing

import av
import numpy as np
import pytest

from streamseg.sources import open_source
from streamseg.video import acceleration
from streamseg.video.acceleration import Encoder, choose_encoder, get_x264_encoder
from tests.helpers.media import get_synthetic_colon, read_video, write_clip


@pytest.mark.parametrize(("quantiser", "is_selected"), [("10", True), ("45", False)])
def test_choose_encoder_requires_sufficient_quality(quantiser, is_selected, monkeypatch):
    # On this clock the first trial takes 1 second and the second takes 9.
    monkeypatch.setattr(time, "perf_counter", iter([0, 1, 1, 10]).__next__)
    sample = av.VideoFrame.from_ndarray(get_synthetic_colon(320, 256).render(1)[0], "rgb24").reformat(
        format="yuv420p"
    )
    candidate = Encoder("libx264", {"preset": "ultrafast", "qp": quantiser})
    assert choose_encoder(sample, [Encoder("h264_absent", {}), candidate]) == (
        candidate if is_selected else get_x264_encoder(256)
    )


def test_hardware_codec_probe_changes_no_frame(cli, monkeypatch, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 30)
    monkeypatch.setattr(acceleration, "MIN_TRIAL_PIXEL_COUNT", 0)
    with closing(open_source(clip)) as source:
        for frame, (_, rgb) in zip(source.frames(), read_video(clip), strict=True):
            assert np.abs(frame.picture.to_rgb().astype(int) - rgb).mean() < 2
    assert cli("run", clip, "-o", tmp_path / "o.mp4")[0] == 0 and len(read_video(tmp_path / "o.mp4")) == 30
