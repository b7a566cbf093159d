"""Recurrent layers, attention and the transformer's encoder."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tenslet import _core
from tenslet._core import ArgumentError, DTypeError, ShapeError, Tensor
from tenslet.nn import functional, init
from tenslet.nn._construction import add_parameter, count, draw_by_fan, fill, floating, place, probability, shown
from tenslet.nn._containers import ModuleList
from tenslet.nn._dense_layers import Dropout, Linear
from tenslet.nn._module import Module
from tenslet.nn._normalization_layers import LayerNorm
from tenslet.nn._parameter import Parameter

if TYPE_CHECKING:
    from tenslet._core import _Device, _DType


@functools.cache
def _weight_names(num_layers: int, bidirectional: bool) -> tuple[str, ...]:
    """In the order that C++ takes them, which is also that of the state dict."""
    return tuple(
        f"{stem}_l{layer}{suffix}"
        for layer in range(num_layers)
        for suffix in (("", "_reverse") if bidirectional else ("",))
        for stem in ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
    )


class _Recurrent(Module):
    _gate_count: int
    proj_size = 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        proj_size: int,
        device: _Device | None,
        dtype: _DType | None,
    ) -> None:
        self.input_size = count(self, "input_size", input_size, 1)
        self.hidden_size = count(self, "hidden_size", hidden_size, 1)
        self.num_layers = count(self, "num_layers", num_layers, 1)
        self.dropout = probability(self, "dropout", dropout)
        self.bias, self.batch_first, self.bidirectional = bool(bias), bool(batch_first), bool(bidirectional)
        if not 0 <= proj_size < hidden_size:
            raise ShapeError(
                f"{type(self).__name__}: expected a proj_size from 0 to {hidden_size - 1}, got {proj_size}"
            )
        self.proj_size = proj_size

        gates, outputs, directions = self._gate_count * hidden_size, proj_size or hidden_size, 1 + self.bidirectional
        names = iter(_weight_names(self.num_layers, self.bidirectional))
        for cell in range(num_layers * directions):
            inputs = input_size if cell < directions else directions * outputs
            shapes = [(gates, inputs), (gates, outputs), (gates,), (gates,), (outputs, hidden_size)]
            for shape, present in zip(shapes, (True, True, bias, bias, proj_size > 0), strict=True):
                add_parameter(self, next(names), shape, floating(self, dtype), present)
        self.reset_parameters()
        place(self, device)

    def reset_parameters(self) -> None:
        """Draws the first values again."""
        draw_by_fan(self.hidden_size, *self._weights())

    def _weights(self) -> list[Tensor | None]:
        return [getattr(self, name) for name in _weight_names(self.num_layers, self.bidirectional)]

    def _options(self) -> tuple[bool, bool, float]:
        return bool(self.bidirectional), bool(self.batch_first), self.dropout if self.training else 0.0

    def extra_repr(self) -> str:
        defaults = {
            "proj_size": 0,
            "num_layers": 1,
            "bias": True,
            "batch_first": False,
            "dropout": 0,
            "bidirectional": False,
        }
        changed = [shown(self, name) for name, default in defaults.items() if getattr(self, name) != default]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])

    if TYPE_CHECKING:
        # The weights: weight_ih_l0 and so on.
        def __getattr__(self, name: str) -> Parameter: ...

    def flatten_parameters(self) -> None:
        """Does nothing, as in PyTorch on a CPU."""


class LSTM(_Recurrent):
    """Long short-term memory, over [L, N, input_size], [N, L, input_size] with `batch_first`, or [L, input_size]."""

    _gate_count = 4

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
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        )

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The output at each step, and the last hidden states and cells. `hx` is the first ones, zeros by default."""
        if isinstance(hx, Tensor):
            raise DTypeError("LSTM: expected a pair of the hidden state and the cell state, got one tensor")
        output, hidden, cell = _core._lstm(input, hx, self._weights(), *self._options())
        return output, (hidden, cell)


