"""Every supported recording format gives the reference masks, and an output with the same video and audio."""

import io
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pydicom
import pytest
from PIL import Image

import streamseg
from streamseg import StreamsegError
from streamseg.sources import open_source
from tests.helpers.media import (
    compute_mask_dice,
    needs_ffmpeg,
    read_masks,
    read_video,
    run_ffmpeg,
    write_clip,
)

pytestmark = needs_ffmpeg


TONE = "-f lavfi -i sine=440:d=0.8:r=48000"


X264 = "-c:v libx264 -crf 12 -preset veryfast"


VARIABLE_RATE_FILTER = r"settb=1/1000,setpts=N*40+mod(N*N\,7)*5"


FORMATS = {
    "bt709.mp4": f"-vf scale=out_color_matrix=bt709 -colorspace bt709 {X264}",
    "full-range.mp4": f"-vf scale=out_range=pc -color_range pc -pix_fmt yuvj420p {X264}",
    "ten-bit-422.mov": f"-pix_fmt yuv422p10le {X264}",
    "prores.mov": f"{TONE} -c:v prores -c:a pcm_s16le",
    "hevc.mp4": f"{TONE} -c:v libx265 -preset ultrafast -x265-params log-level=none:crf=12 -c:a aac",
    "rgba.mov": "-c:v png -pix_fmt rgba",
    "program.mpg": f"{TONE} -c:v mpeg2video -q:v 2 -bf 2 -c:a mp2",
    "transport.ts": f"{TONE} -c:v mpeg2video -q:v 2 -c:a ac3 -output_ts_offset 5000",
    "h264.ts": f"{TONE} {X264} -c:a aac",
    "windows.wmv": f"{TONE} -c:v wmv2 -q:v 2 -c:a wmav2",
    "mjpeg.avi": f"{TONE} -c:v mjpeg -q:v 2 -c:a pcm_s16le",
    "b-frames.avi": X264,
    "xvid.avi": f"{TONE} -c:v mpeg4 -q:v 2 -bf 2 -c:a mp3",
    "slow-mp3.avi": f"{TONE} -c:v mjpeg -q:v 2 -c:a mp3 -ar 11025",
    "matroska.mkv": f"{TONE} {X264} -c:a libvorbis",
    "raw.h264": X264,
    "raw.mjpeg": "-q:v 2",
    "anamorphic.mp4": f"-vf setsar=16/11 {X264}",
    "ntsc.mp4": f"-vf settb=1/30000,setpts=N*1001 -r 30000/1001 {X264}",
    "variable.mp4": f"-vf {VARIABLE_RATE_FILTER} -enc_time_base 1/1000 -fps_mode passthrough {X264}",
}


@pytest.fixture(scope="module")
def reference_clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clean") / "clean.mp4", 20)


@pytest.fixture(scope="module")
def reference_masks(reference_clip, segmenter):
    return [result.mask for result in segmenter.stream(reference_clip)]


@pytest.fixture
def run_recording(segmenter, tmp_path):
    def run(path, **options):
        output, masks = tmp_path / "out.mp4", tmp_path / "masks"
        summary = streamseg.run(path, output, masks=masks, segmenter=segmenter, **options)
        return output, read_masks(masks), summary

    return run


def assert_same_image(output, reference_clip):
    for (_, overlay), (_, original) in zip(read_video(output), read_video(reference_clip), strict=True):
        # The top rows hold no outline.
        difference = overlay[10:60, 80:240].astype(int) - original[10:60, 80:240]
        assert np.abs(difference.mean(axis=(0, 1))).max() < 3 and np.abs(difference).mean() < 4


def read_audio(path):
    return np.frombuffer(run_ffmpeg("-i", path, "-vn", "-ac", 1, "-ar", 8000, "-f", "f32le", "-"), np.float32)


