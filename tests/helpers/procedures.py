"""Recordings that enter and leave the body."""

import av
import cv2
from skimage import data as sample_images

from tests.helpers.media import get_synthetic_colon

SIZE = 320, 256
IN_BODY = [False] * 4 + [True] * 6 + [False] * 3 + [True] * 2


def load_portrait():
    return cv2.resize(sample_images.astronaut(), SIZE, interpolation=cv2.INTER_AREA)


def render_procedure():
    portrait = load_portrait()
    return [
        get_synthetic_colon(*SIZE).render(2 + i / 25)[0] if in_body else portrait
        for i, in_body in enumerate(IN_BODY)
    ]


def write_procedure(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "10", "preset": "ultrafast"})
        stream.cctx.width, stream.cctx.height = SIZE
        for rgb in render_procedure():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode(None))
    return path