class GRU(_Recurrent):
    """Gated recurrent units, over [L, N, input_size], [N, L, input_size] with `batch_first`, or [L, input_size]."""

    _gate_count = 3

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
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )

    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The output at each step, and the last hidden states. `hx` is the first ones, zeros by default."""
        return _core._gru(input, hx, self._weights(), *self._options())


class MultiheadAttention(Module):
    """Attention with `num_heads` heads, between learned projections."""

    in_proj_weight: Parameter | None
    q_proj_weight: Parameter | None
    k_proj_weight: Parameter | None
    v_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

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
        self.embed_dim = size = count(self, "embed_dim", embed_dim, 1)
        self.num_heads = count(self, "num_heads", num_heads, 1)
        _core._check_heads(embed_dim, num_heads)
        self.kdim = size if kdim is None else count(self, "kdim", kdim, 1)
        self.vdim = size if vdim is None else count(self, "vdim", vdim, 1)
        self.dropout = probability(self, "dropout", dropout)
        self.add_zero_attn, self.batch_first = bool(add_zero_attn), bool(batch_first)

        dtype = floating(self, dtype)
        is_stacked = self.kdim == self.vdim == size
        add_parameter(self, "in_proj_weight", (3 * size, size), dtype, is_stacked)
        for name, features in (("q_proj_weight", size), ("k_proj_weight", self.kdim), ("v_proj_weight", self.vdim)):
            add_parameter(self, name, (size, features), dtype, not is_stacked)
        add_parameter(self, "in_proj_bias", (3 * size,), dtype, bias)
        add_parameter(self, "bias_k", (1, 1, size), dtype, add_bias_kv)
        add_parameter(self, "bias_v", (1, 1, size), dtype, add_bias_kv)
        # The bias starts as zeros, so it is added afterwards and takes no random numbers.
        self.out_proj = Linear(size, size, bias=False, dtype=dtype)
        add_parameter(self.out_proj, "bias", (size,), dtype, bias)
        self._reset_parameters()
        place(self, device)

    def _reset_parameters(self) -> None:
        for weight in (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight):
            if weight is not None:
                bound = _core._glorot_bound(*weight.shape)
                init.uniform_(weight, -bound, bound)
        fill(0, self.in_proj_bias, self.out_proj.bias)
        for extra in (self.bias_k, self.bias_v):
            if extra is not None:
                init.normal_(extra, 0, _core._fan_bound(self.embed_dim))

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}, {shown(self, 'dropout', 'batch_first')}"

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
        projections = (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        attended, weights = _core._multi_head_attention(
            query,
            key,
            value,
            (*projections, self.in_proj_bias, self.bias_k, self.bias_v),
            self.num_heads,
            bool(self.batch_first),
            bool(self.add_zero_attn),
            self.dropout if self.training else 0.0,
            key_padding_mask,
            bool(need_weights),
            attn_mask,
            bool(average_attn_weights),
            bool(is_causal),
        )
        return self.out_proj(attended), weights


class _Function(Module):
    """How the first release's pickles hold an encoder layer's activation."""

    function: Callable[[Tensor], Tensor]

    def forward(self, input: Tensor) -> Tensor:
        return self.function(input)


def _activation_named(name: str) -> Callable[[Tensor], Tensor]:
    if name not in ("relu", "gelu"):
        raise ArgumentError(
            f'TransformerEncoderLayer: expected the activation "relu", "gelu" or a function, got "{name}"'
        )
    return functional.relu if name == "relu" else functional.gelu


class TransformerEncoderLayer(Module):
    """Self-attention and then two linear layers, each block with a residual connection and a normalisation.

    The activation is "relu", "gelu", a function or a module.
    """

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
        function = activation if callable(activation) else _activation_named(activation)
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype)
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout1 = Dropout(dropout)
        self.dropout2 = Dropout(dropout)
        self.norm_first = norm_first
        self.activation = function
        place(self, device)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """The encoded sequences. The masks are as for MultiheadAttention."""
        if self.norm_first:
            x = src + self._sa_block(self.norm1(src), src_mask, src_key_padding_mask, is_causal)
            return x + self._ff_block(self.norm2(x))
        x = self.norm1(src + self._sa_block(src, src_mask, src_key_padding_mask, is_causal))
        output: Tensor = self.norm2(x + self._ff_block(x))
        return output

    # The two blocks have PyTorch's names, which subclasses override.

    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        attended, _ = self.self_attn(
            x, x, x, attn_mask=attn_mask, key_padding_mask=key_padding_mask, need_weights=False, is_causal=is_causal
        )
        output: Tensor = self.dropout1(attended)
        return output

    def _ff_block(self, x: Tensor) -> Tensor:
        output: Tensor = self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))
        return output

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The first release pickled the activation's name.
        if isinstance(name := state["activation"], str):
            self.activation = _activation_named(name)


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer`, and then `norm`.

    `enable_nested_tensor` and `mask_check` control a shortcut of PyTorch's over padded positions, and have no effect.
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
