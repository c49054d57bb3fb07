"""The colours of ranges, which only a timeline such as Nsight Systems' shows."""

import re

_NAMED = {
    "black": 0x000000,
    "blue": 0x0000FF,
    "brown": 0xA52A2A,
    "cyan": 0x00FFFF,
    "darkgreen": 0x006400,
    "gray": 0x808080,
    "green": 0x008000,
    "grey": 0x808080,
    "magenta": 0xFF00FF,
    "orange": 0xFFA500,
    "pink": 0xFFC0CB,
    "purple": 0x800080,
    "red": 0xFF0000,
    "white": 0xFFFFFF,
    "yellow": 0xFFFF00,
}
_OPAQUE = 0xFF000000


def argb(color: str | int | None) -> int | None:
    if color is None:
        return None
    if isinstance(color, int) and 0 <= color < 1 << 32:
        return color if color & _OPAQUE else color | _OPAQUE
    if isinstance(color, str) and color.lower() in _NAMED:
        return _OPAQUE | _NAMED[color.lower()]
    if isinstance(color, str) and re.fullmatch("#[0-9a-fA-F]{6}", color):
        return _OPAQUE | int(color[1:], 16)
    raise ValueError(f"color must be '#rrggbb', 0xRRGGBB or one of {', '.join(_NAMED)}: {color!r}")
