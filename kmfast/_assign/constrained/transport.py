"""Solves the transportation problem that assigns items to clusters under size limits."""

import math
from typing import NamedTuple, Self

import numpy as np

from ..._data.dense import DensePartition
from ..._data.sampling import draw_indices
from ..._runtime import isa
from ..._runtime.types import Array

# Prices from a sample of the items leave about sqrt(n_items * k) items to move. They are computed
# if this multiple of that would have to move without them.
SAMPLE_DIVISOR = 4
MAX_MOVE_RATIO = 2.5
MAX_STALE_FRACTION = 0.25  # prices that misassign more of the items are compared with zeros
MIN_SAMPLED_ITEMS_PER_CLUSTER = 16


class Solution(NamedTuple):
    labels: Array  # by item
    split: Array  # item, cluster and weight of each piece of the items that are split
    prices: Array


class _PricedLabels(NamedTuple):
    n_misassigned: float  # items, approximately
    prices: Array
    labels: Array
    sq_distances: Array
    loads: Array
    quotas: Array


class Transport(NamedTuple):
    rows: DensePartition
    row_indices: Array  # each item's row
    weights: Array
    low: Array
    high: Array
    total: int

    @classmethod
    def from_limits(
        cls, rows: DensePartition, row_indices: Array, weights: Array, low: Array, high: Array
    ) -> Self:
        """The limits are widened to integers, and by the rounding error of the weights."""
        total, k = int(weights.sum()), len(low)
        low, high = np.floor(low).astype(np.int64), np.ceil(high).astype(np.int64)
        high += max(-((high.sum() - total) // k), 0)
        while (extra := low.sum() - total) > 0:
            low = np.maximum(low + -extra // k, 0)
        return cls(rows, row_indices, weights, low, high, total)

    def make_scan(self, centers: Array, quantized: bool = False) -> "isa.core.PricedScan":
        rows = self.rows
        return isa.core.PricedScan(rows.matrix, rows.pool, self.row_indices, centers, quantized)

    def get_quotas(self, prices: Array, loads: Array) -> Array:
        """Return the loads nearest to `loads` for which `prices` would prove optimality."""
        clipped = np.minimum(np.maximum(loads, self.low), self.high)
        return np.where(prices > 0, self.high, np.where(prices < 0, self.low, clipped))

    def normalize_prices(self, prices: Array) -> Array:
        """Shift `prices` so that the positive ones mark the clusters that must be full."""
        order = np.argsort(-prices, kind="stable")
        capacities = (self.high - self.low)[order].cumsum()
        return prices - prices[order[capacities.searchsorted(self.total - self.low.sum())]]

    def solve_exactly(self, centers: Array, prices: Array) -> Solution:
        """Return the optimum, from any `prices`. Good ones only make it faster."""
        rows, scan, n, k = self.rows, self.make_scan(centers), len(self.row_indices), len(centers)
        priced, max_moves = self._assign_by_price(scan, prices), MAX_MOVE_RATIO * math.sqrt(n * k)
        # If the centers have moved far, they no longer need the old prices.
        if priced.n_misassigned > MAX_STALE_FRACTION * n and prices.any():
            priced = min(priced, self._assign_by_price(scan, np.zeros(k)), key=lambda item: item[0])
        if priced.n_misassigned > max_moves and n >= MIN_SAMPLED_ITEMS_PER_CLUSTER * k:
            prices = (
                self._draw_sample(n // SAMPLE_DIVISOR).solve_exactly(centers, priced.prices).prices
            )
            priced = self._assign_by_price(scan, prices)
        _, prices, labels, sq_distances, loads, quotas = priced
        surplus = np.append(loads - quotas, quotas.sum() - self.total)
        if not surplus.any():
            return Solution(labels, np.zeros((0, 3), np.int64), prices)
        pieces = isa.core.Pieces(labels, sq_distances, self.weights, k)
        prices = np.append(prices, 0)
        del priced, labels, sq_distances, scan
        isa.core.ShortestPaths(
            rows.matrix, rows.pool, self.row_indices, centers, pieces
        ).solve_flow(prices, self.low, self.high, quotas, surplus)
        prices = prices[:k] - prices[k]
        prices[np.where(prices > 0, quotas < self.high, quotas > self.low)] = (
            0  # except for rounding
        )
        return Solution(*pieces.get_assignment(), prices)

    def _assign_by_price(self, scan: "isa.core.PricedScan", prices: Array) -> _PricedLabels:
        prices, k = self.normalize_prices(prices), len(prices)
        labels, sq_distances = scan.assign_items(prices)
        loads = np.bincount(labels, self.weights, k).astype(np.int64)
        quotas = self.get_quotas(prices, loads)
        excess_fractions = np.maximum(loads - quotas, 0) / np.maximum(loads, 1)
        deficit = max(quotas.sum() - self.total, 0) / self.total * len(labels)
        count = (excess_fractions * np.bincount(labels, None, k)).sum() + deficit
        return _PricedLabels(count, prices, labels, sq_distances, loads, quotas)

    def _draw_sample(self, count: int) -> "Transport":
        """Draw `count` items by weight. The seed affects only the time."""
        items, weights, _ = draw_indices(self.weights * 1.0, count, np.random.default_rng(0))
        low, high = (limit * (count / self.total) for limit in (self.low, self.high))
        return self.from_limits(
            self.rows, self.row_indices[items], weights.astype(np.int64), low, high
        )
