#include "onnx/operators/operator.h"

#include <algorithm>

#include "base/fail.h"
#include "io/quoting.h"

namespace tenslet::detail::onnx {
namespace {

/// Null if the node has no such attribute.
template <class T>
const T* find(const Node& node, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
  if (found == node.attributes.end()) return nullptr;
  const T* const value = std::get_if<T>(&found->value);
  if (value == nullptr) fail<FormatError>("expected the attribute {} to be {}", in_quotes(name), kind);
  return value;
}

[[noreturn]] void fail_missing(std::string_view name) {
  fail<FormatError>("expected the attribute {}, which is missing", in_quotes(name));
}

template <class Result, class Stored>
Result value_or(const Stored* value, std::string_view name, std::optional<Result> fallback) {
  if (value != nullptr) return *value;
  if (!fallback) fail_missing(name);
  return *std::move(fallback);
}

}  // namespace

const Tensor& NodeCall::input(std::size_t index) const {
  if (!has_input(index)) fail<FormatError>("expected input {}, which is missing", index);
  return inputs_[index];
}

std::optional<Tensor> NodeCall::optional_input(std::size_t index) const {
  if (!has_input(index)) return std::nullopt;
  return inputs_[index];
}

Shape NodeCall::integers_input(std::size_t index) const {
  const Tensor& values = input(index);
  if (!is_integer(values.dtype())) fail<DTypeError>("expected integers as input {}, got {}", index, values.dtype());
  Shape result;
  for (const std::int64_t value : values.to_vector<std::int64_t>()) result.push_back(value);
  return result;
}

bool NodeCall::takes_input(std::size_t index, std::int64_t since, std::string_view attribute) const {
  if (opset_ >= since ? has(attribute) : has_input(index)) {
    fail<FormatError>("'{}' is an attribute before opset {} and input {} from then on, and the model has opset {}",
                      attribute, since, index, opset_);
  }
  return opset_ >= since;
}

std::optional<Shape> NodeCall::integers_from(std::size_t index, std::int64_t since, std::string_view attribute) const {
  if (takes_input(index, since, attribute) ? !has_input(index) : !has(attribute)) return std::nullopt;
  return opset_ >= since ? integers_input(index) : integers(attribute);
}

bool NodeCall::has(std::string_view name) const {
  return std::ranges::find(node_->attributes, name, &Attribute::name) != node_->attributes.end();
}

std::int64_t NodeCall::integer(std::string_view name, std::optional<std::int64_t> fallback) const {
  return value_or(find<std::int64_t>(*node_, name, "an integer"), name, fallback);
}

float NodeCall::real(std::string_view name, std::optional<float> fallback) const {
  return value_or(find<float>(*node_, name, "a float"), name, fallback);
}

std::string_view NodeCall::text(std::string_view name, std::optional<std::string_view> fallback) const {
  return value_or(find<std::string>(*node_, name, "a string"), name, fallback);
}

const Tensor& NodeCall::tensor(std::string_view name) const {
  const auto* const value = find<Tensor>(*node_, name, "a tensor");
  if (value == nullptr) fail_missing(name);
  return *value;
}

DType NodeCall::dtype(std::string_view name, std::optional<DType> fallback) const {
  // 0 is the code of no type.
  const std::int64_t code = fallback ? integer(name, 0) : integer(name);
  const std::optional<DType> result = code == 0 ? fallback : dtype_of_code(code);
  if (!result) fail<FormatError>("the attribute {} names the type {}, which Tenslet lacks", in_quotes(name), code);
  return *result;
}

std::size_t NodeCall::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string_view value = text(name, *choices.begin());
  const auto* const found = std::ranges::find(choices, value);
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  std::string listed;
  for (const std::string_view each : choices) listed += (listed.empty() ? "" : ", ") + in_quotes(each);
  fail<FormatError>("expected the attribute {} to be one of {}, got {}", in_quotes(name), listed, in_quotes(value));
}

Shape NodeCall::integers(std::string_view name, std::optional<Shape> fallback) const {
  return value_or(find<Shape>(*node_, name, "a list of integers"), name, std::move(fallback));
}

std::span<const float> NodeCall::reals(std::string_view name) const {
  const auto* const values = find<std::vector<float>>(*node_, name, "a list of floats");
  return values != nullptr ? std::span(*values) : std::span<const float>();
}

std::span<const std::string> NodeCall::texts(std::string_view name) const {
  const auto* const values = find<std::vector<std::string>>(*node_, name, "a list of strings");
  return values != nullptr ? std::span(*values) : std::span<const std::string>();
}

}  // namespace tenslet::detail::onnx
