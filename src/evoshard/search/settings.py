"""The settings of a search. Each is a key of a study's file; see docs/evolving.md."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from evoshard.files.settings import StrictModel
from evoshard.search.models import Share

Weight = Annotated[float, Field(ge=0)]
Chance = Annotated[float, Field(ge=0, le=0.9)]


class Weights(StrictModel):
    """The parts of fitness. Only their ratios matter."""

    benchmark: Weight = 0.6
    hygiene: Weight = 0.2
    cost: Weight = 0.1
    complexity: Weight = 0.1

    @model_validator(mode="after")
    def _rewards_solving(self) -> Self:
        if not self.benchmark:
            raise ValueError("with benchmark at 0, solving a task earns nothing. Set it above 0.")
        return self


class Plateau(StrictModel):
    """A plateau is a run of generations in which the best fitness gains `gain` or less."""

    gain: Share = 0.005
    raise_after: int = Field(default=3, ge=1)
    mutation_rate: Chance = 0.5
    stop_after: int = Field(default=25, ge=0)
    """0 never stops."""


class SearchSettings(StrictModel):
    strategy: Literal["joint", "classic"] = "joint"
    population: int = Field(default=6, ge=2, le=1000)
    designs: int = Field(default=2, ge=0)
    """Of the first population, how many are made from scratch, as far as it has room."""
    subset: str | None = None
    """fixed, informative or `module:function`. By default the strategy decides."""
    subset_size: int = Field(default=8, ge=1)
    tournament: int = Field(default=3, ge=1, le=1000)
    mutation_rate: Chance = 0.3
    plateau: Plateau = Plateau()
    weights: Weights = Weights()
    target_score: Annotated[float, Field(gt=0, le=1)] | None = None
    random_seed: int = Field(default=0, ge=0)
