"""Small data sets in the layouts of the real ones, with masks that differ sharply from frame to frame."""

from fractions import Fraction

import av
import cv2
import numpy as np
from PIL import Image, TiffImagePlugin


def create_disc_mask(index, shape=(48, 64), radius=7):
    """A disc that jumps clear of where it was in the frame before."""
    height, width = shape
    centre = (width // 5 + index % 3 * (width * 3 // 10), height // 4 + index * 7 % (height // 2))
    return cv2.circle(np.zeros(shape, np.uint8), centre, radius + index % 2, 1, -1).astype(bool)


def create_disc_masks(count, shape=(48, 64), clean=()):
    return [create_disc_mask(index, shape) & (index not in clean) for index in range(count)]


def render_frame(mask):
    """A dim frame with the polyp in white, which `build_brightness_network` detects."""
    return np.where(mask[..., None], (250, 240, 235), (70, 30, 20)).astype(np.uint8)


def create_textured_frame(seed, shape=(240, 320)):
    """A frame that no other seed's resembles."""
    generator = np.random.default_rng(seed)
    waves = sum(
        cv2.resize(generator.random((cells, cells)), shape[::-1], interpolation=cv2.INTER_CUBIC)
        for cells in (6, 40)
    )
    return (waves[..., None] * (70, 40, 30) + 20).clip(0, 255).astype(np.uint8)


def build_brightness_network():
    import torch

    network = torch.nn.Conv2d(3, 1, 1)
    with torch.no_grad():
        network.weight.fill_(2)
        network.bias.fill_(-2.5)
    return network


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels).save(path)
    return path


def save_all(root, pattern, images, start=0):
    for number, pixels in enumerate(images, start):
        save(root / pattern.format(number), pixels)


def save_pairs(root, frame_pattern, mask_pattern, masks, start=0):
    save_all(root, frame_pattern, map(render_frame, masks), start)
    if mask_pattern:
        save_all(root, mask_pattern, masks, start)


def save_mistagged_tiff(path, rgb):
    """Three samples a pixel, tagged BlackIsZero, as in CVC-ClinicDB."""
    save(path, rgb)
    entry = TiffImagePlugin.PHOTOMETRIC_INTERPRETATION.to_bytes(2, "little") + b"\x03\0\x01\0\0\0"
    data = path.read_bytes()
    assert data.count(entry + b"\x02") == 1
    path.write_bytes(data.replace(entry + b"\x02", entry + b"\x01"))


def save_wmv(path, images, rate=30, pause_at=None):
    """After frame `pause_at` the clock jumps, so pairing by time would go wrong."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("wmv2", rate=rate, options={"qmax": "2"})
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        for index, rgb in enumerate(images):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts = index + 3 * (pause_at is not None and index > pause_at)
            frame.time_base = Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_video_clinicdb(root):
    """Gives each video's masks by its name."""
    target_masks = {
        "1": create_disc_masks(12, clean={0, 1}),
        "2": create_disc_masks(5, clean={4}),
        "10": create_disc_masks(7),
    }
    for clip, masks in target_masks.items():
        directory = root / "CVC-VideoClinicDBtrain_valid" / clip
        save_pairs(directory, clip + "-{}.png", clip + "-{}_mask.png", masks)
    return target_masks


def write_asu_mayo(root):
    target_masks = {
        "ShortVD_np_5": create_disc_masks(6, clean=range(6)),
        "shortVD_wp_4": create_disc_masks(12, clean={0, 7}),
        "ShortVD_wp_66_V2": create_disc_masks(11, (72, 128)),
        "ShortVD_wp_68Part1of3": create_disc_masks(4),
    }
    for name, masks in target_masks.items():
        directory = root / "TrainingSet_NewGT" / name
        save_wmv(directory / f"{name}.wmv", list(map(render_frame, masks)), pause_at=8)
        if "_wp_" in name:
            save_all(directory, f"GT/{name}_frame_{{}}_GT.tiff", masks, start=1)
    return target_masks


def write_video_directories(root, target_masks):
    for name, masks in target_masks.items():
        save_pairs(root / name, "images/{}.png", "masks/{}.png", masks)
    return root


def write_predictions(root, predicted_masks):
    for name, maps in predicted_masks.items():
        save_all(root / name, "{}.png", maps)
    return root
