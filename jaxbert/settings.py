"""The base of every config class."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

import pydantic

from jaxbert.errors import UserError

Share = Annotated[float, pydantic.Field(ge=0, le=1)]
ShareBelowOne = Annotated[float, pydantic.Field(ge=0, lt=1)]


class Settings(pydantic.BaseModel):
    """The base of one frozen section of a config. The string under a field is its line in the manual."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, section: str, values: Mapping[str, Any]) -> Self:
        """Validates `values`, naming a wrong one as `section.key`."""
        for key, value in values.items():
            kind = cls.model_fields[key].annotation if key in cls.model_fields else bool
            if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
                raise UserError(f"{section}.{key}={value} is not valid: it is not a switch. Give it a value.")
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            problems = (
                f"{section}.{problem['loc'][0]}={problem['input']!r} is not valid: {problem['msg']}."
                for problem in error.errors()
            )
            raise UserError("\n".join(problems)) from None
