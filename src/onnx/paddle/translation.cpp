#include "onnx/paddle/translation.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "io/quoting.h"
#include "tenslet/creation.h"

namespace tenslet::detail::paddle {
namespace {

/// Whether an attribute only records where an operation came from, or chooses among kernels with the same result. The
/// scales and the activation's parameters count only together with attributes that are refused.
bool is_bookkeeping(std::string_view name) {
  constexpr auto names = std::to_array<std::string_view>(
      {"exhaustive_search", "force_cpu", "fuse_brelu_threshold", "is_test", "mkldnn_data_type", "name", "out_threshold",
       "place_type", "struct_name", "use_cudnn", "use_mkldnn", "use_onednn", "with_quant_attr", "workspace_size_MB"});
  return name.starts_with("op_") || name.starts_with("Scale_") || std::ranges::find(names, name) != names.end();
}

bool is_switched_off(const AttributeValue& value) {
  if (const auto* integers = std::get_if<Shape>(&value)) return integers->empty() || *integers == Shape{0};
  if (const auto* reals = std::get_if<std::vector<double>>(&value)) return reals->empty() || *reals == std::vector{0.};
  const auto* word = std::get_if<std::string>(&value);
  return word != nullptr && word->empty();
}

/// The `TensorProto.DataType` of a dtype.
std::int64_t onnx_code(DType dtype) {
  std::int64_t code = 1;
  while (onnx::dtype_of_code(code) != dtype) ++code;
  return code;
}

}  // namespace

std::string Draft::unique_name(const std::string& wanted) {
  std::string name = wanted;
  while (!names.emplace(name, 0).second) name = text("{}_{}", wanted, ++names[wanted]);
  return name;
}

Translation::Translation(std::string_view origin, const Program& program, const Operation& operation, Draft& draft)
    : origin_(origin), program_(&program), operation_(&operation), draft_(&draft), stem_(operation.type) {
  for (const std::string_view slot : {"Y", "Output", "Out"}) {
    if (const auto found = operation.outputs.find(slot); found != operation.outputs.end())
      stem_ = found->second.front();
  }
}

void Translation::damaged(std::string_view problem) const {
  fail<FormatError>("{}: the {} operation that makes {} is damaged: {}", origin_, legible(type()), in_quotes(stem_),
                    problem);
}

std::vector<PaddleValue> Translation::inputs(std::string_view slot) {
  const auto names = operation_->inputs.find(slot);
  if (names == operation_->inputs.end()) damaged(text("it has no input {}", slot));
  read_inputs_.emplace(slot);
  std::vector<PaddleValue> values;
  for (const std::string& name : names->second) {
    const auto found = draft_->values.find(name);
    if (found == draft_->values.end()) damaged(text("nothing before it gives {} a value", in_quotes(name)));
    if (found->second.name.empty()) throw Refusal(text("the auxiliary output {} as an input", in_quotes(name)));
    values.push_back(found->second);
  }
  return values;
}

PaddleValue Translation::input(std::string_view slot) {
  const std::vector<PaddleValue> values = inputs(slot);
  if (values.size() != 1) damaged(text("expected one variable as {}, got {}", slot, values.size()));
  return values.front();
}

std::int64_t Translation::output_count(std::string_view slot) const {
  const auto names = operation_->outputs.find(slot);
  if (names == operation_->outputs.end()) damaged(text("it has no output {}", slot));
  return std::ssize(names->second);
}

void Translation::outputs(std::string_view slot, const std::vector<PaddleValue>& values) {
  if (output_count(slot) != std::ssize(values))
    damaged(text("expected {} variables as {}, got {}", values.size(), slot, output_count(slot)));
  const std::vector<std::string>& names = operation_->outputs.find(slot)->second;
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (std::cmp_greater(values[index].rank, max_rank)) damaged(text("its result has more than {} axes", max_rank));
    draft_->values[names[index]] = values[index];
  }
}

std::int64_t Translation::declared_rank(std::string_view slot) const {
  if (output_count(slot) == 1) {
    const auto found = program_->variables.find(operation_->outputs.find(slot)->second.front());
    if (found != program_->variables.end()) {
      if (const std::optional<TensorType>& declared = found->second.type) return std::ssize(declared->shape);
    }
  }
  damaged("its result is not declared as one tensor");
}

const AttributeValue* Translation::find_attribute(std::string_view name) {
  const auto found = operation_->attributes.find(name);
  if (found == operation_->attributes.end()) return nullptr;
  if (std::holds_alternative<OpaqueAttribute>(found->second)) throw Refusal(text("a variable as its {}", name));
  read_attributes_.emplace(name);
  return &found->second;
}

Shape Translation::integers(std::string_view name) {
  const AttributeValue* value = find_attribute(name);
  if (value == nullptr) return {};
  if (const auto* numbers = std::get_if<Shape>(value)) return *numbers;
  damaged(text("expected integers as its {}", name));
}

std::vector<double> Translation::reals(std::string_view name) {
  const AttributeValue* value = find_attribute(name);
  if (value == nullptr) return {};
  if (const auto* numbers = std::get_if<std::vector<double>>(value)) return *numbers;
  if (const auto* numbers = std::get_if<Shape>(value)) return {numbers->begin(), numbers->end()};
  damaged(text("expected numbers as its {}", name));
}

