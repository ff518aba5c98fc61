"""A fitted panel's rule, and its JSON file. Nothing here needs the `calibrate` extra."""

from __future__ import annotations

import math
import os
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from judgment_graph.judging.voting.tally import VoteRule, checked_threshold, exact
from judgment_graph.storage.files import replace_file
from judgment_graph.storage.json_files import read_json_values
from judgment_graph.storage.typed import first_problem

FORMAT = 1


class FittedPanel(BaseModel):
    """The log-odds of "met" are `bias`, plus each weight for a yes, and minus it for a no.

    Under `max_false_pass` they are shifted, by `bias`, so that zero is midway between unmet and met.
    """

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    format: int = FORMAT
    weights: dict[str, float] = Field(min_length=1)
    bias: float
    band: float = Field(ge=0)
    """Log-odds nearer to zero than this are `undecided`."""
    calibration: dict[str, Any] = {}

    @model_validator(mode="after")
    def _some_vote_counts(self) -> Self:
        if not any(self.weights.values()):
            raise ValueError("every weight is zero")
        return self

    def rule(self, threshold: float | None = None) -> VoteRule:
        """`threshold` is the probability from which a case is met, in place of one half."""
        weights = {name: exact(name, weight) for name, weight in self.weights.items()}
        centre = sum(weights.values(), Fraction(0)) - exact("bias", self.bias)
        if threshold is not None:
            limit = "max_false_pass" if self.calibration.get("max_false_pass") else "max_error" if self.band else None
            if limit:
                raise ValueError(f"A panel fitted with {limit} takes no threshold: it would void that limit.")
            chance = min(max(float(checked_threshold(threshold)), 1e-12), 1 - 1e-12)
            centre += Fraction(math.log(chance / (1 - chance)))
        band = exact("band", self.band)
        return VoteRule(weights, (centre - band) / 2, (centre + band) / 2)

    def save(self, path: str | os.PathLike[str]) -> None:
        replace_file(Path(path), self.model_dump_json(indent=1) + "\n")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> FittedPanel:
        values = read_json_values(os.fspath(path))
        version = values[0].get("format") if len(values) == 1 and isinstance(values[0], dict) else None
        if type(version) is not int:
            raise ValueError(f"{path} is not a saved panel: it should be one object, with a format number.")
        if version > FORMAT:
            raise ValueError(f"{path} has format {version}, and this release reads up to {FORMAT}.")
        try:
            return FittedPanel.model_validate(values[0])
        except ValidationError as error:
            raise ValueError(f"{path} is damaged: {first_problem(error)}.") from error
