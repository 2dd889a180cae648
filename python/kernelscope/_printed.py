"""The base of results that print as the C++ library and the command line write them."""

from dataclasses import dataclass, field


@dataclass(frozen=True, repr=False)
class Printed:
    _text: str = field(compare=False)

    def __repr__(self) -> str:
        return self._text.rstrip("\n")
