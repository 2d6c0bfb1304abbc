"""A STEP model as triangles, which OpenCASCADE makes through the optional package cascadio."""

from __future__ import annotations

import importlib.util
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from inr.errors import InrError
from inr.formats.meshes.gltf import read_gltf
from inr.formats.meshes.gltf_data import Document
from inr.formats.meshes.parts import Part, assemble
from inr.signals.shape import METRES

_DEFLECTION = 5e-5
"""How far a triangle may lie from the true surface, over the longest side: half the error of the best fits."""
_ANGLE = 0.25
"""The most radians between neighbouring triangles, which keeps small holes round."""
_UNITS = {
    ".NANO.": "nm",
    ".MICRO.": "um",
    ".MILLI.": "mm",
    ".CENTI.": "cm",
    "$": "m",
    ".KILO.": "km",
    "'INCH'": "inch",
    "'FOOT'": "foot",
    "'METRE'": "m",
    "'CENTIMETRE'": "cm",
}
_CONVERT = "import sys, cascadio; cascadio.step_to_glb('in.step', 'out.glb', *map(float, sys.argv[1:]))"


def read_step(data: bytes) -> tuple[list[Part], str]:
    """The parts, in the unit that the model was drawn in, and that unit."""
    if b"ISO-10303-21" not in data[:1024] or b"END-ISO-10303-21" not in data:
        raise ValueError("it does not start and end with ISO-10303-21")
    if importlib.util.find_spec("cascadio") is None:
        raise InrError("STEP files need cascadio: run pip install 'inr[step]'")
    if re.search(rb"=\s*DOCUMENT_FILE\s*\(", data) and re.search(rb"(?i)\.ste?p'", data.partition(b"ENDSEC")[2]):
        raise InrError("it is an assembly whose parts are in other files; export it as one STEP file")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.step").write_bytes(data)
        # The deflection is a length, in millimetres, so a rough mesh must first give the model's size.
        longest_side = assemble(_triangulated(Path(folder), 1e9, 0.5), "").longest_side
        parts = _triangulated(Path(folder), _DEFLECTION * longest_side / METRES["mm"], _ANGLE)
    unit = _length_unit(data)
    from_metres = np.diag([*[1 / METRES[unit]] * 3, 1])
    return [replace(part, transforms=from_metres @ part.transforms) for part in parts], unit


def _triangulated(folder: Path, deflection: float, angle: float) -> list[Part]:
    """In metres. OpenCASCADE gets a process of its own, since it prints to standard output and may crash."""
    output = folder / "out.glb"
    output.unlink(missing_ok=True)
    command = [sys.executable, "-c", _CONVERT, repr(deflection), repr(angle)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    # After an error it goes on without the entities that it could not read.
    if error := re.search(r"ERR StepFile : ([^*\n]*)", result.stdout):
        raise ValueError(error[1])
    if result.returncode or not output.exists():
        raise ValueError(result.stderr.strip().rpartition("\n")[2] or "OpenCASCADE found no surface in it")
    return read_gltf(Document(output.read_bytes(), folder))


def _length_unit(data: bytes) -> str:
    """The one that the model's contexts name; millimetres if they name several, or an unusual one."""
    text = re.sub(rb"\s+", b"", data).decode("latin-1")
    used = set(",".join(re.findall(r"GLOBAL_UNIT_ASSIGNED_CONTEXT\(\(([^)]*)", text)).split(","))
    units = set()
    for number, entity in re.findall(r";(#\d+)=\(([^;]*LENGTH_UNIT\(\)[^;]*)", text):
        if number in used and (word := re.search(r"(?:CONVERSION_BASED|SI)_UNIT\(([^,]*)", entity)):
            units.add(_UNITS.get(word[1].upper(), "mm"))
    return units.pop() if len(units) == 1 else "mm"
