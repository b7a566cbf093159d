// Multi-head attention: the projections, heads and masks around `scaled_dot_product_attention`.

#include <limits>

#include "base/fail.h"
#include "core/tensor_impl.h"
#include "nn/construction.h"
#include "nn/layer_functions.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/matmul.h"
#include "tenslet/nn/attention.h"
#include "tenslet/nn/dense.h"
#include "tenslet/reduction.h"

namespace tenslet::detail {
namespace {

namespace functional = nn::functional;
using nn::AttendOptions;

constexpr std::string_view attention = "MultiheadAttention";
constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// Splits a sequence ([L, N, E], [N, L, E] or [L, E]) into heads, [N, heads, L, E / heads], and joins them again.
struct HeadLayout {
  std::int64_t heads;
  bool batched;
  bool batch_first;

  Tensor apart(const Tensor& sequence) const {
    const Tensor x = batched ? sequence : sequence.unsqueeze(0);
    const Tensor parts = x.reshape({x.size(0), x.size(1), heads, x.size(2) / heads});
    return parts.permute(batch_first ? Axes{0, 2, 1, 3} : Axes{1, 2, 0, 3});
  }

  Tensor together(const Tensor& x) const {
    const Tensor parts = x.permute(batch_first ? Axes{0, 2, 1, 3} : Axes{2, 0, 1, 3});
    const Tensor sequence = parts.reshape({parts.size(0), parts.size(1), heads * parts.size(3)});
    return batched ? sequence : sequence.squeeze(0);
  }
};

/// The attention, padding and causal masks, merged into one that broadcasts to [N, heads, L, S]. It is bool (true for
/// hidden) if they all are, and otherwise additive.
class Mask {
 public:
  /// float32 holds the large negative numbers of a floating mask, which float16 does not.
  explicit Mask(DType dtype) : dtype_(dtype == DType::float64 ? dtype : DType::float32) {}

  void add(std::string_view argument, const Tensor& mask) {
    if (mask.dtype() != DType::boolean && !is_floating(mask.dtype()))
      fail<DTypeError>("{}: expected {} to be bool or floating, got {}", attention, argument, mask.dtype());
    if (!mask_.defined()) {
      mask_ = mask;
    } else if (is_bool() && mask.dtype() == DType::boolean) {
      mask_ = logical_or(mask_, mask);
    } else {
      mask_ = additive(mask_) + additive(mask);
    }
  }

  /// Makes room for one more key, which every query sees.
  void append_key() {
    if (!mask_.defined()) return;
    Shape shape = mask_.shape();
    ++shape.back();
    mask_ = pad_to(mask_, shape);
  }

  /// As `scaled_dot_product_attention` takes it, for which true means seen.
  std::optional<Tensor> for_attention() const {
    if (!mask_.defined()) return std::nullopt;
    return is_bool() ? logical_not(mask_) : additive(mask_);
  }

  /// The softmax of the masked scores, with zeros for a query that sees nothing.
  Tensor weights(const Tensor& scores) const {
    if (!mask_.defined()) return softmax(scores);
    const Tensor offsets = additive(mask_);
    const Tensor blind = all(offsets == hidden_score, -1, {.keepdims = true});
    return where(blind, 0, softmax(scores + where(blind, 0, offsets))).astype(scores.dtype());
  }

 private:
  bool is_bool() const { return mask_.dtype() == DType::boolean; }

  Tensor additive(const Tensor& mask) const {
    return mask.dtype() == DType::boolean ? where(mask, hidden_score, zeros({}, dtype_)) : mask.astype(dtype_);
  }

