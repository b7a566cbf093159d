// Makes the built-in layers. Their Python classes have the keywords and the defaults.

#include "nn/layers.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <array>

#include "nn/construction.h"
#include "tenslet/nn/layers.h"
#include "tenslet/nn/recurrent.h"
#include "tenslet/nn/transformer.h"

namespace tenslet::python {
namespace {

using detail::fail;
using Count = std::int64_t;
using MaybeCount = std::optional<Count>;
using MaybeNumber = std::optional<double>;
using MaybeTensor = std::optional<Tensor>;
using Self = const NativeModule&;

template <class Layer>
NativeModule held(Layer layer) {
  return {std::make_shared<Layer>(std::move(layer))};
}

nn::PaddingMode padding_mode_named(std::size_t rank, std::string_view name) {
  constexpr std::array names{"zeros", "reflect", "replicate", "circular"};
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (name == names[index]) return static_cast<nn::PaddingMode>(index);
  }
  fail<ArgumentError>(R"(Conv{}d: expected the padding_mode "zeros", "reflect", "replicate" or "circular", got "{}")",
                      rank, name);
}

NativeModule linear(Count in, Count out, bool bias, DType dtype) { return held(nn::Linear(in, out, {bias, dtype})); }

NativeModule embedding(Count count, Count size, MaybeCount padding_idx, DType dtype) {
  return held(nn::Embedding(count, size, {padding_idx, dtype}));
}

NativeModule dropout(double p) { return held(nn::Dropout(p)); }
NativeModule flatten(Count start, Count end) { return held(nn::Flatten(start, end)); }
NativeModule softplus(double beta, double threshold) { return held(nn::Softplus({beta, threshold})); }
NativeModule softmax(bool log, MaybeCount axis) { return log ? held(nn::LogSoftmax(axis)) : held(nn::Softmax(axis)); }
NativeModule prelu(Count count, double init, DType dtype) { return held(nn::PReLU(count, {init, dtype})); }

/// The padding is given by its name, or else by its widths.
NativeModule conv(std::size_t rank, Count in, Count out, const Shape& kernel_size, const Shape& stride,
                  const std::optional<std::string>& padding_name, const Shape& padding, const Shape& dilation,
                  Count groups, bool bias, std::string_view padding_mode, DType dtype) {
  return held(detail::ConvLayer(rank, in, out, kernel_size,
                                {stride, padding_name ? nn::ConvPadding(*padding_name) : nn::ConvPadding(padding),
                                 dilation, groups, bias, padding_mode_named(rank, padding_mode), dtype}));
}

NativeModule conv_transpose(std::size_t rank, Count in, Count out, const Shape& kernel_size, const Shape& stride,
                            const Shape& padding, const Shape& output_padding, Count groups, bool bias,
                            const Shape& dilation, DType dtype) {
  return held(detail::ConvTransposeLayer(rank, in, out, kernel_size,
                                         {stride, padding, output_padding, groups, bias, dilation, dtype}));
}

NativeModule channel_norm(bool instance, int rank, Count features, double eps, MaybeNumber momentum, bool affine,
                          bool track, bool bias, DType dtype) {
  return instance ? held(detail::InstanceNormLayer(rank, features, {eps, momentum, affine, track, bias, dtype}))
                  : held(detail::BatchNormLayer(rank, features, {eps, momentum, affine, track, bias, dtype}));
}

NativeModule group_norm(Count groups, Count channels, double eps, bool affine, bool bias, DType dtype) {
  return held(nn::GroupNorm(groups, channels, {eps, affine, bias, dtype}));
}

NativeModule layer_norm(const Shape& shape, double eps, bool affine, bool bias, DType dtype) {
  return held(nn::LayerNorm(shape, {eps, affine, bias, dtype}));
}

NativeModule rms_norm(const Shape& shape, MaybeNumber eps, bool affine, DType dtype) {
  return held(nn::RMSNorm(shape, {eps, affine, dtype}));
}

NativeModule lstm(Count input, Count hidden, Count layers, bool bias, bool batch_first, double p, bool bidirectional,
                  Count proj_size, DType dtype) {
  return held(nn::LSTM(input, hidden, {layers, bias, batch_first, p, bidirectional, proj_size, dtype}));
}

NativeModule gru(Count input, Count hidden, Count layers, bool bias, bool batch_first, double p, bool bidirectional,
                 DType dtype) {
  return held(nn::GRU(input, hidden, {layers, bias, batch_first, p, bidirectional, dtype}));
}

NativeModule attention(Count size, Count heads, double p, bool bias, bool add_bias_kv, bool add_zero_attn, Count kdim,
                       Count vdim, bool batch_first, DType dtype) {
  return held(
      nn::MultiheadAttention(size, heads, {p, bias, add_bias_kv, add_zero_attn, kdim, vdim, batch_first, dtype}));
}

/// With no name for the activation, it is the child "activation".
NativeModule encoder_layer(Count size, Count heads, Count feedforward, double p,
                           const std::optional<std::string>& activation, double eps, bool batch_first, bool norm_first,
                           bool bias, DType dtype) {
  nn::TransformerEncoderLayerOptions options{feedforward, p, relu, eps, batch_first, norm_first, bias, dtype};
  // The layer owns the function, and so outlives it.
  const auto layer = std::make_shared<nn::Module*>();
  if (!activation) {
    options.activation = [layer](const Tensor& x) { return (*layer)->get_submodule("activation")(x); };
  } else if (*activation == "gelu") {
    options.activation = [](Tensor x) { return gelu(std::move(x)); };
  } else if (*activation != "relu") {
    fail<ArgumentError>(R"(TransformerEncoderLayer: expected the activation "relu", "gelu" or a function, got "{}")",
                        *activation);
  }
  NativeModule native = held(nn::TransformerEncoderLayer(size, heads, options));
  *layer = native.module.get();
  return native;
}

/// Changes one of the options that are public members in C++. Returns false for any other.
bool set_option(Self self, std::string_view name, MaybeNumber value) {
  nn::Module* const module = self.module.get();
  const auto set = [&]<class Layer, class Value>(std::string_view member_name, Value Layer::* member) {
    auto* const layer = dynamic_cast<Layer*>(module);
    if (layer == nullptr || name != member_name) return false;
    if constexpr (std::is_same_v<Value, MaybeNumber>) {
      layer->*member = value;
    } else {
      if (!value) fail<DTypeError>("{}: expected a number, got None", name);
      if (name == "p" || name == "dropout") detail::checked_probability(name, "a probability", *value);
      layer->*member = static_cast<Value>(*value);
    }
    return true;
  };
  using detail::ChannelNormLayer;
  return set("p", &nn::Dropout::p) || set("eps", &ChannelNormLayer::eps) ||
         set("momentum", &ChannelNormLayer::momentum) ||
         set("track_running_stats", &ChannelNormLayer::track_running_stats) || set("eps", &nn::GroupNorm::eps) ||
         set("eps", &nn::LayerNorm::eps) || set("eps", &nn::RMSNorm::eps) ||
         set("dropout", &detail::RecurrentLayer::dropout) || set("dropout", &nn::MultiheadAttention::dropout);
}

Tensor convolve_to(Self self, const Tensor& input, const Shape& output_size) {
  return self.as<detail::ConvTransposeLayer>()(input, output_size);
}

std::tuple<Tensor, Tensor, Tensor> run_lstm(Self self, const Tensor& input,
                                            const std::optional<std::pair<Tensor, Tensor>>& first) {
  const auto& layer = self.as<nn::LSTM>();
  const auto [output, last] = first ? layer(input, nn::LSTMState{first->first, first->second}) : layer(input);
  return {output, last.h, last.c};
}

std::pair<Tensor, Tensor> run_gru(Self self, const Tensor& input, const MaybeTensor& first) {
  const auto [output, last] = self.as<nn::GRU>()(input, first);
  return {output, last};
}

std::pair<Tensor, MaybeTensor> attend(Self self, const Tensor& query, const Tensor& key, const Tensor& value,
                                      const MaybeTensor& key_padding_mask, bool need_weights,
                                      const MaybeTensor& attn_mask, bool average, bool is_causal) {
  const auto [output, weights] = self.as<nn::MultiheadAttention>()(
      query, key, value, {key_padding_mask, need_weights, attn_mask, average, is_causal});
  return {output, weights};
}

Tensor encode(Self self, const Tensor& src, const MaybeTensor& mask, const MaybeTensor& padding_mask, bool is_causal) {
  return self.as<nn::TransformerEncoderLayer>()(src, {mask, padding_mask, is_causal});
}

}  // namespace

void bind_layers(nb::class_<NativeModule>& native) {
  native.def_static("linear", linear)
      .def_static("embedding", embedding)
      .def_static("dropout", dropout)
      .def_static("flatten", flatten)
      .def_static("softplus", softplus)
      .def_static("softmax", softmax)
      .def_static("prelu", prelu)
      .def_static("conv", conv)
      .def_static("conv_transpose", conv_transpose)
      .def_static("channel_norm", channel_norm)
      .def_static("group_norm", group_norm)
      .def_static("layer_norm", layer_norm)
      .def_static("rms_norm", rms_norm)
      .def_static("lstm", lstm)
      .def_static("gru", gru)
      .def_static("attention", attention)
      .def_static("encoder_layer", encoder_layer)
      .def("set_option", set_option)
      .def("convolve_to", convolve_to)
      .def("run_lstm", run_lstm)
      .def("run_gru", run_gru)
      .def("attend", attend)
      .def("encode", encode);
}

}  // namespace tenslet::python
