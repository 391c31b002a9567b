import numpy as np
import pytest

from tests.helpers.standins import create_disc_masks, write_predictions, write_video_directories


@pytest.fixture
def videos(tmp_path):
    """A data set, and predictions that are two pixels off."""
    target_masks = {
        "a": create_disc_masks(6, clean={0}),
        "b": create_disc_masks(4),
        "c": create_disc_masks(3, clean=range(3)),
    }
    predicted_masks = {name: [np.roll(mask, 2, 1) for mask in masks] for name, masks in target_masks.items()}
    return write_video_directories(tmp_path / "set", target_masks), write_predictions(
        tmp_path / "saved", predicted_masks
    )
