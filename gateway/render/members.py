"""What the models of content share: how they read JSON, and the kinds of text that they take."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic.alias_generators import to_camel

from gateway.render import css

_MAX_CSS_TEXT = 200
_MAX_CSS_NUMBER = 100_000


class View(BaseModel):
    """Lists and maps in one need `fail_fast`, or there could be an error for every value."""

    # Content is stored as it came, so the members that are not read here are not lost.
    model_config = ConfigDict(strict=True, extra="ignore", frozen=True, alias_generator=to_camel)


def _one_fault(value: object, handler: ValidatorFunctionWrapHandler) -> object:
    """A union reports a fault for each alternative. Only the one for the value's type helps."""
    if isinstance(value, str) and len(value) <= _MAX_CSS_TEXT:
        return css.check_value(value)
    try:
        return handler(value)
    except ValueError:
        raise ValueError(
            f"a CSS value is at most {_MAX_CSS_TEXT} characters, "
            f"or a number within ±{_MAX_CSS_NUMBER:,}"
        ) from None


Id = Annotated[str, Field(min_length=1, max_length=200)]
Line = Annotated[str, Field(max_length=300)]
Paragraph = Annotated[str, Field(max_length=2000)]
CssProperty = Annotated[
    str, AfterValidator(css.check_property), Field(json_schema_extra={"enum": [*css.PROPERTIES]})
]
CssText = Annotated[
    str,
    Field(max_length=_MAX_CSS_TEXT, json_schema_extra={"pattern": css.VALUE_PATTERN}),
    AfterValidator(css.check_value),
]
CssValue = Annotated[
    CssText | Annotated[float, Field(ge=-_MAX_CSS_NUMBER, le=_MAX_CSS_NUMBER, allow_inf_nan=False)],
    WrapValidator(_one_fault),
]


def check_unique(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the {what} {name!r} is used {count} times")