@pytest.mark.parametrize("name", FORMATS)
def test_run_supports_recording_format(name, reference_clip, reference_masks, run_recording, tmp_path):
    source = tmp_path / name
    run_ffmpeg("-i", reference_clip, *FORMATS[name].split(), "-metadata", "title=Jane Doe", source)
    output, masks, summary = run_recording(source)

    assert min(map(compute_mask_dice, masks, reference_masks)) > 0.96 and summary["damage"]["frames"] == 0
    assert_same_image(output, reference_clip)
    assert b"Jane Doe" not in output.read_bytes()
    times = np.array([seconds for seconds, _ in read_video(output)])
    irregular = name in {"ntsc.mp4", "variable.mp4", "slow-mp3.avi"}
    expected = [seconds for seconds, _ in read_video(source if irregular else reference_clip)]
    assert times - times[0] == pytest.approx(expected, abs=1e-4) and times[0] < 0.1
    with av.open(output) as written:
        video = written.streams.video[0]
        assert (video.cctx.name, video.cctx.format.name) == ("h264", "yuv420p")
        assert video.sample_aspect_ratio == (Fraction(16, 11) if name == "anamorphic.mp4" else 1)
        codecs = [track.cctx.codec.canonical_name for track in written.streams.audio]
    assert codecs in ([["aac"], ["mp3"]] if TONE in FORMATS[name] else [[]])
    if codecs:
        audio = read_audio(output)
        assert len(audio) / 8000 == pytest.approx(0.8, abs=0.25 if "slow" in name else 0.08)
        assert np.abs(np.fft.rfft(audio)).argmax() * 8000 / len(audio) == pytest.approx(440, abs=3)


@pytest.mark.parametrize("unknown", [0, 1])
def test_run_skips_undecodable_track(unknown, reference_clip, reference_masks, run_recording, tmp_path):
    source = tmp_path / "two.mkv"
    run_ffmpeg(
        "-i", reference_clip, "-map", 0, "-map", 0, "-c", "copy", f"-c:{unknown}", "mpeg2video", source
    )
    source.write_bytes(source.read_bytes().replace(b"V_MPEG2", b"V_OTHER"))
    assert compute_mask_dice(run_recording(source)[1], reference_masks) > 0.99


@pytest.mark.parametrize("name", ["late.ts", "late.mpg"])
def test_run_keeps_audio_that_starts_late(name, run_recording, tmp_path):
    image = "-f lavfi -i testsrc=s=96x96:r=25:d=15 -itsoffset 14"
    run_ffmpeg(*f"{image} {TONE} -c:v mpeg2video -c:a mp2".split(), tmp_path / name)
    output, _, _ = run_recording(tmp_path / name)
    with av.open(output) as written:
        audible_times = [
            frame.time for frame in written.decode(audio=0) if np.abs(frame.to_ndarray()).max() > 0.05
        ]
    assert (audible_times[0], audible_times[-1]) == pytest.approx((14, 14.8), abs=0.1)


