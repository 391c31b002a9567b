from streamseg.benchmark.plain_loop import create_eager_predictor, run_plain_loop
from tests.helpers.media import get_synthetic_colon, read_video, write_clip


def test_plain_loop_draws_overlay_on_polyp(segmenter, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 3)
    run_plain_loop(clip, tmp_path / "o.mp4", create_eager_predictor(segmenter), 3)
    red_difference = read_video(tmp_path / "o.mp4")[0][1][..., 0].astype(int) - read_video(clip)[0][1][..., 0]
    polyp = get_synthetic_colon(320, 256).render(1)[1]
    assert red_difference[polyp].mean() < -40 and abs(red_difference[~polyp].mean()) < 5
