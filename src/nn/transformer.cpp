// Multi-head attention and the transformer's encoder. They find their children by name at each call, and not through
// their members, because Python can replace a child.

#include "tenslet/nn/transformer.h"

#include <cmath>
#include <limits>

#include "base/fail.h"
#include "core/tensor_impl.h"
#include "nn/construction.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/matmul.h"
#include "tenslet/nn/attention.h"
#include "tenslet/nn/dense.h"
#include "tenslet/reduction.h"

namespace tenslet::nn {
namespace {

using namespace detail;

constexpr std::string_view attention = "MultiheadAttention";
constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// Glorot's uniform rule.
Tensor projection_parameter(std::int64_t rows, std::int64_t columns, DType dtype) {
  return uniform_parameter({rows, columns}, std::sqrt(6 / static_cast<double>(rows + columns)), dtype);
}

Linear output_projection(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options) {
  checked_count(attention, "embed_dim", embed_dim, 1);
  if (embed_dim % checked_count(attention, "num_heads", num_heads, 1) != 0)
    fail<ShapeError>("{}: expected an embed_dim that divides into {} heads, got {}", attention, num_heads, embed_dim);
  Linear projection(embed_dim, embed_dim, {.bias = false, .dtype = checked_floating(attention, options.dtype)});
  if (options.bias) projection.bias = constant_parameter({embed_dim}, 0, options.dtype);
  return projection;
}

/// Moves between a sequence of any of the three forms and [N, heads, L, features], by views alone.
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

/// Masks gathered into one that broadcasts to [N, heads, L, S]. It is bool, and true for hidden, for as long as all
/// are.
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

/// The caller's masks, for queries and keys that have their heads apart.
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

/// Keys or values with their heads apart, and one more position, which holds `features` in each sequence.
Tensor appended(const Tensor& x, const Tensor& features) {
  const Tensor position = features.reshape({1, x.size(1), 1, x.size(3)});
  return concat({x, position.broadcast_to({x.size(0), x.size(1), 1, x.size(3)})}, 2);
}

/// Keeps new layers from drawing weights for as long as it lives.
class Undrawn {
 public:
  Undrawn() : previous_(set_drawing_weights(false)) {}
  Undrawn(const Undrawn&) = delete;
  Undrawn& operator=(const Undrawn&) = delete;
  ~Undrawn() { set_drawing_weights(previous_); }