def test_run_ignores_non_utf8_title(reference_clip, reference_masks, run_recording, tmp_path):
    source = tmp_path / "titled.mkv"
    titles = [word for part in ("", ":s:v", ":s:a") for word in (f"-metadata{part}", "title=M?ller")]
    run_ffmpeg("-i", reference_clip, *TONE.split(), "-c:v", "copy", "-c:a", "aac", *titles, source)
    source.write_bytes(source.read_bytes().replace(b"M?ller", "Müller".encode("latin-1")))
    output, masks, _ = run_recording(source)
    assert compute_mask_dice(masks, reference_masks) > 0.99 and b"ller" not in output.read_bytes()


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_run_applies_rotation_metadata(degrees, reference_clip, reference_masks, run_recording, tmp_path):
    source = tmp_path / "turned.mp4"
    with av.open(source, "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "10"})
        stream.cctx.width, stream.cctx.height = (320, 256) if degrees == 180 else (256, 320)
        stream.set_display_rotation(degrees)
        for _, rgb in read_video(reference_clip):
            rotated = np.ascontiguousarray(np.rot90(rgb, -degrees // 90))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rotated, "rgb24")))
        container.mux(stream.encode(None))
    output, masks, _ = run_recording(source)
    assert compute_mask_dice(masks, reference_masks) > 0.97
    # FFmpeg's own program turns the input upright, and must find nothing to turn in the output.
    decoded = [
        np.frombuffer(run_ffmpeg("-i", path, "-f", "rawvideo", "-"), np.uint8) for path in (source, output)
    ]
    assert cv2.absdiff(*decoded).mean() < 3


@pytest.mark.parametrize(
    ("name", "codec"),
    [("576i.ts", "-c:v mpeg2video -q:v 2 -flags +ilme+ildct -top 1"), ("tape.dv", "-pix_fmt yuv420p")],
)
def test_run_deinterlaces_video(name, codec, run_recording, tmp_path):
    fields = write_clip(tmp_path / "fields.mp4", 16, (720, 576), 50)
    order = "top" if name == "576i.ts" else "bottom"
    motion_filter = f"scroll=h=0.01,tinterlace=interleave_{order}"
    run_ffmpeg("-i", fields, "-vf", motion_filter, *codec.split(), tmp_path / name)
    output, masks, _ = run_recording(tmp_path / name)

    def measure_combing(path):
        rgb = read_video(path)[4][1].astype(float)
        return np.abs(rgb[1:-1] - (rgb[:-2] + rgb[2:]) / 2).mean()

    assert len(masks) == 8 and all(mask.any() for mask in masks)
    assert measure_combing(output) < measure_combing(tmp_path / name) / 3
    assert [seconds for seconds, _ in read_video(output)] == pytest.approx([index / 25 for index in range(8)])


def test_run_pads_odd_size_video_but_not_masks(reference_clip, run_recording, tmp_path):
    run_ffmpeg(
        "-i", reference_clip, "-vf", "format=yuv444p,crop=319:255:0:0", "-c:v", "ffv1", tmp_path / "odd.mkv"
    )
    output, masks, _ = run_recording(tmp_path / "odd.mkv")
    assert masks[0].shape == (255, 319)
    assert_same_image(output, reference_clip)


def test_run_handles_size_change_in_concatenated_recordings(run_recording, tmp_path):
    parts = [write_clip(tmp_path / f"{width}.ts", 10, (width, 256)).read_bytes() for width in (320, 400)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    output, masks, _ = run_recording(tmp_path / "joined.ts")
    assert [mask.shape[1] for mask in masks] == [320] * 10 + [400] * 10
    frames = read_video(output)
    assert [seconds for seconds, _ in frames] == pytest.approx([index / 25 for index in range(20)])
    assert frames[-1][1].shape == (256, 320, 3) and frames[-1][1][:15].max() < 10


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "-c:v libx264 -g 1"), ("a.ts", "-c:v mpeg2video -g 1 -q:v 2")]
)
def test_run_reports_and_skips_only_corrupt_frames(
    name, codec, reference_clip, reference_masks, run_recording, tmp_path
):
    source = tmp_path / name
    run_ffmpeg("-i", reference_clip, *codec.split(), source)
    content = bytearray(source.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 3000] = np.random.default_rng(0).bytes(3000)
    source.write_bytes(content)
    _, masks, summary = run_recording(source)
    assert 1 <= summary["damage"]["frames"] <= 3 and 0.25 < summary["damage"]["at_seconds"][0] < 0.5
    assert len(masks) >= 18
    assert compute_mask_dice(masks[:7] + masks[-7:], reference_masks[:7] + reference_masks[-7:]) > 0.96


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wmv", "wmv2"), ("a.mkv", "mjpeg"), ("a.ts", "mpeg2video"), ("a.avi", "mjpeg")]
)
def test_run_counts_missing_frames(name, codec, run_recording, tmp_path):
    source = tmp_path / name
    run_ffmpeg("-i", write_clip(tmp_path / "long.mp4", 60), "-c:v", codec, "-g", 1, "-q:v", 2, source)
    content = bytearray(source.read_bytes())
    tenth = len(content) // 10
    content[5 * tenth : 6 * tenth] = bytes(tenth)
    source.write_bytes(content)
    _, masks, summary = run_recording(source)
    assert len(masks) < 58 and 0 <= summary["damage"]["frames"] - (60 - len(masks)) <= 2


