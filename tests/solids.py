"""Shapes for tests: analytic distances, and imperfect meshes with the clean twins whose solid they should give."""

import numpy as np
import trimesh
from trimesh.creation import icosphere
from trimesh.transformations import translation_matrix

from inr.signals.shape import Shape


def sphere_distance(points, radius=1.0, centre=(0, 0, 0)):
    return np.linalg.norm(points - centre, axis=1) - radius


def box_distance(points, sides=(2, 2, 2), centre=(0, 0, 0)):
    beyond = np.abs(points - centre) - np.divide(sides, 2)
    return np.linalg.norm(np.maximum(beyond, 0), axis=1) + np.minimum(beyond.max(axis=1), 0)


def torus_distance(points, major=1.0, minor=0.3):
    return np.hypot(np.hypot(points[:, 0], points[:, 1]) - major, points[:, 2]) - minor


def gradient_of(distance, step=1e-6):
    """By central differences."""
    return lambda points: (
        np.stack([distance(points + h) - distance(points - h) for h in step * np.eye(3)], 1) / (2 * step)
    )


def mesh(vertices, faces):
    return trimesh.Trimesh(vertices, faces, process=False)


def shape(source):
    return Shape(np.array(source.vertices), np.array(source.faces))


def joined(*parts):
    return trimesh.util.concatenate(parts)


def box(sides=(2, 2, 2), centre=(0, 0, 0)):
    return trimesh.creation.box(sides, translation_matrix(centre))


def sphere(radius=1.0, subdivisions=4):
    return icosphere(subdivisions, radius)


def torus():
    return trimesh.creation.torus(1.0, 0.3, 96, 48)


def rail():
    return box((1000, 20, 20))


def drilled_plate(sections=32):
    """200 x 100 x 1, with holes of radius 5 at x = -50 and 50: two squares, each a ring stretched to its outline."""
    halves = []
    for x in (-50, 50):
        ring = trimesh.creation.annulus(5, 50, 1, sections)
        vertices = np.array(ring.vertices)
        outer = np.hypot(vertices[:, 0], vertices[:, 1]) > 25
        vertices[outer, :2] *= 50 / np.abs(vertices[outer, :2]).max(axis=1, keepdims=True)
        vertices[:, 0] += x
        halves.append(mesh(vertices, ring.faces[np.abs(vertices[ring.faces, 0]).max(axis=1) > 1e-6]))
    plate = joined(*halves)
    plate.merge_vertices()
    return plate


def cloud(count=4000):
    """Even points on the unit sphere, with their normals."""
    z, turn = np.linspace(-1, 1, count + 2)[1:-1], np.pi * (3 - 5**0.5) * np.arange(count)
    points = np.column_stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z])
    return Shape(points, normals=points.copy())


def inverted(clean):
    return mesh(clean.vertices, clean.faces[:, ::-1])


def inconsistent(clean):
    turned = np.random.default_rng(0).random((len(clean.faces), 1)) < 0.5
    return mesh(clean.vertices, np.where(turned, clean.faces[:, ::-1], clean.faces))


def unmerged(clean, jitter=0.0):
    corners = clean.triangles.reshape(-1, 3)
    return mesh(
        corners + np.random.default_rng(0).normal(0, jitter, corners.shape), np.arange(len(corners)).reshape(-1, 3)
    )


def littered(clean):
    """With a distant unused vertex, and faces of no area."""
    count = len(clean.vertices)
    return mesh(
        [*clean.vertices, (50, 60, 70), (-9, 0, 0)], [*clean.faces, (0, 0, 1), (2, 2, 2), (0, count + 1, count + 1)]
    )


def without(clean, faces):
    return mesh(clean.vertices, clean.faces[~faces])


def hollow():
    return joined(box(), inverted(box((1, 1, 1))))


def _overlap():
    return joined(box((1.5, 1, 1), (-0.25, 0, 0)), box((1.5, 1, 1), (0.25, 0, 0)))


def _touching():
    return joined(box((1, 1, 1), (-0.5, 0, 0)), box((1, 1, 1), (0.5, 0, 0)))


def _holed():
    fine = box().subdivide().subdivide().subdivide()
    return without(fine, (fine.face_normals[:, 2] > 0.9) & (np.abs(fine.triangles_center[:, :2]).max(axis=1) < 0.5))


def _t_junctions():
    fine = box().subdivide()
    return joined(without(box(), box().face_normals[:, 2] > 0.9), without(fine, fine.face_normals[:, 2] < 0.9))


IMPERFECT = {
    "inverted": lambda: (inverted(torus()), torus()),
    "inconsistent": lambda: (inconsistent(torus()), torus()),
    "unmerged": lambda: (unmerged(torus()), torus()),
    "unmerged and inconsistent": lambda: (unmerged(inconsistent(torus())), torus()),
    "cracked": lambda: (unmerged(inconsistent(sphere(1, 1)), 1e-5), sphere(1, 1)),
    "littered": lambda: (littered(torus()), torus()),
    "doubled": lambda: (joined(torus(), torus()), torus()),
    "two-sided": lambda: (joined(torus(), inverted(torus())), torus()),
    "t-junctions": lambda: (_t_junctions(), box()),
    "holed": lambda: (_holed(), box()),
    "holed and inverted": lambda: (inverted(_holed()), box()),
    "lidless": lambda: (without(box(), box().face_normals[:, 2] > 0.9), box()),
    "overlapping": lambda: (_overlap(), box((2, 1, 1))),
    "overlapping and inconsistent": lambda: (inconsistent(_overlap()), box((2, 1, 1))),
    "touching": lambda: (_touching(), box((2, 1, 1))),
    "touching and inconsistent": lambda: (inconsistent(_touching()), box((2, 1, 1))),
    "buried part": lambda: (joined(box(), sphere(0.5, 2)), box()),
    "hollow and inverted": lambda: (inverted(hollow()), hollow()),
    "hollow and inconsistent": lambda: (inconsistent(hollow()), hollow()),
    "one part inverted": lambda: (joined(box(), inverted(box(centre=(3, 0, 0)))), joined(box(), box(centre=(3, 0, 0)))),
}
"""Name -> a maker of (imperfect, clean) trimesh meshes."""


def sheet(bend=0.0):
    u, v = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-1, 1, 12)] * 2))
    corner = np.arange(144).reshape(12, 12)[:-1, :-1].reshape(-1, 1)
    faces = np.concatenate([corner + np.array([0, 1, 13]), corner + np.array([0, 13, 12])])
    return mesh(np.column_stack([u, v, bend * np.sin(3 * u) * np.cos(2 * v)]), faces)


NO_INSIDE = {
    "flat sheet": sheet,
    "wavy sheet": lambda: sheet(0.3),
    "half a sphere": lambda: without(sphere(1, 3), sphere(1, 3).triangles_center[:, 2] < 0),
    "one triangle": lambda: mesh(np.eye(3), [[0, 1, 2]]),
    "soup": lambda: mesh(np.random.default_rng(0).random((120, 3)), np.arange(120).reshape(-1, 3)),
}
