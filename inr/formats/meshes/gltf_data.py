"""The JSON of a .gltf or .glb file, and the arrays that it points to. A damaged file raises `ValueError`."""

from __future__ import annotations

import base64
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from inr.errors import InrError
from inr.formats.meshes.parts import read_texture
from inr.runtime.memory import require_memory

Json = dict[str, Any]

_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Document:
    """Buffers in other files are read when they are needed, and only from `folder` or below it."""

    def __init__(self, data: bytes, folder: Path) -> None:
        chunks = _chunks(data) if data.startswith(b"glTF") else {b"JSON": memoryview(data)}
        self.tree: Json = json.loads(bytes(chunks[b"JSON"]).rstrip(b"\0"))
        self._folder = folder
        self._binary = chunks.get(b"BIN\0", memoryview(b""))
        self._buffers: dict[int, memoryview] = {}
        self._arrays: dict[int, np.ndarray] = {}
        self._images: dict[int, Any] = {}
        _check_version(str(self.tree["asset"]["version"]))

    def buffer_files(self) -> list[Path]:
        uris = [buffer.get("uri", "data:") for buffer in self.tree.get("buffers", ())]
        return [self._file(uri) for uri in uris if not uri.startswith("data:")]

    def accessor(self, index: int) -> np.ndarray:
        """(count, width) float64"""
        if index not in self._arrays:
            self._arrays[index] = self._decoded(self.tree["accessors"][index])
        return self._arrays[index]

    def image(self, index: int) -> Any:
        """For `Paint.texture`."""
        if index not in self._images:
            image = self.tree["images"][index] if index >= 0 else {}
            uri, name = image.get("uri", "data:"), image.get("name", f"image {index}")
            data = base64.b64decode(uri.partition(",")[2]) if uri.startswith("data:") else None
            if "bufferView" in image:
                size = self.tree["bufferViews"][image["bufferView"]]["byteLength"]
                data = self._view(image, np.dtype("u1"), (1, size)).tobytes()
            source, name = (unquote(uri), "") if data is None else (data, name)
            self._images[index] = read_texture(source, self._folder, name)
        return self._images[index]

    def _decoded(self, accessor: Json) -> np.ndarray:
        dtype = np.dtype(_TYPES[accessor["componentType"]])
        shape = accessor["count"], _WIDTHS[accessor["type"]]
        stored = self._view(accessor, dtype, shape) if "bufferView" in accessor else 0
        require_memory(8 * shape[0] * shape[1], "one of its arrays")
        values = np.full(shape, stored, np.float64)
        if sparse := accessor.get("sparse"):
            count, indices = sparse["count"], sparse["indices"]
            rows = self._view(indices, np.dtype(_TYPES[indices["componentType"]]), (count, 1))
            values[rows[:, 0]] = self._view(sparse["values"], dtype, (count, shape[1]))
        if accessor.get("normalized") and dtype.kind != "f":
            values = np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _view(self, place: Json, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        view = self.tree["bufferViews"][place["bufferView"]]
        data = self._buffer(view["buffer"])[view.get("byteOffset", 0) :][: view["byteLength"]]
        row, offset = shape[1] * dtype.itemsize, place.get("byteOffset", 0)
        stride = view.get("byteStride") or row
        if offset < 0 or stride < row or offset + (shape[0] - 1) * stride + row > len(data):
            raise ValueError("an array reaches past the end of its buffer")
        return np.ndarray(shape, dtype, data, offset, (stride, dtype.itemsize))

    def _buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            uri = self.tree["buffers"][index].get("uri")
            if uri is None:
                self._buffers[index] = self._binary if index == 0 else memoryview(b"")
            elif uri.startswith("data:"):
                self._buffers[index] = memoryview(base64.b64decode(uri.partition(",")[2]))
            elif (path := self._file(uri)).is_file():
                require_memory(path.stat().st_size, f"reading {path}")
                self._buffers[index] = memoryview(path.read_bytes())
            else:
                raise InrError(f"its geometry is in another file, {path}, which is missing; put it there")
        return self._buffers[index]

    def _file(self, uri: str) -> Path:
        relative = Path(os.path.normpath(unquote(uri).replace("\\", "/")))
        if ":" in uri or relative.anchor or ".." in relative.parts:
            raise InrError(f"its geometry is outside its folder, in {uri[:80]}; export a self-contained GLB")
        return self._folder / relative


def _chunks(data: bytes) -> dict[bytes, memoryview]:
    _check_version(str(int.from_bytes(data[4:8], "little")))
    end = int.from_bytes(data[8:12], "little")
    if len(data) < end:
        raise ValueError("the header does not match the contents")
    chunks: dict[bytes, memoryview] = {}
    start = 12
    while start + 8 <= end:
        length = int.from_bytes(data[start : start + 4], "little")
        chunks.setdefault(data[start + 4 : start + 8], memoryview(data)[start + 8 : start + 8 + length])
        start += 8 + length
    return chunks


def _check_version(version: str) -> None:
    if version.partition(".")[0] != "2":
        raise InrError(f"it is glTF {version[:10]}, and only glTF 2 is read; export it again")