def test_run_keeps_audio_across_format_change(reference_clip, run_recording, tmp_path):
    parts = [
        run_ffmpeg(
            "-i",
            reference_clip,
            *TONE.split(),
            "-c:v",
            "copy",
            "-c:a",
            "mp2",
            *change.split(),
            "-f",
            "mpegts",
            "-",
        )
        for change in ("-ac 2", "-ac 1 -ar 44100")
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    output, masks, _ = run_recording(tmp_path / "joined.ts")
    assert len(masks) == 40 and len(read_audio(output)) / 8000 == pytest.approx(1.6, abs=0.15)


@pytest.mark.parametrize("codec", ["aac", "pcm_s16le"])
@pytest.mark.parametrize("late", ["audio", "video"])
def test_run_keeps_late_track_synchronised(late, codec, reference_clip, run_recording, tmp_path):
    inputs = {"video": ["-i", reference_clip], "audio": TONE.split()}
    inputs[late] = ["-itsoffset", 0.6, *inputs[late]]
    run_ffmpeg(*inputs["video"], *inputs["audio"], "-c:v", "copy", "-c:a", codec, tmp_path / "late.mkv")
    output, _, _ = run_recording(tmp_path / "late.mkv")
    with av.open(output) as container:
        starts = {stream.type: float(stream.start_time * stream.time_base) for stream in container.streams}
    assert starts.pop(late) - starts.popitem()[1] == pytest.approx(0.6, abs=0.05)


def test_fixed_crop_handles_smaller_frame(segmenter, tmp_path):
    parts = [write_clip(tmp_path / f"{width}.ts", 5, (width, 256)).read_bytes() for width in (400, 320)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    results = streamseg.Segmenter(crop=(10, 0, 380, 256)).stream(tmp_path / "joined.ts")
    assert [(result.region.width, result.view.width) for result in results] == [(380, 380)] * 5 + [
        (320, 0)
    ] * 5


def write_dicom(path, syntax, fragments, **attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.VideoEndoscopicImageStorage, "1.2.3"
    dataset.PatientName = "Doe^Jane"
    dataset.add_new("PixelData", "OB", pydicom.encaps.encapsulate(fragments, has_bot=False))
    dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize(
    ("syntax", "encoding"),
    [
        (pydicom.uid.MPEG4HP41F, "-c copy -f mp4"),
        (pydicom.uid.MPEG2MPML, "-c:v mpeg2video -q:v 2 -f mpeg2video"),
    ],
)
def test_run_reads_dicom_video(syntax, encoding, reference_clip, reference_masks, run_recording, tmp_path):
    run_ffmpeg("-i", reference_clip, *encoding.split(), tmp_path / "stream")
    stream = (tmp_path / "stream").read_bytes()
    fragments = [stream[start : start + 20_000] for start in range(0, len(stream), 20_000)]
    output, masks, _ = run_recording(write_dicom(tmp_path / "IM0001", syntax, fragments))
    assert compute_mask_dice(masks, reference_masks) > 0.97 and b"Doe" not in output.read_bytes()
    (tmp_path / "cut").write_bytes((tmp_path / "IM0001").read_bytes()[:-30_000])
    with pytest.raises(StreamsegError, match="is truncated"):
        run_recording(tmp_path / "cut", force=True)


def test_dicom_error_names_unsupported_syntax(run_recording, tmp_path):
    with pytest.raises(StreamsegError, match="JPEG 2000"):
        run_recording(write_dicom(tmp_path / "a.dcm", pydicom.uid.JPEG2000, [b"jpeg"]))


def read_timing(path):
    with closing(open_source(path)) as source:
        return [frame.pts for frame in source.frames()], source.pixel_aspect


@pytest.mark.parametrize(
    ("has_own_values", "expected_rate", "expected_aspect"), [(False, 50, Fraction(4, 3)), (True, 25, 1)]
)
def test_dicom_attributes_apply_only_where_stream_has_none(
    has_own_values, expected_rate, expected_aspect, reference_clip, tmp_path
):
    flag = int(has_own_values)
    encoding = (
        f"-vf setsar={flag} -c:v libx265 -preset ultrafast -x265-params log-level=0:vui-timing-info={flag}"
    )
    stream = run_ffmpeg("-i", reference_clip, *encoding.split(), "-f", "hevc", "-")
    path = write_dicom(
        tmp_path / "a.dcm", pydicom.uid.HEVCMP51, [stream], FrameTime=20, PixelAspectRatio=[3, 4]
    )
    assert read_timing(path) == ([Fraction(index, expected_rate) for index in range(20)], expected_aspect)


@pytest.mark.parametrize(
    ("attributes", "expected_times_ms"),
    [
        ({"FrameTime": "33.3"}, [0, 33.3, 66.6, 99.9]),
        ({"FrameTime": 0, "CineRate": 10}, [0, 100, 200, 300]),
        ({"FrameTimeVector": [0, 20, 100, 40]}, [0, 20, 120, 160]),
        ({"FrameTime": None}, [0, 40, 80, 120]),
    ],
)
def test_multi_frame_jpeg_dicom(
    attributes, expected_times_ms, reference_clip, reference_masks, run_recording, tmp_path
):
    fragments = []
    for _, rgb in read_video(reference_clip)[:4]:
        Image.fromarray(rgb).save(encoded := io.BytesIO(), "JPEG", quality=95)
        fragments += [encoded.getvalue()[:1000], encoded.getvalue()[1000:]]
    attributes = attributes | {"NumberOfFrames": 4, "PixelAspectRatio": [3, 4]}
    path = write_dicom(tmp_path / "a.dcm", pydicom.uid.JPEGBaseline8Bit, fragments, **attributes)
    output, masks, _ = run_recording(path)
    assert compute_mask_dice(masks, reference_masks[:4]) > 0.95
    times, aspect = read_timing(output)
    assert [1000 * float(time) for time in times] == pytest.approx(expected_times_ms, abs=0.1)
    assert aspect == Fraction(4, 3)


@pytest.mark.parametrize(
    ("dispositions", "expected_width"), [(("0", "default"), 160), (("default", "0"), 320), (("0", "0"), 320)]
)
def test_default_video_track_is_preferred_to_largest(dispositions, expected_width, reference_clip, tmp_path):
    tracks = f"-map 0 -map 0 -s:v:1 160x128 -disposition:0 {dispositions[0]} -disposition:1 {dispositions[1]}"
    run_ffmpeg("-i", reference_clip, *tracks.split(), "-frames:v", 2, tmp_path / "two.mkv")
    with closing(open_source(tmp_path / "two.mkv")) as source:
        assert next(source.frames()).picture.bounds.width == expected_width


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_is_tone_mapped(transfer, reference_clip, reference_masks, run_recording, tmp_path):
    conversion = (
        "setparams=colorspace=smpte170m:color_primaries=bt709:color_trc=bt709:range=tv,"
        f"zscale=p=2020:t={transfer}:m=2020_ncl:npl=203,format=yuv420p10le"
    )
    run_ffmpeg("-i", reference_clip, "-vf", conversion, *X264.split(), tmp_path / "hdr.mp4")
    output, masks, _ = run_recording(tmp_path / "hdr.mp4")
    assert compute_mask_dice(masks, reference_masks) > 0.95
    assert_same_image(output, reference_clip)
    with av.open(output) as container:
        assert next(container.decode(video=0)).color_trc == 1  # BT.709