  DType dtype_;
  Tensor mask_;
};

/// The caller's masks, for queries and keys that are split into heads.
Mask given_masks(const Tensor& query, const Tensor& key, bool batched, const AttendOptions& options) {
  const std::int64_t batch = query.size(0);
  const std::int64_t heads = query.size(1);
  const std::int64_t queries = query.size(2);
  const std::int64_t keys = key.size(2);
  Mask mask(query.dtype());
  if (const auto& given = options.attn_mask) {
    const Shape shared{queries, keys};
    const Shape each{batch * heads, queries, keys};
    if (given->shape() != shared && given->shape() != each)
      fail<ShapeError>("{}: expected an attn_mask of shape {} or {}, got {}", attention, shared, each, given->shape());
    mask.add("attn_mask", given->ndim() == 2 ? *given : given->reshape({batch, heads, queries, keys}));
  }
  if (const auto& given = options.key_padding_mask) {
    const Shape expected = batched ? Shape{batch, keys} : Shape{keys};
    if (given->shape() != expected)
      fail<ShapeError>("{}: expected a key_padding_mask of shape {}, got {}", attention, expected, given->shape());
    mask.add("key_padding_mask", given->reshape({batch, 1, 1, keys}));
  }
  return mask;
}

/// Keys or values that are split into heads, with `features` appended to each sequence as one more position.
Tensor appended(const Tensor& x, const Tensor& features) {
  const Tensor position = features.reshape({1, x.size(1), 1, x.size(3)});
  return concat({x, position.broadcast_to({x.size(0), x.size(1), 1, x.size(3)})}, 2);
}

void check_sequences(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionWeights& weights,
                     const HeadOptions& heads) {
  const auto check = [&](const char* what, const Tensor& sequence, const Tensor& own_weight) {
    const Tensor& weight = weights.in_proj_weight.defined() ? weights.in_proj_weight : own_weight;
    check_matrix(attention, "the weight of each projection", weight);
    if (sequence.ndim() < 2 || sequence.ndim() > 3 || sequence.size(-1) != weight.size(1)) {
      fail<ShapeError>("{}: expected {} to have 2 or 3 axes, the last of {}, got shape {}", attention, what,
                       weight.size(1), sequence.shape());
    }
    check_dtype(attention, what, sequence, weight);
  };
  check("the query", query, weights.q_proj_weight);
  check("the key", key, weights.k_proj_weight);
  check("the value", value, weights.v_proj_weight);
  check_heads(query.size(-1), heads.num_heads);
  const std::int64_t batch_axis = heads.batch_first ? 0 : 1;
  const bool fits =
      key.ndim() == query.ndim() && value.ndim() == query.ndim() && key.size(0) == value.size(0) &&
      (query.ndim() == 2 || (key.size(1) == value.size(1) && key.size(batch_axis) == query.size(batch_axis)));
  if (!fits) {
    fail<ShapeError>("{}: expected one batch size, and as many keys as values, got query {}, key {} and value {}",
                     attention, query.shape(), key.shape(), value.shape());
  }
}

TensorList project(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionWeights& weights) {
  const Tensor& stacked = weights.in_proj_weight;
  const Tensor& bias = weights.in_proj_bias;
  // Self-attention is one product, and the gradient of the split is the one copy that the backward pass makes.
  if (stacked.defined() && same_tensor(query, key) && same_tensor(key, value))
    return split(functional::linear(query, stacked, if_defined(bias)), 3, -1);
  const TensorList matrices = stacked.defined()
                                  ? split(stacked, 3)
                                  : TensorList{weights.q_proj_weight, weights.k_proj_weight, weights.v_proj_weight};
  const TensorList biases = bias.defined() ? split(bias, 3) : TensorList{Tensor(), Tensor(), Tensor()};
  TensorList sequences{query, key, value};
  for (std::size_t index = 0; index < sequences.size(); ++index)
    sequences[index] = functional::linear(sequences[index], matrices[index], if_defined(biases[index]));
  return sequences;
}

}  // namespace

nn::AttendResult multi_head_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionWeights& weights, const HeadOptions& heads,
                                      const AttendOptions& options) {
  check_sequences(query, key, value, weights, heads);
  const bool batched = query.ndim() == 3;
  const HeadLayout layout{heads.num_heads, batched, heads.batch_first || !batched};
  const TensorList projected = project(query, key, value, weights);
  const Tensor q = layout.apart(projected[0]);
  Tensor k = layout.apart(projected[1]);
  Tensor v = layout.apart(projected[2]);

  const DeviceScope scope(q.device());
  Mask mask = given_masks(q, k, batched, options);
  const bool has_bias_kv = weights.bias_k.defined() || weights.bias_v.defined();
  // Appended keys come last, and yet every query sees them.
  const bool causal_by_mask = options.is_causal && (options.need_weights || has_bias_kv || heads.add_zero_attn);
  if (causal_by_mask) mask.add("is_causal", arange(k.size(2)) > arange(q.size(2)).unsqueeze(1));
  const auto append = [&](const Tensor& extra_key, const Tensor& extra_value) {
    k = appended(k, extra_key);
    v = appended(v, extra_value);
    mask.append_key();
  };
  if (has_bias_kv) append(weights.bias_k, weights.bias_v);
  if (heads.add_zero_attn) append(zeros({query.size(-1)}, q.dtype()), zeros({query.size(-1)}, q.dtype()));

  const double p = heads.dropout;
  if (!options.need_weights) {
    const Tensor attended = functional::scaled_dot_product_attention(
        q, k, v, mask.for_attention(), {.dropout_p = p, .is_causal = options.is_causal && !causal_by_mask});
    return {layout.together(attended), std::nullopt};
  }
  const Tensor scores = matmul(q * fan_bound(q.size(3)), matrix_transpose(k));
  const Tensor shares = functional::dropout(mask.weights(scores), {.p = p, .training = p != 0});
  const Tensor shown = options.average_attn_weights ? mean(shares, 1) : shares;
  return {layout.together(matmul(shares, v)), batched ? shown : shown.squeeze(0)};
}

}  // namespace tenslet::detail
