"""The experiments of both papers: a recipe for each cell, and the tables and figures by name."""

from collections.abc import Callable

from jaxnoise.papers import additive, language, transcript
from jaxnoise.papers.variation_bounded import tables as variation_bounded
from jaxnoise.sweeps.plan import SweepPlan

TABLES: dict[str, Callable[[], SweepPlan]] = (
    variation_bounded.TABLES | additive.TABLES | language.TABLES
)


def table(name: str) -> SweepPlan:
    """Returns the cells of a table or figure.

    >>> cell = table("variation_bounded/table7").cells[3]
    >>> cell.settings["loss"], cell.published.mean
    ('10*vce(a=4)', 64.25)
    """
    return TABLES[transcript.choose("table", name, TABLES)]()
