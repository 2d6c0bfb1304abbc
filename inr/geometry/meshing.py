"""The zero set of a distance function as a closed triangle mesh, sampled only near the surface."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from inr.errors import InrError
from inr.runtime.memory import require_memory
from inr.signals.shape import CORNERS, norms

Query = Callable[[np.ndarray], np.ndarray]
"""(N, 3) float64 points -> (N,) distances, negative inside, or (N, 3) gradients."""

MAX_RESOLUTION = 8192

_BLOCK = 16  # cells along a block's side
_PROBE = 4  # cells between the samples that look for the surface in a block
_SLIDES = 3
_THINNEST = 32  # cells across the shortest side of flat bounds
_BATCH = 1 << 19  # points in one query
_BLOCK_BYTES = 80_000  # the peak for a block's samples, vertices and faces
# Samples are kept between these magnitudes, in cells. Every vertex is then a thousandth of a cell from the ends of
# its edge, so that its edge can be told from its position and no two vertices merge in float32.
_NEAREST, _FURTHEST = 0.005, 5.0


def extract_mesh(distance: Query, bounds: np.ndarray, resolution: int) -> tuple[np.ndarray, np.ndarray]:
    """(V, 3) float64 vertices and (F, 3) faces of the solid `distance < 0` within the (2, 3) `bounds`.

    The mesh is watertight and faces outward; with no solid it is empty. `resolution` counts the cells along the longest
    side. Each piece of surface that a probe finds is followed to its end, so `distance` need only be roughly one.
    """
    if not 2 <= resolution <= MAX_RESOLUTION:
        raise InrError(f"a mesh resolution of {resolution} is out of range; give one from 2 to {MAX_RESOLUTION}")
    lattice = _Lattice(distance, np.asarray(bounds, np.float64), resolution)
    samples = _follow_surface(lattice, _seeds(lattice))
    if not samples:
        return np.empty((0, 3)), np.empty((0, 3), np.int32)
    _share_faces(samples)
    vertices, faces = _march(samples)
    for start in range(0, len(vertices), _BATCH):
        _slide(lattice, vertices[start : start + _BATCH])
    vertices *= lattice.spacing
    vertices += lattice.origin
    return vertices, faces


class _Lattice:
    def __init__(self, distance: Query, bounds: np.ndarray, resolution: int) -> None:
        sides = bounds[1] - bounds[0]
        self.distance, self.resolution, self.origin = distance, resolution, bounds[0]
        self.cells = np.maximum(np.ceil(sides / sides.max() * resolution - 1e-6), min(resolution, _THINNEST))
        self.spacing = sides / self.cells

    def sample(self, corners: np.ndarray, offsets: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of (B, 3) corners with the (B, n, n, n) distances, in cells, at n offsets along each axis."""
        n = len(offsets)
        step = max(1, _BATCH // n**3)
        for start in range(0, len(corners), step):
            batch = corners[start : start + step]
            nodes = batch[:, :, None] + offsets
            along = self.origin[:, None] + self.spacing[:, None] * np.minimum(nodes, self.cells[:, None])
            points = np.empty((len(batch), n, n, n, 3))
            points[..., 0] = along[:, 0, :, None, None]
            points[..., 1] = along[:, 1, None, :, None]
            points[..., 2] = along[:, 2, None, None, :]
            values = (self.distance(points.reshape(-1, 3)) / self.spacing.max()).astype(np.float32)
            values = values.reshape(-1, n, n, n)
            values[np.isnan(values)] = _FURTHEST
            # The outermost nodes are outside, which closes a solid that reaches the bounds.
            border = (nodes == 0) | (nodes >= self.cells[:, None])
            for axis in range(3):
                layers = np.moveaxis(values, axis + 1, 1)
                layers[border[:, axis]] = np.maximum(layers[border[:, axis]], _NEAREST)
            yield batch, values


def _seeds(lattice: _Lattice) -> np.ndarray:
    """(B, 3) lowest nodes of the blocks that may hold surface, by halving those whose probes come near it."""
    size = _BLOCK
    while np.prod(np.ceil(lattice.cells / size)) > 16**3:
        size *= 2
    corners = np.stack(np.meshgrid(*(np.arange(0, int(n), size) for n in lattice.cells)), axis=-1).reshape(-1, 3)
    while True:
        step = size * _PROBE // _BLOCK
        kept = [corners[:0]]
        for batch, values in lattice.sample(corners, np.arange(0, size + 1, step)):
            # No point is further than 0.87 steps from a probe. Coarse levels allow for a field twice too steep.
            reach = step * (1 if size == _BLOCK else 2)
            kept.append(batch[(values.min(axis=(1, 2, 3)) < reach) & (values.max(axis=(1, 2, 3)) > -reach)])
        corners = np.concatenate(kept)
        if size == _BLOCK:
            return corners
        require_memory(len(corners) * _BLOCK_BYTES, f"a mesh at resolution {lattice.resolution}")
        size //= 2
        corners = (corners[:, None] + size * CORNERS).reshape(-1, 3)
        corners = corners[(corners < lattice.cells).all(axis=1)]


def _follow_surface(lattice: _Lattice, corners: np.ndarray) -> dict[tuple[int, ...], np.ndarray]:
    """The samples of each block with surface in it, by its lowest node: seeds, and wherever their surface leads."""
    samples = {}
    seen = set(map(tuple, corners.tolist()))
    while len(corners):
        reached: set[tuple[int, ...]] = set()
        for batch, values in lattice.sample(corners, np.arange(_BLOCK + 1)):
            inside = values < 0
            for index in np.flatnonzero(_mixed(inside)):
                samples[tuple(batch[index].tolist())] = values[index].copy()
            for axis, (layer, side) in itertools.product(range(3), ((0, -_BLOCK), (_BLOCK, _BLOCK))):
                neighbours = batch[_mixed(np.moveaxis(inside, axis + 1, 0)[layer])]
                neighbours[:, axis] += side
                reached.update(map(tuple, neighbours.tolist()))
        corners = np.array(sorted(reached - seen))
        seen |= reached
    return samples


def _mixed(inside: np.ndarray) -> np.ndarray:
    inside = inside.reshape(len(inside), -1)
    return np.asarray(inside.any(axis=1) & ~inside.all(axis=1))


def _share_faces(samples: dict[tuple[int, ...], np.ndarray]) -> None:
    """Give neighbours the same samples on their common face: a query's last bit may depend on its batch."""
    for axis in range(3):
        for corner, values in samples.items():
            above = samples.get((*corner[:axis], corner[axis] + _BLOCK, *corner[axis + 1 :]))
            if above is not None:
                values.swapaxes(0, axis)[_BLOCK] = above.swapaxes(0, axis)[0]


def _march(samples: dict[tuple[int, ...], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Marching cubes on each block, which it removes from `samples`. Vertices are in cells."""
    from skimage.measure import marching_cubes

    # Two cells may resolve their common face differently when its diagonals tie, as on symmetric shapes.
    jitter = np.pad(1 + 1e-4 * np.random.default_rng(0).random((_BLOCK,) * 3, np.float32), (0, 1), "wrap")
    corners, vertices, faces, count = [], [], [], 0
    while samples:
        corner, values = samples.popitem()
        if not values.min() < 0 <= values.max():
            continue
        magnitude = np.clip(np.abs(values), _NEAREST, _FURTHEST) * jitter
        block_vertices, block_faces, _, _ = marching_cubes(np.where(values < 0, -magnitude, magnitude), 0.0)
        corners.append(corner)
        vertices.append(block_vertices)
        faces.append(block_faces + count)
        count += len(block_vertices)
    local = np.concatenate(vertices)
    position = np.repeat(np.array(corners, np.float64), [len(block) for block in vertices], axis=0) + local
    return _join_blocks(position, (local % _BLOCK == 0).any(axis=1), np.concatenate(faces))


def _join_blocks(vertices: np.ndarray, on_face: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge the vertices on blocks' faces that lie on the same lattice edge."""
    shared = np.flatnonzero(on_face)
    midpoints = (np.floor(vertices[shared]) + np.ceil(vertices[shared])).astype(np.int64)
    _, first, group = np.unique(midpoints @ (1 << np.array([40, 20, 0])), return_index=True, return_inverse=True)
    kept = ~on_face
    kept[shared[first]] = True
    index = np.cumsum(kept, dtype=np.int32) - 1
    index[shared] = index[shared[first]][group]
    return vertices[kept], index[faces]


def _slide(lattice: _Lattice, vertices: np.ndarray) -> None:
    """Move vertices, in cells, along their edges to the zero set, in place, by false position.

    Marching cubes takes the distance for linear along an edge. Inside a wall of a cell or two it is far from that.
    """
    corners = np.floor(vertices)
    index = np.flatnonzero((vertices != corners).sum(axis=1) == 1)
    corners, along = corners[index], vertices[index] != corners[index]

    def value(share: np.ndarray) -> np.ndarray:
        return lattice.distance(lattice.origin + lattice.spacing * (corners + along * share[:, None]))

    ends = np.repeat([[0.0], [1.0]], len(index), axis=1)
    values, share = np.array([value(end) for end in ends]), (vertices[index] - corners)[along]
    crosses = values[0] * values[1] < 0  # Not so where the bounds close the solid.
    for _ in range(_SLIDES):
        middle = value(share)
        replaced = ((middle < 0) != (values[0] < 0)).astype(int), np.arange(len(index))
        ends[replaced], values[replaced] = share, middle
        with np.errstate(all="ignore"):
            root = (ends[0] * values[1] - ends[1] * values[0]) / (values[1] - values[0])
        share = np.where(crosses & np.isfinite(root), np.clip(root, _NEAREST, 1 - _NEAREST), share)
    vertices[index] = corners + along * share[:, None]


def project(distance: Query, gradient: Query, points: np.ndarray, reach: float, steps: int = 4) -> np.ndarray:
    """(N, 3) points moved towards the zero set by Newton steps `-d g / |g|²`, each at most `reach` long."""
    for _ in range(steps):
        slope = np.asarray(gradient(points), np.float64)
        length = np.maximum(norms(slope), 1e-12)
        points = points - slope * (np.clip(distance(points) / length, -reach, reach) / length)[:, None]
    return points
