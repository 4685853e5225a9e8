"""Recognising the attention heads' outputs where they enter the output projection.

The heads' outputs are the product of attention weights and values, (heads, tokens, head size). A
linear layer is the output projection only if its input is that product, head after head, bit for
bit. So the number of heads and their size come from the computation, not from the config.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_MATRIX_PRODUCTS = ("matmul", "__matmul__", "bmm")


class AttentionWatcher(TorchFunctionMode):
    """A context that keeps the latest product of attention weights and values that torch computed.

    `length` is the number of tokens in the one sentence that is run.
    """

    def __init__(self, length: int) -> None:
        super().__init__()
        self._length = length
        self._outputs: Tensor | None = None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        weighs_tokens = (
            name in _MATRIX_PRODUCTS
            and len(args) == 2
            and args[0].shape[-2:] == (self._length, self._length)
        )
        if (weighs_tokens or name == "scaled_dot_product_attention") and result.ndim >= 3:
            self._outputs = result.flatten(0, -3).to("cpu", copy=True)
        return result

    def heads_entering(self, module: nn.Module, given: Tensor | None) -> int:
        """Return the number of heads if `module` is the output projection, and otherwise 0.

        `given` is the module's input, (tokens, width). Only the first such module counts, since an
        adapter passes the same input to several.
        """
        outputs, weight = self._outputs, getattr(module, "weight", None)
        if outputs is None or given is None or not isinstance(weight, Tensor) or weight.ndim != 2:
            return 0
        if not torch.equal(given, outputs.transpose(0, 1).flatten(1).to(given.dtype)):
            return 0
        self._outputs = None
        return len(outputs)
