import torch

from streamseg.training.losses import compute_segmentation_loss


def test_segmentation_loss_is_zero_for_target_and_penalises_false_pixel():
    target_mask = torch.zeros(2, 1, 32, 32)
    target_mask[0, :, 8:20, 8:20] = 1
    right = 60 * target_mask - 30
    wrong = right.clone()
    wrong[1, 0, 3, 3] = 5
    options = {"boundary_weight": 3, "presence_weight": 0.1}
    assert compute_segmentation_loss(right, target_mask, **options) < 1e-4
    assert (
        compute_segmentation_loss(wrong, target_mask, **options)
        > 0.1
        > 10 * compute_segmentation_loss(wrong, target_mask)
    )
