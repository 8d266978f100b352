"""The CSS that content may hold: values that stay in their declaration and fetch nothing."""

import re
from collections.abc import Mapping
from itertools import accumulate

_SIDES = ("", "Top", "Right", "Bottom", "Left", "Block", "Inline")
_CORNERS = ("", "TopLeft", "TopRight", "BottomRight", "BottomLeft")
_IN_PIXELS = (
    *(f"{box}{side}" for box in ("margin", "padding", "border") for side in _SIDES),
    *(f"border{corner}Radius" for corner in _CORNERS),
    *("width", "minWidth", "maxWidth", "height", "minHeight", "maxHeight"),
    *("borderWidth", "outline", "outlineOffset", "gap", "rowGap", "columnGap"),
    *("fontSize", "letterSpacing", "wordSpacing", "textIndent"),
)
_UNITLESS = (
    *("color", "background", "backgroundColor", "backgroundImage", "opacity"),
    *("borderColor", "borderStyle", "boxShadow", "textShadow"),
    *("fontFamily", "fontStyle", "fontWeight", "lineHeight", "whiteSpace"),
    *("textAlign", "textDecoration", "textTransform"),
    *("display", "visibility", "overflow", "aspectRatio", "objectFit", "order"),
    *("flex", "flexDirection", "flexWrap", "alignItems", "justifyContent", "gridTemplateColumns"),
)
PROPERTIES = tuple(sorted(_IN_PIXELS + _UNITLESS))
_FUNCTIONS = {
    *("", "calc", "min", "max", "clamp", "var", "repeat", "minmax"),
    *("rgb", "rgba", "hsl", "hsla", "hwb", "lab", "lch", "oklab", "oklch"),
    *("color-mix", "light-dark", "linear-gradient", "radial-gradient", "conic-gradient"),
}

# A backslash is refused, because it could spell `url`. A quoted name holds no bracket, so that
# brackets can be counted.
_NAME = r"[-A-Za-z0-9 ._\u00a0-\ud7ff]*"
VALUE_PATTERN = rf"""^(?:[-A-Za-z0-9 #%.,+*/()_]|"{_NAME}"|'{_NAME}')+$"""


def check_property(name: str) -> str:
    if name not in PROPERTIES:
        raise ValueError(f"{name[:80]!r} is not a style property that content may set")
    return name


def check_value(value: str) -> str:
    if not re.fullmatch(VALUE_PATTERN, value) or "/*" in value or not value.strip():
        raise ValueError(
            "a CSS value may hold only letters, digits, spaces, # % . , + - * / ( ) _ "
            "and names in quotes, and no comment"
        )
    depths = list(accumulate((each == "(") - (each == ")") for each in value))
    if min(depths) < 0 or depths[-1] != 0:
        raise ValueError("the brackets of this CSS value do not match")
    for function in re.findall(r"(?<![-\w])([-\w]*)\(", value):
        if function.lower() not in _FUNCTIONS:
            raise ValueError(f"{function}() is not a CSS function that content may use")
    return value


def rule(selector: str, style: Mapping[str, str | float]) -> str:
    """Returns a rule. Its declarations are sorted, with shorthands first."""
    declarations = (_declaration(name, style[name]) for name in sorted(style, key=_breadth))
    return escaped(f"{selector} {{ {' '.join(declarations)} }}")


def escaped(css: str) -> str:
    """Escapes all but ASCII, so that the CSS reads the same in a page of any encoding."""
    return re.sub(r"[^\x00-\x7f]", lambda found: f"\\{ord(found[0]):06x} ", css)


def _breadth(name: str) -> tuple[int, str]:
    return sum(map(str.isupper, name)), name


def _declaration(name: str, value: str | float) -> str:
    if not isinstance(value, str):
        value = f"{value:.10g}{'px' if name in _IN_PIXELS else ''}"
    return f"{re.sub('(?=[A-Z])', '-', name).lower()}: {value};"
