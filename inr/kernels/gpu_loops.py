"""The Triton kernels behind `gpu`.

A program takes POINTS points. Each visits in turn the patches that it touches, which is mostly one, and runs through
their terms, TERMS at a time, as a (POINTS, TERMS) tile. In the global layer all points have the same terms.

Names in capitals are fixed at compilation, and the loops over them unroll:
    DIMS, OUTPUTS   the numbers of axes and of derivatives
    DEPTH, TAPS     the highest order along an axis, plus one; the degree, plus one
    ORDERS          the derivatives' orders, flat: OUTPUTS * DIMS of them
    POLYNOMIALS     `span_polynomials` for each order, flat: DEPTH * TAPS * TAPS of them
    CUT             a bit for each axis that is cut into several patches
"""

# ruff: noqa: ANN001, ANN202, ANN201, RUF005
# mypy: disable-error-code="no-untyped-def, assignment, misc, var-annotated"
# Triton reads annotations as types of its own, and builds tuples by adding them.

import triton
import triton.language as tl


@triton.jit
def _basis(fraction, per_unit, POLYNOMIALS: tl.constexpr, DEPTH: tl.constexpr, TAPS: tl.constexpr):
    """DEPTH * TAPS B-splines and derivatives along one axis."""
    splines = ()
    gain = tl.full(fraction.shape, 1, tl.float32)
    for order in tl.static_range(DEPTH):
        for j in tl.static_range(TAPS):
            value = tl.full(fraction.shape, POLYNOMIALS[(order * TAPS + TAPS - 1) * TAPS + j], tl.float32)
            for power in tl.static_range(2, TAPS + 1):
                value = value * fraction + POLYNOMIALS[(order * TAPS + TAPS - power) * TAPS + j]
            splines = splines + (value * gain,)
        gain *= per_unit
    return splines


@triton.jit
def _locate(
    points, n, live, knots, places, most, terms,
    POLYNOMIALS: tl.constexpr, DIMS: tl.constexpr, DEPTH: tl.constexpr, TAPS: tl.constexpr, CUT: tl.constexpr,
):  # fmt: skip
    """The points' B-splines, where their rows start, and for each axis a border: what the patches of the first and of
    the last tap add to a patch's number, and how many taps lie before the last one's patch."""
    splines, rows, borders = (), (), ()
    for d in tl.static_range(DIMS):
        x = tl.load(points + n * DIMS + d, live, 0.0)
        scale, shift, last = tl.load(knots + 3 * d), tl.load(knots + 3 * d + 1), tl.load(knots + 3 * d + 2)
        clamped = tl.where(x > 1, 1.0, tl.where(x < 0, 0.0, x))
        t = clamped * scale + shift
        span = tl.where(t > 0, tl.minimum(tl.floor(t), last), 0.0)  # NaN takes span 0 and spreads from there.
        per_unit = tl.where(clamped == x, scale, 0.0)
        splines = splines + _basis((t - span).to(tl.float32), per_unit.to(tl.float32), POLYNOMIALS, DEPTH, TAPS)
        top = tl.load(places + 2 * d * most + 1)
        if (CUT >> d) & 1:
            first = places + 2 * (d * most + span.to(tl.int32))
            row, last_row = tl.load(first + 1), tl.load(first + 2 * TAPS - 1)
            before = TAPS - 1 - (last_row - top)
            for j in tl.static_range(TAPS):
                rows = rows + (tl.where(j < before, row + j, top + j - before) * terms,)
            borders = borders + ((tl.load(first), tl.load(first + 2 * TAPS - 2), before),)
        else:
            for j in tl.static_range(TAPS):
                rows = rows + ((top + span.to(tl.int32) + j) * terms,)
            borders = borders + ((top, top, top),)  # Never read.
    return splines, rows, borders


@triton.jit
def _most_visits(borders, DIMS: tl.constexpr, CUT: tl.constexpr):
    """A point touches two patches along each axis on which its taps cross a border."""
    most = 1
    if CUT:
        crossings = 0
        for d in tl.static_range(DIMS):
            if (CUT >> d) & 1:
                crossings += (borders[d][2] > 0).to(tl.int32)
        most = 1 << tl.max(crossings)
    return most


