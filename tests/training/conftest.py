import pytest
from PIL import Image

from tests.helpers.media import get_synthetic_colon


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Ten videos in train/, and a test/ that cannot be read."""
    root = tmp_path_factory.mktemp("set")
    for video in range(10):
        for frame in range(2):
            rgb, mask = get_synthetic_colon(160, 128).render(video * 0.6 + frame * 0.1)
            for kind, pixels in {"images": rgb, "masks": mask}.items():
                directory = root / "train" / f"seq{video}" / kind
                directory.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(directory / f"{frame}.png")
    (root / "test" / "images").mkdir(parents=True)
    (root / "test" / "images" / "0.png").write_text("never opened")
    return root
