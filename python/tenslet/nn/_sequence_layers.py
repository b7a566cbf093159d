"""Recurrent layers, attention and the transformer's encoder."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tenslet._core import DTypeError, ShapeError, Tensor
from tenslet.nn import functional
from tenslet.nn._containers import ModuleList
from tenslet.nn._dense_layers import Dropout, Linear
from tenslet.nn._module import Module, _Layer
from tenslet.nn._normalization_layers import LayerNorm
from tenslet.nn._parameter import Parameter

if TYPE_CHECKING:
    from tenslet._core import _Device, _DType


class _Recurrent(_Layer):
    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    batch_first: bool
    dropout: float
    bidirectional: bool

    if TYPE_CHECKING:
        # The weights: weight_ih_l0 and so on.
        def __getattr__(self, name: str) -> Parameter: ...

    def flatten_parameters(self) -> None:
        """Does nothing, as in PyTorch on a CPU."""


class LSTM(_Recurrent):
    """Long short-term memory, over [L, N, input_size], [N, L, input_size] with `batch_first`, or [L, input_size]."""

    proj_size: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        options: dict[str, Any] = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
        options.update(bias=bool(bias), batch_first=bool(batch_first), dropout=dropout)
        options.update(bidirectional=bool(bidirectional), proj_size=proj_size)
        self._make(("lstm", *options.values(), ...), device, dtype, **options)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The output at each step, and the last hidden states and cells. `hx` is the first ones, zeros by default."""
        if isinstance(hx, Tensor):
            raise DTypeError("LSTM: expected a pair of the hidden state and the cell state, got one tensor")
        output, hidden, cell = self._native.run_lstm(input, hx)
        return output, (hidden, cell)


class GRU(_Recurrent):
    """Gated recurrent units, over [L, N, input_size], [N, L, input_size] with `batch_first`, or [L, input_size]."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        options: dict[str, Any] = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
        options.update(bias=bool(bias), batch_first=bool(batch_first), dropout=dropout)
        options.update(bidirectional=bool(bidirectional))
        self._make(("gru", *options.values(), ...), device, dtype, **options)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The output at each step, and the last hidden states. `hx` is the first ones, zeros by default."""
        return self._native.run_gru(input, hx)


class MultiheadAttention(_Layer):
    """Attention with `num_heads` heads, between learned projections."""

    in_proj_weight: Parameter | None
    q_proj_weight: Parameter | None
    k_proj_weight: Parameter | None
    v_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None
    out_proj: Linear
    embed_dim: int
    num_heads: int
    dropout: float
    batch_first: bool

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        first: dict[str, Any] = {"embed_dim": embed_dim, "num_heads": num_heads, "dropout": dropout}
        last: dict[str, Any] = {"add_zero_attn": bool(add_zero_attn), "kdim": embed_dim if kdim is None else kdim}
        last.update(vdim=embed_dim if vdim is None else vdim, batch_first=bool(batch_first))
        recipe = ("attention", *first.values(), bool(bias), bool(add_bias_kv), *last.values(), ...)
        self._make(recipe, device, dtype, **first, **last)
        self._show_children(lambda: {"out_proj": Linear(embed_dim, embed_dim, bias)})

    @property
    def head_dim(self) -> int:
        """The features of one head."""
        return self.embed_dim // self.num_heads

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the attention weights or None.

        A bool mask is true where a query may not look, and a floating one is added to the scores. `is_causal` needs no
        mask. Without `need_weights` the call is faster, and its memory is linear in the lengths.
        """
        return self._native.attend(
            query,
            key,
            value,
            key_padding_mask,
            bool(need_weights),
            attn_mask,
            bool(average_attn_weights),
            bool(is_causal),
        )


class _Function(Module):
    """A function as a child."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function

    def forward(self, input: Tensor) -> Tensor:
        return self.function(input)

    def extra_repr(self) -> str:
        return getattr(self.function, "__name__", "")


def _is_plain(child: Module | None) -> bool:
    """Whether C++ can run a child without passing over any Python."""
    return child is None or (child._is_computed_natively() and "forward" not in child.__dict__)


class TransformerEncoderLayer(_Layer):
    """Self-attention and then two linear layers, each block with a residual connection and a normalisation.

    The activation is "relu", "gelu", a function or a module.
    """

    self_attn: MultiheadAttention
    linear1: Linear
    dropout: Dropout
    linear2: Linear
    norm1: LayerNorm
    norm2: LayerNorm
    dropout1: Dropout
    dropout2: Dropout
    norm_first: bool
    activation: str | Module

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: _Device | None = None,
        dtype: _DType | None = None,
    ) -> None:
        name = None if callable(activation) else str(activation)
        flags = (bool(batch_first), bool(norm_first), bool(bias))
        recipe = ("encoder_layer", d_model, nhead, dim_feedforward, dropout, name, layer_norm_eps, *flags, ...)
        self._make(recipe, device, dtype, norm_first=norm_first, **({} if name is None else {"activation": name}))
        self._show_children(
            lambda: {
                "self_attn": MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first),
                "linear1": Linear(d_model, dim_feedforward, bias),
                "dropout": Dropout(dropout),
                "linear2": Linear(dim_feedforward, d_model, bias),
                "norm1": LayerNorm(d_model, layer_norm_eps, bias=bias),
                "norm2": LayerNorm(d_model, layer_norm_eps, bias=bias),
                "dropout1": Dropout(dropout),
                "dropout2": Dropout(dropout),
            }
        )
        if callable(activation):
            self.activation = activation if isinstance(activation, Module) else _Function(activation)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """The encoded sequences. The masks are as for MultiheadAttention."""
        if all(_is_plain(child) for _, child in self._entries()):
            return self._native.encode(src, src_mask, src_key_padding_mask, bool(is_causal))
        masks = {"attn_mask": src_mask, "key_padding_mask": src_key_padding_mask, "is_causal": is_causal}
        return self._call_children(src, masks)

    def _call_children(self, x: Tensor, masks: dict[str, Any]) -> Tensor:
        """The same steps as in C++, for children that Python computes."""
        activation = getattr(functional, self.activation) if isinstance(self.activation, str) else self.activation

        def attend(x: Tensor) -> Any:
            return self.dropout1(self.self_attn(x, x, x, need_weights=False, **masks)[0])

        def feed_forward(x: Tensor) -> Any:
            return self.dropout2(self.linear2(self.dropout(activation(self.linear1(x)))))

        for block, norm in ((attend, self.norm1), (feed_forward, self.norm2)):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer`, and then `norm`.

    `enable_nested_tensor` and `mask_check` steer a shortcut of PyTorch's over padded positions, and have no effect.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        if num_layers < 0:
            raise ShapeError(f"TransformerEncoder: expected num_layers not to be negative, got {num_layers}")
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers = num_layers
        self.norm = norm

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        """The encoded sequences. The masks are as for MultiheadAttention."""
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
        return src if self.norm is None else self.norm(src)