 private:
  bool previous_;
};

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : out_proj(add("out_proj", output_projection(embed_dim, num_heads, options))),
      dropout(checked_probability(attention, "dropout", options.dropout)),
      embed_dim_(embed_dim),
      num_heads_(num_heads),
      options_(options) {
  const std::int64_t kdim = checked_count(attention, "kdim", options.kdim.value_or(embed_dim), 1);
  const std::int64_t vdim = checked_count(attention, "vdim", options.vdim.value_or(embed_dim), 1);
  if (kdim == embed_dim && vdim == embed_dim) {
    in_proj_weight = projection_parameter(3 * embed_dim, embed_dim, options.dtype);
  } else {
    q_proj_weight = projection_parameter(embed_dim, embed_dim, options.dtype);
    k_proj_weight = projection_parameter(embed_dim, kdim, options.dtype);
    v_proj_weight = projection_parameter(embed_dim, vdim, options.dtype);
  }
  if (options.bias) in_proj_bias = constant_parameter({3 * embed_dim}, 0, options.dtype);
  if (options.add_bias_kv) {
    bias_k = normal_parameter({1, 1, embed_dim}, fan_bound(embed_dim), options.dtype);
    bias_v = normal_parameter({1, 1, embed_dim}, fan_bound(embed_dim), options.dtype);
  }
}

void MultiheadAttention::check_sequences(const Tensor& query, const Tensor& key, const Tensor& value) const {
  const auto check = [&](const char* what, const Tensor& sequence, std::int64_t features) {
    if (sequence.ndim() < 2 || sequence.ndim() > 3 || sequence.size(-1) != features) {
      fail<ShapeError>("{}: expected {} to have 2 or 3 axes, the last of {}, got shape {}", attention, what, features,
                       sequence.shape());
    }
    check_dtype(attention, what, sequence, in_proj_weight.defined() ? in_proj_weight : q_proj_weight);
  };
  check("the query", query, embed_dim_);
  check("the key", key, options_.kdim.value_or(embed_dim_));
  check("the value", value, options_.vdim.value_or(embed_dim_));
  const std::int64_t batch_axis = options_.batch_first ? 0 : 1;
  const bool fits =
      key.ndim() == query.ndim() && value.ndim() == query.ndim() && key.size(0) == value.size(0) &&
      (query.ndim() == 2 || (key.size(1) == value.size(1) && key.size(batch_axis) == query.size(batch_axis)));
  if (!fits) {
    fail<ShapeError>("{}: expected one batch size, and as many keys as values, got query {}, key {} and value {}",
                     attention, query.shape(), key.shape(), value.shape());
  }
}

TensorList MultiheadAttention::project(const Tensor& query, const Tensor& key, const Tensor& value) const {
  // Self-attention is one product, and the gradient of the split is the one copy that the backward pass makes.
  if (in_proj_weight.defined() && same_tensor(query, key) && same_tensor(key, value))
    return split(functional::linear(query, in_proj_weight, if_defined(in_proj_bias)), 3, -1);
  const TensorList weights =
      in_proj_weight.defined() ? split(in_proj_weight, 3) : TensorList{q_proj_weight, k_proj_weight, v_proj_weight};
  const TensorList biases = in_proj_bias.defined() ? split(in_proj_bias, 3) : TensorList{Tensor(), Tensor(), Tensor()};
  TensorList sequences{query, key, value};
  for (std::size_t index = 0; index < sequences.size(); ++index)
    sequences[index] = functional::linear(sequences[index], weights[index], if_defined(biases[index]));
  return sequences;
}

AttendResult MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                            const AttendOptions& options) const {
  check_sequences(query, key, value);
  const bool batched = query.ndim() == 3;
  const HeadLayout layout{num_heads_, batched, options_.batch_first || !batched};
  const TensorList projected = project(query, key, value);
  const Tensor q = layout.apart(projected[0]);
  Tensor k = layout.apart(projected[1]);
  Tensor v = layout.apart(projected[2]);

  const DeviceScope scope(q.device());
  Mask mask = given_masks(q, k, batched, options);
  const bool has_bias_kv = bias_k.defined() || bias_v.defined();
  // Appended keys come last, and yet every query sees them.
  const bool causal_by_mask = options.is_causal && (options.need_weights || has_bias_kv || options_.add_zero_attn);
  if (causal_by_mask) mask.add("is_causal", arange(k.size(2)) > arange(q.size(2)).unsqueeze(1));
  const auto append = [&](const Tensor& extra_key, const Tensor& extra_value) {
    k = appended(k, extra_key);
    v = appended(v, extra_value);
    mask.append_key();
  };
  if (has_bias_kv) append(bias_k, bias_v);
  if (options_.add_zero_attn) append(zeros({embed_dim_}, q.dtype()), zeros({embed_dim_}, q.dtype()));

  Module& output = get_submodule("out_proj");
  const double p = training() ? dropout : 0;
  if (!options.need_weights) {
    const Tensor attended = functional::scaled_dot_product_attention(
        q, k, v, mask.for_attention(), {.dropout_p = p, .is_causal = options.is_causal && !causal_by_mask});
    return {output(layout.together(attended)), std::nullopt};
  }
  const Tensor scores = matmul(q * fan_bound(q.size(3)), matrix_transpose(k));
  const Tensor weights = functional::dropout(mask.weights(scores), {.p = p, .training = p != 0});
  const Tensor shown = options.average_attn_weights ? mean(weights, 1) : weights;
  return {output(layout.together(matmul(weights, v))), batched ? shown : shown.squeeze(0)};
}

Tensor MultiheadAttention::forward(const Tensor& input) {
  return (*this)(input, input, input, {.need_weights = false}).output;
}

std::string MultiheadAttention::extra_repr() const {
  return text("{}, {}, dropout={}, batch_first={}", embed_dim_, num_heads_, dropout, printed(options_.batch_first));
}

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerEncoderLayerOptions& options)
    : self_attn(add("self_attn", MultiheadAttention(d_model, nhead,
                                                    {.dropout = options.dropout,
                                                     .bias = options.bias,
                                                     .batch_first = options.batch_first,
                                                     .dtype = options.dtype}))),
      linear1(add("linear1", Linear(d_model, options.dim_feedforward, {options.bias, options.dtype}))),
      dropout(add<Dropout>("dropout", options.dropout)),
      linear2(add("linear2", Linear(options.dim_feedforward, d_model, {options.bias, options.dtype}))),
      norm1(add("norm1", LayerNorm(d_model, {options.layer_norm_eps, true, options.bias, options.dtype}))),
      norm2(add("norm2", LayerNorm(d_model, {options.layer_norm_eps, true, options.bias, options.dtype}))),
      dropout1(add<Dropout>("dropout1", options.dropout)),
      dropout2(add<Dropout>("dropout2", options.dropout)),
      d_model_(d_model),
      nhead_(nhead),
      options_(options) {
  if (!options.activation) fail<ArgumentError>("TransformerEncoderLayer: expected an activation, got none");
}

