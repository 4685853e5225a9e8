"""Reading a pickle without letting it run code."""

import pickle
from typing import IO, Any

_ALLOWED = {
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "collections": {"defaultdict", "OrderedDict"},
    "builtins": {"list", "dict", "set"},
    "_codecs": {"encode"},  # how protocol 2 spells bytes
}


class _DataOnlyUnpickler(pickle.Unpickler):
    """An unpickler that refuses every class and function but those in `_ALLOWED`."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"it calls {module}.{name}, which is not plain data")
        return super().find_class(module, name)


def load_plain_data(file: IO[bytes]) -> Any:
    """Unpickle arrays and plain containers, from Python 2 or 3. All else raises UnpicklingError."""
    return _DataOnlyUnpickler(file, encoding="latin-1").load()
