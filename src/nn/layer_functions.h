#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tenslet/nn/layers/convolution.h"
#include "tenslet/nn/recurrent.h"
#include "tenslet/nn/transformer.h"

// What a layer computes, where that is more than one call of nn::functional. The C++ modules and Python's layers both
// call these, with their current weights and options. An absent weight is an undefined tensor, and `layer` is the name
// that prefixes an error's message.

namespace tenslet::detail {

struct RecurrentOptions {
  bool bidirectional = false;
  bool batch_first = false;
  /// The probability between layers, which is 0 outside training.
  double dropout = 0;
};

/// How many `weights` the next two take for each direction of each layer: weight_ih, weight_hh, bias_ih, bias_hh and
/// weight_hr. The last three may be absent.
inline constexpr std::size_t weights_per_cell = 5;

/// Run a sequence through stacked layers, with the shapes of tenslet/nn/recurrent.h.
nn::LSTMResult lstm(const Tensor& input, const std::optional<nn::LSTMState>& initial, std::span<const Tensor> weights,
                    const RecurrentOptions& options);
nn::GRUResult gru(const Tensor& input, const std::optional<Tensor>& initial, std::span<const Tensor> weights,
                  const RecurrentOptions& options);

/// The members of nn::MultiheadAttention.
struct AttentionWeights {
  Tensor in_proj_weight;
  Tensor q_proj_weight;
  Tensor k_proj_weight;
  Tensor v_proj_weight;
  Tensor in_proj_bias;
  Tensor bias_k;
  Tensor bias_v;
};

struct HeadOptions {
  std::int64_t num_heads = 1;
  bool batch_first = false;
  bool add_zero_attn = false;
  /// The probability for the attention weights, which is 0 outside training.
  double dropout = 0;
};

/// Projects the sequences, attends with each head, and joins the heads. The caller applies the output projection, which
/// is a module that users may replace or hook.
nn::AttendResult multi_head_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionWeights& weights, const HeadOptions& heads,
                                      const nn::AttendOptions& options);

/// The members of a batch or instance normalisation with `rank` spatial axes.
struct ChannelNorm {
  std::string_view layer;
  std::int64_t rank;
  std::int64_t num_features;
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  std::optional<Tensor> running_mean;
  std::optional<Tensor> running_var;
  std::optional<Tensor> num_batches_tracked;
  bool training;
  bool track_running_stats;
  std::optional<double> momentum;
  double eps;
};

/// Each checks the input, chooses between its statistics and the running ones, and updates those while training.
Tensor batch_norm_layer(const Tensor& input, const ChannelNorm& norm);
Tensor instance_norm_layer(const Tensor& input, const ChannelNorm& norm);

/// The input of a convolution with its padding written out, for the modes that the kernels lack.
Tensor padded_for_convolution(std::string_view layer, const Tensor& input, const Shape& kernel_size,
                              const nn::ConvPadding& padding, const nn::Extents& dilation, nn::PaddingMode mode);

/// The output padding with which a transposed convolution gives `output_size`. Throws ShapeError if there is none.
Shape output_padding_for(std::string_view layer, const Tensor& input, const Shape& output_size,
                         const Shape& kernel_size, const nn::Extents& stride, const nn::Extents& padding,
                         const nn::Extents& dilation);

/// `softplus(beta * input) / beta`, and the input where `beta * input` exceeds `threshold`.
Tensor scaled_softplus(const Tensor& input, double beta, double threshold);

}  // namespace tenslet::detail
