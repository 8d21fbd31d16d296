"""A stand-in for CuPy's arrays and functions: NumPy does the work, and the real CuPy says which
names and keywords exist. Host and device arrays never mix."""

import inspect
import operator
import re
from contextlib import AbstractContextManager
from functools import cache, partial

import cupy as real
import numpy as np

from tests.emulator.card import Stream, card, owner

# Their results' sizes depend on the data, so CuPy waits for the device.
WAITING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "compress"}
IN_PLACE = {"fill", "sort", "partition", "put", "copyto", "__setitem__"}
BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
BINARY += ["and", "or", "xor", "lshift", "rshift"]
OTHERS = ["lt", "le", "eq", "ne", "gt", "ge", "neg", "abs", "invert"]
PLAIN = {"shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"}


class Device(AbstractContextManager):
    id = 0

    def __exit__(self, *error):
        pass

    def synchronize(self):
        for stream in list(Stream.every):
            if stream.done < stream.queued:
                stream.synchronize()


class ndarray:
    __array_priority__ = 100
    __hash__ = None
    device = Device()

    def __init__(self, host):
        if host.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        card.adopt(host)
        self._host = host

    def __getattr__(self, name):
        if name.startswith("_") or name in ("data", "base", "flat"):
            raise AttributeError(name)
        original = getattr(real.ndarray, name)
        if name in PLAIN:
            return getattr(self._host, name)
        if not callable(original):
            return ndarray(getattr(self._host, name))
        return partial(checked(original, name, getattr(np.ndarray, name)), self)

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__ | {"stream": None}

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed; use .get()")

    def __array_ufunc__(self, ufunc, method, *args, **keywords):
        if method != "__call__":
            return NotImplemented
        return function(ufunc.__name__)(*args, **keywords)

    def __array_function__(self, called, types, args, keywords):
        return function(called.__name__)(*args, **keywords)

    def get(self, *, out=None):
        card.queue("download", "get", [self._host])
        card.stream.synchronize()
        out = np.empty(self.shape, self.dtype) if out is None else out
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise TypeError("`out` must have the array's shape and dtype")
        out[...] = self._host
        return out

    def set(self, host):
        if (host.shape, host.dtype) != (self.shape, self.dtype):
            raise TypeError("`host` must have the array's shape and dtype")
        self._host[...] = host
        card.queue("upload", "set", writes=[self._host])
        if id(owner(host)) in card.pinned:
            card.stream.uploads.append((host, host.tobytes()))

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        return _run("__getitem__", operator.getitem, (self, _index(index)), {})

    def __setitem__(self, index, value):
        _run("__setitem__", operator.setitem, (self, _index(index), value), {})

    def __repr__(self):
        return f"device {self._host!r}"


def _index(index):
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, ndarray) and part.dtype == bool for part in parts):
        card.stream.synchronize()
    # With an ellipsis a single element is a view, as in CuPy.
    return parts if any(part is ... for part in parts) else (*parts, ...)


def _unwrap(value, found):
    if isinstance(value, ndarray):
        found.append(value._host)
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: a host array on the device")
    if isinstance(value, list | tuple):
        items = [_unwrap(item, found) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _wrap(value, found):
    if isinstance(value, np.ndarray | np.generic):
        array = ndarray(np.asarray(value))
        found.append(array._host)
        return array
    if isinstance(value, list | tuple):
        return tuple(_wrap(item, found) for item in value)
    return value


def _run(name, work, args, keywords):
    inputs, outputs, writes = [], [], []
    args = _unwrap(args, inputs)
    keywords = {key: _unwrap(v, writes if key == "out" else inputs) for key, v in keywords.items()}
    if name in IN_PLACE or (name.startswith("__i") and name[3:-2] in BINARY):
        writes += inputs[:1]
    with np.errstate(all="ignore"):
        result = _wrap(work(*args, **keywords), outputs)
    if name in ("empty", "empty_like"):
        outputs[0].ravel(order="K").view(np.uint8).fill(0x7B)
        return result
    known = {id(owner(array)) for array in inputs + writes}
    writes += [array for array in outputs if id(owner(array)) not in known]
    if writes:  # anything else is a view
        card.queue("array", name, inputs, writes)
    if name in WAITING:
        card.stream.synchronize()
    return result


@cache
def _keywords(original):
    if isinstance(original, real.ufunc):
        return {"out", "dtype", "casting"}
    if inspect.isbuiltin(original) or inspect.ismethoddescriptor(original):
        # Compiled ones state their signature in the first line of their documentation.
        return set(re.findall(r"\w+", original.__doc__.splitlines()[0]))
    parameters = inspect.signature(original).parameters
    return None if "kwargs" in parameters else set(parameters)


def checked(original, name, work):
    """`work` on the arrays behind its arguments, if the real function takes the keywords."""

    def call(*args, **keywords):
        if unknown := set(keywords).difference(_keywords(original) or keywords):
            raise TypeError(f"CuPy's {name} does not take {unknown}")
        if isinstance(original, real.ufunc) and any(isinstance(a, list | tuple) for a in args):
            raise TypeError(f"CuPy's {name} takes device arrays and scalars, not sequences")
        return _run(name, work, args, keywords)

    return call


def function(name):
    """`cupy.<name>`."""
    if name.startswith("_"):
        raise AttributeError(name)
    original = getattr(real, name)
    if original is getattr(np, name):  # dtypes and constants
        return original
    return checked(original, name, getattr(np, name))


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        return _run("asarray", np.asarray, (a, dtype, order), {})
    host = np.asarray(a, dtype)
    array = ndarray(np.array(host, host.dtype.newbyteorder("="), order=order or "K"))
    card.queue("upload", "asarray", writes=[array._host])
    if host.flags.c_contiguous and id(owner(host)) in card.pinned:
        card.stream.uploads.append((host, host.tobytes()))
    return array


def array(obj, dtype=None):
    return asarray(obj, dtype).copy()


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a, order="C")


def empty_pinned(shape, dtype=float):
    host = np.empty(shape, dtype)
    host.ravel().view(np.uint8).fill(0x7B)
    card.pinned[id(host)] = host
    return host


for _name in [side + name for name in BINARY for side in ("", "r", "i")] + OTHERS:
    _method = f"__{_name}__"
    setattr(ndarray, _method, checked(real.add, _method, getattr(np.ndarray, _method)))
