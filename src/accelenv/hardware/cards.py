"""NVIDIA's cards, from cards.toml, and finding one by the name that a person types."""

from __future__ import annotations

import difflib
import functools
import re
from pathlib import Path
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_toml

_SIZE = re.compile(r"(?<![a-z0-9])([0-9]{1,3}) ?gi?b?(?![a-z0-9])")
_FORM = re.compile(r"pci ?e|sxm[0-9]?|nvl|hbm3e?")
_NEEDLESS = re.compile(r"nvidia|geforce|tesla|gpu|generation|blackwell|workstation|server|edition|[^a-z0-9]")


class Card(NamedTuple):
    name: str
    capability: str
    gibibytes: int
    multiprocessors: int
    l2_mebibytes: float
    megahertz: int
    bus_bits: int
    gigabytes_a_second: int
    source: str
    note: str

    @property
    def memory(self) -> int:
        return self.gibibytes << 30

    @property
    def model(self) -> str:
        """The name without the maker, the size and the form, as in "A100"."""
        words = self.name.replace("-", " ").split()
        kept = [word for word in words if not any(each.fullmatch(word.lower()) for each in (_SIZE, _FORM, _NEEDLESS))]
        return " ".join(kept)


class _Wish(NamedTuple):
    model: str
    form: str | None
    gibibytes: int | None


def _wish_in(name: str) -> _Wish:
    text = re.sub(r"[-_]", " ", name.lower()).replace("mobile", "laptop")
    size, form = _SIZE.search(text), _FORM.search(text)
    model = re.sub(r"^[rg]tx", "", _NEEDLESS.sub("", _FORM.sub("", _SIZE.sub("", text))))
    # The driver calls an H100 SXM "HBM3".
    named_form = form and {"p": "pcie", "n": "nvl"}.get(form[0][0], "sxm")
    return _Wish(model, named_form, int(size[1]) if size else None)


@functools.cache
def all_cards() -> list[Card]:
    table = read_toml(Path(__file__).with_suffix(".toml"))
    return [
        Card._make([name, *facts, table["sources"].get(source, f"TechPowerUp {source}"), table["notes"].get(name, "")])
        for name, *facts, source in table["cards"]
    ]


def find(name: str, memory: int | None = None) -> tuple[Card, list[int]]:
    """Return the card, and the other sizes in GiB that the name could mean. `memory` can choose between sizes."""
    wish = _wish_in(name)
    of_model = [card for card in all_cards() if _wish_in(card.name).model == wish.model]
    if not of_model:
        raise BadInput(f"accelenv knows no NVIDIA card called {name!r}.", _advice_for_unknown(wish))
    of_form = [card for card in of_model if wish.form in (None, _wish_in(card.name).form)]
    # Many names leave the form out.
    of_form = of_form or [card for card in of_model if _wish_in(card.name).form is None]
    fitting = [card for card in of_form if wish.gibibytes in (None, card.gibibytes)]
    if not fitting:
        known = messages.either(f"{card.name} with {card.gibibytes} GiB" for card in of_model)
        raise BadInput(f"accelenv knows no card {name!r}.", f"It knows the {known}. --memory sets any other size.")
    chosen = next((card for card in fitting if card.memory == memory), fitting[0])
    return chosen, sorted({card.gibibytes for card in fitting} - {chosen.gibibytes})


def _advice_for_unknown(wish: _Wish) -> str:
    models = {_wish_in(card.name).model: card.model for card in all_cards()}
    containing = [key for key in models if len(wish.model) > 2 and wish.model in key]
    near = list(dict.fromkeys([*containing, *difflib.get_close_matches(wish.model, models, n=5)]))[:5]
    named = messages.either(models[key] for key in near) if near else "T4, RTX 4090, A100 or H100"
    return (
        f"{'The nearest names are' if near else 'Try one such as'} {named}. "
        "For a card that isn't in docs/reference/card-names.md, name one of its family and add --memory."
    )