std::int64_t Translation::integer(std::string_view name, std::optional<std::int64_t> fallback) {
  const Shape numbers = integers(name);
  if (numbers.empty() && fallback) return *fallback;
  if (numbers.size() != 1) damaged(text("expected one integer as its {}, got {}", name, numbers));
  return numbers[0];
}

double Translation::real(std::string_view name, std::optional<double> fallback) {
  const std::vector<double> numbers = reals(name);
  if (numbers.empty() && fallback) return *fallback;
  if (numbers.size() != 1) damaged(text("expected one number as its {}, got {}", name, numbers.size()));
  return numbers[0];
}

std::string Translation::word(std::string_view name, std::string_view fallback) {
  const AttributeValue* value = find_attribute(name);
  if (value == nullptr) return std::string(fallback);
  if (const auto* word = std::get_if<std::string>(value)) return *word;
  damaged(text("expected a string as its {}", name));
}

DType Translation::dtype(std::string_view name, std::optional<std::int64_t> fallback) {
  const std::int64_t code = integer(name, fallback);
  if (const std::optional<DType> known = dtype_of_code(code)) return *known;
  throw Refusal(text("the type number {}", code));
}

void Translation::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) read_attributes_.emplace(name);
}

std::int64_t Translation::axis(std::int64_t number, std::int64_t rank) const {
  if (number < -rank || number >= rank) damaged(text("a tensor of rank {} has no axis {}", rank, number));
  return number < 0 ? number + rank : number;
}

void Translation::check_all_read() const {
  for (const auto& [slot, names] : operation_->inputs) {
    if (!read_inputs_.contains(slot)) throw Refusal(text("the input {}", legible(slot)));
  }
  for (const auto& [name, value] : operation_->attributes) {
    if (!read_attributes_.contains(name) && !is_bookkeeping(name) && !is_switched_off(value))
      throw Refusal(text("the attribute {}", legible(name)));
  }
}

std::vector<PaddleValue> Translation::emit_many(std::string op_type, const std::vector<PaddleValue>& inputs,
                                                std::int64_t count, std::vector<onnx::Attribute> attributes) {
  onnx::Node node{.op_type = std::move(op_type), .attributes = std::move(attributes)};
  for (const PaddleValue& value : inputs) node.inputs.push_back(value.name);
  std::vector<PaddleValue> results;
  for (std::int64_t index = 0; index < count; ++index) {
    node.outputs.push_back(draft_->unique_name(stem_));
    results.push_back({node.outputs.back(), inputs.front().rank, inputs.front().dtype});
  }
  node.name = node.outputs.front();
  draft_->graph.nodes.push_back(std::move(node));
  return results;
}

PaddleValue Translation::emit(std::string op_type, const std::vector<PaddleValue>& inputs,
                              std::vector<onnx::Attribute> attributes) {
  return emit_many(std::move(op_type), inputs, 1, std::move(attributes)).front();
}

PaddleValue Translation::constant(Tensor tensor) {
  PaddleValue value{draft_->unique_name(stem_ + "_constant"), tensor.ndim(), tensor.dtype()};
  draft_->graph.nodes.push_back({.op_type = "Constant",
                                 .outputs = {value.name},
                                 .attributes = {{"value", std::move(tensor)}},
                                 .name = value.name});
  return value;
}

PaddleValue Translation::scalar(double number, DType dtype) {
  return constant(full({}, number, DType::float64).astype(dtype));
}

PaddleValue Translation::list(const Shape& numbers) {
  Tensor values = empty({std::ssize(numbers)}, DType::int64);
  std::ranges::copy(numbers, static_cast<std::int64_t*>(values.data()));
  return constant(std::move(values));
}

PaddleValue Translation::cast(const PaddleValue& x, DType dtype) {
  if (x.dtype == dtype) return x;
  const std::int64_t code = onnx_code(dtype);
  return emit("Cast", {x}, {{"to", code}}).with_dtype(dtype);
}

PaddleValue Translation::transpose(const PaddleValue& x, const Axes& axes) {
  return emit("Transpose", {x}, {{"perm", axes}});
}

PaddleValue Translation::extents(const PaddleValue& x, std::int64_t start, std::int64_t stop) {
  return {emit("Shape", {x}, {{"start", start}, {"end", stop}}).name, 1, DType::int64};
}

PaddleValue Translation::at_declared_least_rank(std::string_view slot, const PaddleValue& x) {
  return x.rank == 0 && declared_rank(slot) > 0 ? emit("Unsqueeze", {x, list({0})}).with_rank(1) : x;
}

PaddleValue Translation::joined_input(std::string_view slot) {
  std::vector<PaddleValue> pieces = inputs(slot);
  for (PaddleValue& piece : pieces) {
    piece = cast(piece, DType::int64);
    if (piece.rank != 1) piece = emit("Reshape", {piece, list({1})}).with_rank(1);
  }
  return pieces.size() == 1 ? pieces.front() : emit("Concat", pieces, {{"axis", std::int64_t{0}}});
}

}  // namespace tenslet::detail::paddle
