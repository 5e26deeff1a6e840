"""Vertex enumeration in exact integer arithmetic. It shares no code with dro_lp.

A polyhedron is its homogenisation: a cone of vectors whose last coordinate is 1 for a point and 0 for a ray.
"""

from fractions import Fraction
from functools import cached_property
from math import gcd, lcm
from operator import mul


def dot(first, second):
    return sum(map(mul, first, second, strict=True))


def negate(vector):
    return tuple(-entry for entry in vector)


def to_integers(vector):
    """Scale a vector of floats or fractions to coprime integers."""
    fractions = list(map(Fraction, vector))
    denominator = lcm(*(fraction.denominator for fraction in fractions))
    return combine(1, [int(fraction * denominator) for fraction in fractions], 0, [0] * len(fractions))


def combine(first_weight, first, second_weight, second):
    vector = [first_weight * a + second_weight * b for a, b in zip(first, second, strict=True)]
    divisor = gcd(*vector) or 1
    return tuple(entry // divisor for entry in vector)


def enumerate_generators(rows, dimension):
    """Return generators of the cone {v : row · v ≤ 0 for every row}. A line gives two."""
    lines = [tuple(int(i == j) for j in range(dimension)) for i in range(dimension)]
    rays = []  # Each with the bit mask of the rows that it satisfies with equality.
    for index, row in enumerate(rows):
        bit = 1 << index
        if pivot := next((line for line in lines if dot(row, line)), None):
            lines.remove(pivot)
            pivot = pivot if dot(row, pivot) < 0 else negate(pivot)
            weight = -dot(row, pivot)
            lines = [combine(weight, line, dot(row, line), pivot) for line in lines]
            rays = [(combine(weight, ray, dot(row, ray), pivot), mask | bit) for ray, mask in rays]
            rays.append((pivot, bit - 1))
            continue
        signed = [(ray, mask, dot(row, ray)) for ray, mask in rays]
        kept = [(ray, mask | bit * (value == 0)) for ray, mask, value in signed if value <= 0]
        inside = [entry for entry in signed if entry[2] < 0]
        for first, first_mask, excess in (entry for entry in signed if entry[2] > 0):
            for second, second_mask, slack in inside:
                common = first_mask & second_mask
                if (
                    common.bit_count() >= dimension - len(lines) - 2
                    and sum(mask & common == common for _, mask in rays) == 2
                ):
                    kept.append((combine(-slack, first, excess, second), common | bit))
        rays = kept
    return [ray for ray, _ in rays] + lines + [negate(line) for line in lines]


class Polyhedron:
    def __init__(self, generators):
        self.generators = sorted(set(generators))

    @classmethod
    def from_inequalities(cls, rows, dimension):
        return cls(enumerate_generators([(0,) * (dimension - 1) + (-1,), *rows], dimension))

    @property
    def is_empty(self):
        return not any(generator[-1] for generator in self.generators)

    @cached_property
    def inequalities(self):
        return enumerate_generators(self.generators, len(self.generators[0]))

    def is_covered_by(self, others):
        """Split along the others' facets until each part lies in one of them, or no facet cuts it."""
        cuts = []
        for other in others:
            products = [[dot(row, generator) for generator in self.generators] for row in other.inequalities]
            if all(max(values) <= 0 for values in products):
                return True
            if not any(min(values) >= 0 < max(values) for values in products):
                cuts += [
                    row for row, values in zip(other.inequalities, products, strict=True) if max(values) > 0
                ]
        if not cuts:
            return False
        halves = [
            Polyhedron.from_inequalities([*self.inequalities, row], len(row))
            for row in (cuts[0], negate(cuts[0]))
        ]
        return all(half.is_covered_by(others) for half in halves if not half.is_empty)
