"""A decoded video frame, scaled and drawn on without leaving yuv420p."""

from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from streamseg.types import Box, Colour, FloatMap, ImageBuffer, Layer, Pixels
from streamseg.video.scaling import resize_image

BT709 = 1  # FFmpeg's number for this matrix, and for these primaries and this transfer curve
# The luma coefficients of red and blue. As in FFmpeg, untagged video is BT.601.
_LUMA_COEFFICIENTS = {BT709: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601_COEFFICIENTS = (0.299, 0.114)
_COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
_ACCURATE_INTERPOLATION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class YuvImage:
    """An `ImageBuffer` backed by an upright, limited-range yuv420p frame."""

    def __init__(self, frame: av.VideoFrame) -> None:
        self.frame = frame
        self.bounds = Box(0, 0, frame.width, frame.height)
        self._to_yuv, self._to_rgb = _compute_colour_matrices(frame.colorspace)
        self._planes = [
            np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
            for plane in frame.planes
        ]

    @classmethod
    def from_image(cls, image: ImageBuffer) -> "YuvImage":
        if isinstance(image, YuvImage):
            return image
        rgb = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image.to_rgb()), "rgb24")
        return cls(rgb_to_yuv(rgb))

    def crop_and_resize(self, region: Box, width: int, height: int, *, smooth: bool = True) -> Pixels:
        chroma_slices = (
            slice(region.y // 2, (region.bottom + 1) // 2),
            slice(region.x // 2, (region.right + 1) // 2),
        )
        crops = (
            plane[part]
            for plane, part in zip(self._planes, (region.slices, chroma_slices, chroma_slices), strict=True)
        )
        return cv2.transform(
            cv2.merge([resize_image(part, width, height, smooth=smooth) for part in crops]), self._to_rgb
        )

    def to_rgb(self) -> Pixels:
        return (
            VideoReformatter()
            .reformat(self.frame, format="rgb24", interpolation=_ACCURATE_INTERPOLATION)
            .to_ndarray()
        )

    def copy(self, *, even: bool = False) -> "YuvImage":
        """Return a copy. `even` pads an odd width or height by repeating the last column or row."""
        width, height = (side + side % 2 * even for side in self.bounds[2:])
        frame = av.VideoFrame(width, height, "yuv420p")
        copy_colour_tags(self.frame, frame)
        copy = YuvImage(frame)
        for source, target in zip(self._planes, copy._planes, strict=True):
            rows, columns = np.subtract(target.shape, source.shape).tolist()
            cv2.copyMakeBorder(source, 0, rows, 0, columns, cv2.BORDER_REPLICATE, target)
        return copy

    def get_layers(self, colour: Colour) -> list[Layer]:
        values = (self._to_yuv @ (*colour, 1)).round().tolist()
        return [
            Layer(plane, step, (value,))
            for plane, step, value in zip(self._planes, (1, 2, 2), values, strict=True)
        ]


def rgb_to_yuv(frame: av.VideoFrame) -> av.VideoFrame:
    converted = VideoReformatter().reformat(
        frame,
        format="yuv420p",
        dst_colorspace=Colorspace.ITU709,
        dst_color_range=ColorRange.MPEG,
        interpolation=_ACCURATE_INTERPOLATION,
        threads=1,
    )
    converted.color_primaries = converted.color_trc = BT709
    return converted


def copy_colour_tags(source: av.VideoFrame, target: object) -> None:
    for tag in _COLOUR_TAGS:
        setattr(target, tag, getattr(source, tag))


@cache
def _compute_colour_matrices(colorspace: int) -> tuple[FloatMap, FloatMap]:
    """Return the 3×4 affine maps from RGB to limited-range YUV, and back."""
    red, blue = _LUMA_COEFFICIENTS.get(colorspace, _BT601_COEFFICIENTS)
    luma = np.array([red, 1 - red - blue, blue])
    forward = np.eye(4)
    forward[0, :3] = 219 / 255 * luma
    forward[1, :3] = 112 / 255 * ((0, 0, 1) - luma) / (1 - blue)
    forward[2, :3] = 112 / 255 * ((1, 0, 0) - luma) / (1 - red)
    forward[:3, 3] = 16, 128, 128
    return forward[:3], np.linalg.inv(forward)[:3]
