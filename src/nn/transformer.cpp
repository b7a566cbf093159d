// The modules for multi-head attention and the transformer's encoder.

#include "tenslet/nn/transformer.h"

#include "base/fail.h"
#include "nn/construction.h"
#include "nn/layer_functions.h"
#include "tenslet/binary.h"

namespace tenslet::nn {
namespace {

using namespace detail;

constexpr std::string_view attention = "MultiheadAttention";

Tensor projection_parameter(std::int64_t rows, std::int64_t columns, DType dtype) {
  return uniform_parameter({rows, columns}, glorot_bound(rows, columns), dtype);
}

Linear output_projection(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options) {
  check_heads(embed_dim, num_heads);
  Linear projection(embed_dim, embed_dim, {.bias = false, .dtype = checked_floating(attention, options.dtype)});
  if (options.bias) projection.bias = constant_parameter({embed_dim}, 0, options.dtype);
  return projection;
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

AttendResult MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                            const AttendOptions& options) const {
  AttendResult result = multi_head_attention(
      query, key, value, {in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias, bias_k, bias_v},
      {num_heads_, options_.batch_first, options_.add_zero_attn, training() ? dropout : 0}, options);
  result.output = out_proj(result.output);
  return result;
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
  const auto attend = [&](const Tensor& x) {
    const AttendOptions masks{.key_padding_mask = options.src_key_padding_mask,
                              .need_weights = false,
                              .attn_mask = options.src_mask,
                              .is_causal = options.is_causal};
    return dropout1(self_attn(x, x, x, masks).output);
  };
  // Each step is a statement, so that a value which nothing has saved is freed, or reused, at once.
  const auto feed_forward = [&](Tensor x) {
    x = linear1(x);
    x = options_.activation(std::move(x));
    x = dropout(x);
    x = linear2(x);
    return dropout2(x);
  };
  Tensor x = attend(options_.norm_first ? norm1(src) : src);
  x = std::move(x) + src;
  if (!options_.norm_first) x = norm1(x);
  Tensor y = feed_forward(options_.norm_first ? norm2(x) : x);
  y = std::move(y) + x;
  return options_.norm_first ? y : norm2(y);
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
