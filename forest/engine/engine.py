"""Run a model on blocks of numbers: its layout, and the choice of kernel."""

from enum import IntEnum
from functools import partial
from typing import NamedTuple

from forest._arrays import Array, Block
from forest._runtime.cpu import has_avx2, has_avx512
from forest._runtime.loading import Lazy
from forest.engine import native
from forest.engine.bit_tables import TILE_ROWS, find_tops
from forest.engine.layout import Layout
from forest.engine.page_tables import find_pages
from forest.engine.planning import (
    Plan,
    may_gain_from_pages,
    plan_bits,
    plan_pages,
    plan_walk,
)

# Up to this many rows never get the bit kernel, so a server need not keep its tables.
FEW_ROWS = 16
# Nor does work of so few cycles that choosing a kernel would take much of the time.
_SLIGHT_COST = 10_000
# For models whose full tops make so many different tests that they outgrow the cache
_SMALL_TOP_SPLITS = 63


class Output(IntEnum):
    """What the kernel gives for each row."""

    MARGINS = 0
    RESPONSES = 1
    LEAVES = 2
    LINEAR_VALUES = 3  # what each tree gives, where the leaf alone does not tell
    KEYS = 4  # a column for each that the nodes test, after the constant one


class Route(NamedTuple):
    """A plan, and the same in the form that the kernel takes."""

    plan: Plan
    schedule: "native.inference.Schedule"

    @classmethod
    def of(cls, plan: Plan) -> "Route":
        return cls(plan, native.inference.Schedule(plan))


class Engine:
    """A layout, ready to score. Any number of threads may share it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._row_by_row = _row_by_row_routes(layout)
        self._bits = Lazy(partial(_bit_routes, layout))
        plan, schedule = self._row_by_row[False]
        self._few_rows = max(FEW_ROWS, int(_SLIGHT_COST / plan.row_cost))
        self.kernel = native.inference.Kernel(layout, schedule, self._few_rows)

    def route(self, n_rows: int, *, sparse: bool) -> Route:
        """Choose the cheapest way to score this many rows."""
        route = self._row_by_row[sparse]
        bits = self._bits.get().get(sparse) if n_rows > self._few_rows else None
        if bits is not None and bits.plan.cost(n_rows) < route.plan.cost(n_rows):
            return bits
        return route

    def score(self, block: Block, output: Output, flat: bool = False) -> Array:
        """Score one block on the calling thread."""
        sparse = isinstance(block, tuple)
        n_rows = len(block[2]) - 1 if sparse else len(block)
        schedule = self.route(n_rows, sparse=sparse).schedule
        return self.kernel.score(block, schedule, output, flat)


def _row_by_row_routes(layout: Layout) -> dict[bool, Route]:
    """Choose between the kernels that need no tile of rows."""
    avx2 = has_avx2()
    pages = find_pages(layout) if avx2 and may_gain_from_pages(layout) else None
    routes = {}
    for sparse in (False, True):
        plans = [plan_walk(layout, sparse=sparse, avx2=avx2)]
        if pages is not None:
            plans.append(plan_pages(layout, pages, sparse=sparse))
        routes[sparse] = Route.of(min(plans, key=lambda plan: plan.row_cost))
    return routes


def _bit_routes(layout: Layout) -> dict[bool, Route]:
    plan_for = partial(plan_bits, layout, avx2=has_avx2(), avx512=has_avx512())
    choices = [find_tops(layout)]
    if not choices[0].stay_cached and choices[0].exit_values is None:
        choices.append(find_tops(layout, _SMALL_TOP_SPLITS))
    routes = {}
    for sparse in (False, True):
        if plans := [
            plan for tops in choices if (plan := plan_for(tops, sparse=sparse))
        ]:
            routes[sparse] = Route.of(min(plans, key=lambda plan: plan.cost(TILE_ROWS)))
    return routes