@triton.jit
def _visit(
    visit, splines, borders, live, starts,
    DIMS: tl.constexpr, DEPTH: tl.constexpr, TAPS: tl.constexpr, CUT: tl.constexpr,
):  # fmt: skip
    """For the patch of each point's `visit`: its B-splines, with zeros for other patches; its first term; its rank.

    `visit` has a bit for each border that the point crosses, set for the patch before it.
    """
    own, patch = (), tl.zeros(live.shape, tl.int32)
    bits = patch + visit
    for d in tl.static_range(DIMS):
        if (CUT >> d) & 1:
            earlier, later, before = borders[d]
            crosses = (before > 0).to(tl.int32)
            is_earlier = (bits & crosses) != 0
            bits = bits >> crosses
            patch += tl.where(is_earlier, earlier, later)
        for slot in tl.static_range(DEPTH * TAPS):
            spline = splines[d * DEPTH * TAPS + slot]
            if (CUT >> d) & 1:
                spline = tl.where((slot % TAPS < before) == is_earlier, spline, 0.0)
            own = own + (spline,)
    start, rank = patch, patch  # Without patches, these are never read.
    if CUT:
        start = tl.load(starts + patch).to(tl.int32)
        rank = tl.where(live & (bits == 0), tl.load(starts + patch + 1).to(tl.int32) - start, 0)
    return own, start, rank


@triton.jit
def _tile(done, start, rank, live, terms, CUT: tl.constexpr, TERMS: tl.constexpr):
    """A tile's terms and which of them exist. Without patches they visibly lie side by side, so loads are vectors."""
    lane = (done + tl.arange(0, TERMS))[None, :]
    if CUT:
        term, exists = start + lane, lane < rank
    else:
        term, exists = lane + tl.zeros(live.shape, tl.int32), (lane < terms) & live
    return term, exists


@triton.jit
def _factors(coefficients, splines, rows, term, exists, DIMS: tl.constexpr, DEPTH: tl.constexpr, TAPS: tl.constexpr):
    """DIMS * DEPTH tiles."""
    factors = ()
    for d in tl.static_range(DIMS):
        taps = ()
        for j in tl.static_range(TAPS):
            taps = taps + (tl.load(coefficients + rows[d * TAPS + j] + term, exists, 0.0),)
        for order in tl.static_range(DEPTH):
            factor = taps[0] * splines[(d * DEPTH + order) * TAPS]
            for j in tl.static_range(1, TAPS):
                factor += taps[j] * splines[(d * DEPTH + order) * TAPS + j]
            factors = factors + (factor,)
    return factors


@triton.jit
def _product(
    factors, K: tl.constexpr, WITHOUT: tl.constexpr, ORDERS: tl.constexpr, DIMS: tl.constexpr, DEPTH: tl.constexpr
):
    """The K-th derivative of each term, leaving out the factor along axis WITHOUT."""
    result = tl.full(factors[0].shape, 1, tl.float32)
    for d in tl.static_range(DIMS):
        if d != WITHOUT:
            result *= factors[d * DEPTH + ORDERS[K * DIMS + d]]
    return result


@triton.jit
def _of_level(knots, places, weights, results, most, terms, width, DIMS: tl.constexpr):
    """The third axis of a launch runs over an encoding's levels, whose results lie side by side."""
    level = tl.program_id(2)
    knots, places = knots + level * 3 * DIMS, places + level * 2 * DIMS * most
    return knots, places, weights + level * width * terms, results + level * width


@triton.jit(do_not_specialize=["count", "most"])
def forward(
    points, knots, places, starts, coefficients, weights, out, count, most, terms, width,
    POLYNOMIALS: tl.constexpr, ORDERS: tl.constexpr, DIMS: tl.constexpr, OUTPUTS: tl.constexpr, DEPTH: tl.constexpr,
    TAPS: tl.constexpr, CUT: tl.constexpr, CHANNELS: tl.constexpr, POINTS: tl.constexpr, TERMS: tl.constexpr,
):  # fmt: skip
    """Fills `out`, (count, OUTPUTS, width). A program sums CHANNELS channels, or with none stores the products."""
    n = (tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS))[:, None]
    live, channel = n < count, tl.program_id(1) * CHANNELS
    knots, places, weights, out = _of_level(knots, places, weights, out, most, terms, width, DIMS)
    sums = ()
    for _ in tl.static_range(OUTPUTS * CHANNELS):
        sums = sums + (tl.zeros((POINTS, TERMS), tl.float32),)
    located, rows, borders = _locate(points, n, live, knots, places, most, terms, POLYNOMIALS, DIMS, DEPTH, TAPS, CUT)
    for visit in range(_most_visits(borders, DIMS, CUT)):
        splines, start, rank = _visit(visit, located, borders, live, starts, DIMS, DEPTH, TAPS, CUT)
        # At least one tile, so that a NaN reaches the sums of a point that has no terms.
        for done in range(0, tl.maximum(tl.max(rank), 1 - visit) if CUT else terms, TERMS):
            term, exists = _tile(done, start, rank, live, terms, CUT, TERMS)
            factors = _factors(coefficients, splines, rows, term, exists, DIMS, DEPTH, TAPS)
            added = ()
            for k in tl.static_range(OUTPUTS):
                value = _product(factors, k, -1, ORDERS, DIMS, DEPTH)
                if CHANNELS == 0:
                    tl.store(out + (n * OUTPUTS + k) * terms + term, value, exists)
                for c in tl.static_range(CHANNELS):
                    weight = tl.load(weights + tl.minimum(channel + c, width - 1) * terms + term, exists, 0.0)
                    added = added + (sums[k * CHANNELS + c] + value * weight,)
            sums = added
    for k in tl.static_range(OUTPUTS):
        for c in tl.static_range(CHANNELS):
            total = tl.sum(sums[k * CHANNELS + c], 1, keep_dims=True)
            # A last group that is short repeats its last channel.
            row = out + (n * OUTPUTS + k) * width * tl.num_programs(2)
            tl.store(row + tl.minimum(channel + c, width - 1), total, live)