Tensor TransformerEncoderLayer::operator()(const Tensor& src, const EncodeOptions& options) const {
  const auto call = [&](std::string_view child, const Tensor& x) { return get_submodule(child)(x); };
  const auto attend = [&](const Tensor& x) {
    const AttendOptions masks{.key_padding_mask = options.src_key_padding_mask,
                              .need_weights = false,
                              .attn_mask = options.src_mask,
                              .is_causal = options.is_causal};
    return call("dropout1", get_submodule<MultiheadAttention>("self_attn")(x, x, x, masks).output);
  };
  // Each step is a statement, so that a value which nothing has saved is freed, or reused, at once.
  const auto feed_forward = [&](Tensor x) {
    x = call("linear1", x);
    x = options_.activation(std::move(x));
    x = call("dropout", x);
    x = call("linear2", x);
    return call("dropout2", x);
  };
  Tensor x = attend(options_.norm_first ? call("norm1", src) : src);
  x = std::move(x) + src;
  if (!options_.norm_first) x = call("norm1", x);
  Tensor y = feed_forward(options_.norm_first ? call("norm2", x) : x);
  y = std::move(y) + x;
  return options_.norm_first ? y : call("norm2", y);
}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& encoder_layer, std::int64_t num_layers) {
  checked_count("TransformerEncoder", "num_layers", num_layers, 0);
  TransformerEncoderLayerOptions options = encoder_layer.options_;
  options.dtype = encoder_layer.linear1.weight.dtype();
  const TensorDict weights = encoder_layer.state_dict();
  const Undrawn undrawn;
  while (layers.size() < num_layers) {
    layers.append(TransformerEncoderLayer(encoder_layer.d_model_, encoder_layer.nhead_, options))
        .load_state_dict(weights);
  }
}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& encoder_layer, std::int64_t num_layers,
                                       std::shared_ptr<Module> norm)
    : TransformerEncoder(encoder_layer, num_layers) {
  norm_ = &register_module("norm", std::move(norm));
}

Tensor TransformerEncoder::operator()(const Tensor& src, const EncodeStackOptions& options) const {
  const EncodeOptions masks{options.mask, options.src_key_padding_mask, options.is_causal};
  Tensor x = src;
  for (std::int64_t index = 0; index < layers.size(); ++index) x = layers.at<TransformerEncoderLayer>(index)(x, masks);
  return norm_ != nullptr ? (*norm_)(x) : x;
}

}  // namespace tenslet::nn
