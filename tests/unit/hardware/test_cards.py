"""The names and sizes that `simulate` takes, and the build of torch that it assumes for a card."""

import pytest

from accelenv.base.errors import BadInput
from accelenv.hardware import cards
from accelenv.simulation.card import advice_on_a_build, assumed_build, memory_in_bytes
from support.locks import SHIPPED

GIB = 1 << 30


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4G", 4 * GIB),
        ("4GB", 4 * GIB),
        ("4 GiB", 4 * GIB),
        ("1.5g", 3 * GIB // 2),
        ("512M", GIB // 2),
        ("1073741824", GIB),
    ],
)
def test_sizes(text, size):
    assert memory_in_bytes(text) == size


@pytest.mark.parametrize("text", ["", "0", "0G", "-4G", "G", "4X", "nan", "1e9", "4,5G", "9" * 400, "99999T", "4"])
def test_nonsense_sizes(text):
    with pytest.raises(BadInput, match="has no unit" if text == "4" else "not a size"):
        memory_in_bytes(text)


@pytest.mark.parametrize(
    ("typed", "name", "gibibytes", "others"),
    [
        ("rtx4090", "NVIDIA GeForce RTX 4090", 24, []),
        ("4090", "NVIDIA GeForce RTX 4090", 24, []),
        ("RTX_4090 mobile", "NVIDIA GeForce RTX 4090 Laptop GPU", 16, []),
        ("nvidia-tesla-t4", "Tesla T4", 16, []),
        ("mx 150", "NVIDIA GeForce MX150", 2, []),
        ("a10g", "NVIDIA A10G", 24, []),
        ("A6000", "NVIDIA RTX A6000", 48, []),
        ("A100", "NVIDIA A100-SXM4-80GB", 80, [40]),
        ("A100-40G", "NVIDIA A100-SXM4-40GB", 40, []),
        ("v100 pcie", "Tesla V100-PCIE-32GB", 32, [16]),
        ("H100PCIe", "NVIDIA H100 PCIe", 80, []),
        ("H100 SXM5", "NVIDIA H100 80GB HBM3", 80, []),
        ("H200 SXM", "NVIDIA H200", 141, []),
        ("4070tisuper", "NVIDIA GeForce RTX 4070 Ti SUPER", 16, []),
    ],
)
def test_names_as_people_type_them(typed, name, gibibytes, others):
    card, other_sizes = cards.find(typed)
    assert (card.name, card.gibibytes, other_sizes) == (name, gibibytes, others)


def test_every_card_is_found_by_its_own_name_and_by_its_model():
    for card in cards.all_cards():
        assert cards.find(card.name, card.memory)[0] == card
        assert cards.find(f"{card.model} {card.gibibytes}GB")[0].capability == card.capability


@pytest.mark.parametrize(
    ("typed", "advice"), [("RTX 4095", "RTX 4090"), ("", "T4"), ("Radeon", "T4"), ("T4 32GB", "with 16 GiB")]
)
def test_unknown_names(typed, advice):
    with pytest.raises(BadInput) as refusal:
        cards.find(typed)
    assert advice in refusal.value.remedy


def test_a_project_is_judged_by_the_target_that_serves_the_card():
    mx150, own = cards.find("MX150")[0], [SHIPPED.targets[name] for name in ("cpu", "cuda", "cuda-pascal")]
    assert "cuda-pascal target" in assumed_build(mx150, "2.10.0", own, SHIPPED).description
    assert "6.0" not in assumed_build(mx150, "2.10.0", own[:2], SHIPPED).architectures
    assert "PyPI" in assumed_build(mx150, "2.10.0", own[:1], SHIPPED).description


def test_advice_without_a_fitting_target_names_the_nearest_release():
    assert "torch 2.7 " in advice_on_a_build(cards.find("MX150")[0], "2.10.0", [], SHIPPED, None)
    assert "torch 2.8 " in advice_on_a_build(cards.find("5090")[0], "2.4.1", [], SHIPPED, None)