@triton.jit
def _to_taps(
    factors, to_terms, splines, AXIS: tl.constexpr,
    ORDERS: tl.constexpr, DIMS: tl.constexpr, OUTPUTS: tl.constexpr, DEPTH: tl.constexpr, TAPS: tl.constexpr,
):  # fmt: skip
    """The gradients of the TAPS coefficients along AXIS, from `to_terms`, the cotangents of the terms' derivatives."""
    to_factors = ()
    for order in tl.static_range(DEPTH):
        total = tl.zeros(factors[0].shape, tl.float32)
        for k in tl.static_range(OUTPUTS):
            if order == ORDERS[k * DIMS + AXIS]:
                total += to_terms[k] * _product(factors, k, AXIS, ORDERS, DIMS, DEPTH)
        to_factors = to_factors + (total,)
    to_taps = ()
    for j in tl.static_range(TAPS):
        total = to_factors[0] * splines[AXIS * DEPTH * TAPS + j]
        for order in tl.static_range(1, DEPTH):
            total += to_factors[order] * splines[(AXIS * DEPTH + order) * TAPS + j]
        to_taps = to_taps + (total,)
    return to_taps


@triton.jit(do_not_specialize=["count", "most"])
def backward(
    points, knots, places, starts, coefficients, weights, cotangent, to_coefficients, to_weights,
    count, most, terms, width,
    POLYNOMIALS: tl.constexpr, ORDERS: tl.constexpr, DIMS: tl.constexpr, OUTPUTS: tl.constexpr, DEPTH: tl.constexpr,
    TAPS: tl.constexpr, CUT: tl.constexpr, CHANNELS: tl.constexpr, POINTS: tl.constexpr, TERMS: tl.constexpr,
):  # fmt: skip
    """Adds to `to_coefficients` and `to_weights`. CHANNELS is zero if there are no weights."""
    n = (tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS))[:, None]
    live = n < count
    knots, places, weights, cotangent = _of_level(knots, places, weights, cotangent, most, terms, width, DIMS)
    to_weights += tl.program_id(2) * width * terms
    located, rows, borders = _locate(points, n, live, knots, places, most, terms, POLYNOMIALS, DIMS, DEPTH, TAPS, CUT)
    for visit in range(_most_visits(borders, DIMS, CUT)):
        splines, start, rank = _visit(visit, located, borders, live, starts, DIMS, DEPTH, TAPS, CUT)
        for done in range(0, tl.max(rank) if CUT else terms, TERMS):
            term, exists = _tile(done, start, rank, live, terms, CUT, TERMS)
            factors = _factors(coefficients, splines, rows, term, exists, DIMS, DEPTH, TAPS)
            to_terms = ()
            for k in tl.static_range(OUTPUTS):
                if CHANNELS == 0:
                    to_terms = to_terms + (tl.load(cotangent + (n * OUTPUTS + k) * terms + term, exists, 0.0),)
                else:
                    to_terms = to_terms + (tl.zeros(term.shape, tl.float32),)
            if CHANNELS != 0:
                for c in range(width):
                    weight = tl.load(weights + c * terms + term, exists, 0.0)
                    to_weight, added = tl.zeros(term.shape, tl.float32), ()
                    for k in tl.static_range(OUTPUTS):
                        given = tl.load(cotangent + (n * OUTPUTS + k) * width * tl.num_programs(2) + c, live, 0.0)
                        to_weight += given * _product(factors, k, -1, ORDERS, DIMS, DEPTH)
                        added = added + (to_terms[k] + given * weight,)
                    to_terms = added
                    if CUT:
                        tl.atomic_add(to_weights + c * terms + term, to_weight, exists, sem="relaxed")
                    else:
                        lane = done + tl.arange(0, TERMS)
                        tl.atomic_add(to_weights + c * terms + lane, tl.sum(to_weight, 0), lane < terms, sem="relaxed")
            for d in tl.static_range(DIMS):
                to_taps = _to_taps(factors, to_terms, splines, d, ORDERS, DIMS, OUTPUTS, DEPTH, TAPS)
                for j in tl.static_range(TAPS):
                    tl.atomic_add(to_coefficients + rows[d * TAPS + j] + term, to_taps[j], exists, sem="relaxed")
