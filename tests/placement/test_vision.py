"""torchvision's own operators in half precision."""

import pytest
import torch
from here import KIND, TORCH, g

torchvision = pytest.importorskip("torchvision")
ops = torchvision.ops
pytestmark = pytest.mark.only("cuda")


def boxes(dtype):
    return torch.tensor([[0, 0, 2, 2], [1, 1, 3, 3]], dtype=dtype, device=KIND)


# Each takes an image, and the dtype of its other operands.
CALLS = {
    "roi_align": lambda image, dtype: ops.roi_align(image, [boxes(dtype)], 2),
    "roi_pool": lambda image, dtype: ops.roi_pool(image, [boxes(dtype)], 2),
    "ps_roi_align": lambda image, dtype: ops.ps_roi_align(image, [boxes(dtype)], 2),
    "ps_roi_pool": lambda image, dtype: ops.ps_roi_pool(image, [boxes(dtype)], 2),
    "deform_conv2d": lambda image, dtype: ops.deform_conv2d(image, g(1, 2, 4, 4).to(dtype), g(1, 4, 1, 1).to(dtype)),
    "nms": lambda image, dtype: ops.nms(boxes(dtype), image.flatten()[:2], 0.5),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_autocast_takes_a_mixture(name, dtype):
    image = g(1, 4, 4, 4, dtype=dtype, requires_grad=True)
    with torch.autocast(KIND, dtype):
        result = CALLS[name](image, torch.float32)
    assert (result.device.type, result.dtype) == (KIND, torch.int64 if name == "nms" else dtype)
    if name != "nms":
        result.sum().backward()
        assert image.grad.dtype is dtype


@pytest.mark.parametrize("name", CALLS)
def test_float16_has_kernels_and_bfloat16_has_none(name):
    assert CALLS[name](g(1, 4, 4, 4).half(), torch.float16).is_cuda
    if TORCH <= (2, 11):
        with pytest.raises(RuntimeError, match="not implemented for 'BFloat16'"):
            CALLS[name](g(1, 4, 4, 4).bfloat16(), torch.bfloat16)


def test_a_detector_trains_under_autocast():
    sizes = {"min_size": 64, "max_size": 64, "box_batch_size_per_image": 4}
    model = torchvision.models.get_model("fasterrcnn_mobilenet_v3_large_fpn", weights_backbone=None, **sizes).to(KIND)
    wanted = {"boxes": boxes(torch.float32) * 16, "labels": torch.ones(2, dtype=torch.long, device=KIND)}
    with torch.autocast(KIND, torch.bfloat16):
        loss = sum(model([g(3, 64, 64)] * 2, [wanted] * 2).values())
    loss.backward()
    assert (loss.is_cuda, loss.isfinite().item()) == (True, True)
