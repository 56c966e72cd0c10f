"""Flags that several commands share."""

from typing import Annotated

from cyclopts import Parameter

from heldout.model.files import Reading
from heldout.model.policy import Measurement

ReadingFlags = Annotated[Reading, Parameter(name="*", allow_leading_hyphen=True)]
MeasurementFlags = Annotated[
    Measurement, Parameter(name="*", group="Measurement", allow_leading_hyphen=True)
]
