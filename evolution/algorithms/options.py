"""Types for algorithms' own options, against which `search.options` are checked."""

from typing import Annotated

from msgspec import Meta

Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
NonNegative = Annotated[float, Meta(ge=0)]
