"""Which release of an add-on goes with which torch."""

import pytest
from packaging.version import Version

from accelenv.knowledge.add_ons import release_for, torch_for


@pytest.mark.parametrize(
    ("add_on", "torch", "wanted"),
    [
        ("torchvision", "1.13.1", "==0.14.*"),
        ("torchvision", "2.12.0+cpu", "==0.27.*"),
        ("torchaudio", "1.13.1", "==0.13.*"),
        ("torchaudio", "2.12.0", ">=2.11"),
        ("xformers", "2.4.1", "==0.0.28.post1"),
        ("xformers", "1.9.0", None),
        ("torchcodec", "2.7.1", ">=0.3,<0.6"),
        ("intel-extension-for-pytorch", "2.9.0", None),
        ("unknown", "2.9.0", None),
    ],
)
def test_release_for_a_torch(add_on, torch, wanted):
    assert release_for(add_on, Version(torch)) == (wanted and add_on + wanted)


@pytest.mark.parametrize(("minor", "torch"), [(2, None), (14, "1.13"), (15, "2.0"), (25, "2.10"), (26, None)])
def test_torch_for_a_torchvision(minor, torch):
    assert torch_for("torchvision", 0, minor) == torch
