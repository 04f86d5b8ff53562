"""Reads a model, and the tensors that it holds or points to."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from hostjit._errors import ProgramError


def dtype_of(code: int) -> "np.dtype[Any]":
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ValueError(f"ONNX has no element type {code}") from None


def _refuse_pointer(start: bytes, name: object) -> None:
    if start.lstrip(b"\xef\xbb\xbf").startswith(b"version https://git-lfs"):
        raise ProgramError(f"{name} is a Git LFS pointer, not its file: run `git lfs pull`")


class Source:
    def __init__(self, given: object) -> None:
        self.path: Path | None = None
        self._maps: dict[Path, Any] = {}
        self.model = onnx.ModelProto()
        if isinstance(given, str | os.PathLike):
            self.path = Path(os.fsdecode(given)).absolute()
            try:
                self._parse(self.path.read_bytes(), str(given))
            except (OSError, ValueError) as error:
                raise ProgramError(f"cannot read {given}: {error}") from None
        elif isinstance(given, bytes | bytearray | memoryview):
            self._parse(bytes(given), "the model")
        elif isinstance(given, onnx.ModelProto):
            # A variant may be made later, when the caller has changed it.
            self.model.CopyFrom(given)
        else:
            raise ProgramError(
                f"a model is a path, bytes or an onnx.ModelProto, not a {type(given).__name__}"
            )
        if not self.model.graph.output or not self.model.opset_import:
            raise ProgramError(
                f"{self.path or 'the model'} has no graph with outputs, or no opset: "
                "it is cut short, or is no ONNX model"
            )

    def _parse(self, data: bytes, name: str) -> None:
        _refuse_pointer(data[:64], name)
        try:
            self.model.ParseFromString(data)
        except DecodeError as error:
            raise ProgramError(
                f"{name} is cut short, is nested too deeply, or is no ONNX model ({error})"
            ) from None

    def array(self, tensor: Any) -> Any:
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._dense(tensor)
            if min(tensor.dims, default=0) < 0:
                raise ValueError("it has a negative size")
            dtype_of(tensor.data_type)
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor)
            return onnx.numpy_helper.to_array(tensor)
        except (OSError, ValueError, TypeError, IndexError) as error:
            name = getattr(tensor, "values", tensor).name
            raise ProgramError(f"cannot read the tensor {name!r}: {error}") from None

    def _dense(self, sparse: Any) -> Any:
        values, places = self.array(sparse.values), self.array(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.put(
            places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape), values
        )
        return dense

    def _external(self, tensor: Any) -> Any:
        entries = {it.key: it.value for it in tensor.external_data}
        path = self._locate(entries.get("location", ""))
        stamp = path.stat().st_size, path.stat().st_mtime_ns
        if path not in self._maps:
            self._maps[path] = np.memmap(path, mode="r") if stamp[0] else np.empty(0, "u1"), stamp
        (data, first_stamp), dtype = self._maps[path], dtype_of(tensor.data_type)
        if stamp != first_stamp:
            raise ValueError(f"{path} has changed since the model was loaded")
        _refuse_pointer(bytes(data[:64]), path)
        is_packed = any(it in dtype.name for it in ("int4", "int2", "float4", "float6"))
        offset, needed = int(entries.get("offset", 0)), math.prod(tensor.dims) * dtype.itemsize
        length = int(entries.get("length", len(data) - offset if is_packed else needed))
        if not 0 <= offset <= offset + length <= len(data):
            raise ValueError(
                f"it lies at bytes {offset} to {offset + length} of {entries['location']!r}, "
                f"which has {len(data)}"
            )
        data = np.asarray(data[offset : offset + length])
        if is_packed:
            whole = onnx.TensorProto(
                dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data)
            )
            return onnx.numpy_helper.to_array(whole)
        if length != needed:
            raise ValueError(f"it takes {needed} bytes, but its length is {length}")
        return data.view(dtype).reshape(tuple(tensor.dims))

    def _locate(self, location: str) -> Path:
        """A link may lead to where the model's own link does, as in the Hugging Face cache."""
        if self.path is None:
            raise ValueError(f"its data is in the file {location!r}, so load the model by its path")
        folder = self.path.parent
        path = Path(os.path.normpath(folder / location))
        if Path(location).is_absolute() or not path.is_relative_to(os.path.normpath(folder)):
            raise ValueError(f"its location {location!r} leaves the model's folder")
        if not (folder / location).is_file():
            raise ValueError(f"its data file {location!r} is missing from {folder}")
        path = (folder / location).resolve()
        if not any(map(path.is_relative_to, (folder.resolve(), self.path.resolve().parent))):
            raise ValueError(f"its location {location!r} is a link that leaves the model's folder")
        return path
