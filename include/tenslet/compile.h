#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tenslet/detail/function_ref.h"
#include "tenslet/tensor.h"

namespace tenslet {

struct CompileOptions {
  /// The most plans that are kept. There is one for each sequence of ops, with its dtypes, shapes and strides.
  std::size_t max_plans = 64;
  /// Throws ArgumentError, with the reason, where a part of the function would otherwise run eagerly.
  bool strict = false;
  /// Your word that the function depends on its arguments and the tensors that it captures alone, and has no side
  /// effects that matter. It is then skipped once there is a plan for its inputs.
  bool frozen = false;
};

namespace detail {

namespace graph {
struct CompiledFunction;
}

/// The part of a Compiled that does not depend on the function's type.
class CompiledState {
 public:
  using Body = FunctionRef<TensorList(const TensorList&)>;

  explicit CompiledState(const CompileOptions& options);

  /// Writes the results to `destinations`, or gives them if there are none.
  TensorList run(Body body, std::span<const Tensor> inputs, std::span<const Tensor> destinations,
                 std::vector<std::string>* ops = nullptr) const;
  std::size_t plan_count() const;

 private:
  std::shared_ptr<graph::CompiledFunction> function_;
};

}  // namespace detail

/// What `compile` gives. Copies share their plans, and any number of threads may call one at once.
template <class Function>
class Compiled {
 public:
  Compiled(Function function, const CompileOptions& options) : function_(std::move(function)), state_(options) {}

  /// What the function gives for these tensors: a Tensor or a TensorList.
  template <std::convertible_to<Tensor>... Tensors>
  auto operator()(const Tensors&... inputs) const {
    TensorList outputs = state_.run(body<Tensors...>(), listed(inputs...), {});
    if constexpr (std::is_convertible_v<decltype(call<Tensors...>(outputs)), Tensor>) {
      return Tensor(std::move(outputs[0]));
    } else {
      return outputs;
    }
  }

  /// The same into the caller's tensors, which have the results' shapes and dtypes. If the function is frozen,
  /// repeating it allocates nothing.
  template <std::convertible_to<Tensor>... Tensors>
  void run_into(const TensorList& outputs, const Tensors&... inputs) const {
    if (outputs.empty()) throw ArgumentError("run_into: expected at least one output, got none");
    state_.run(body<Tensors...>(), listed(inputs...), outputs);
  }

  /// Runs it, and names the op of each step. Throws ArgumentError, with the reason, if it would run eagerly.
  template <std::convertible_to<Tensor>... Tensors>
  std::vector<std::string> ops(const Tensors&... inputs) const {
    std::vector<std::string> names;
    state_.run(body<Tensors...>(), listed(inputs...), {}, &names);
    return names;
  }

  std::size_t plan_count() const { return state_.plan_count(); }

 private:
  template <class... Tensors>
  static std::array<Tensor, sizeof...(Tensors)> listed(const Tensors&... inputs) {
    return {inputs...};
  }

  template <class... Tensors>
  auto call(const TensorList& inputs) const {
    return [&]<std::size_t... index>(std::index_sequence<index...>) {
      return std::invoke(function_, inputs[index]...);
    }(std::index_sequence_for<Tensors...>());
  }

  template <class... Tensors>
  auto body() const {
    return [this](const TensorList& inputs) -> TensorList { return {call<Tensors...>(inputs)}; };
  }

  Function function_;
  detail::CompiledState state_;
};

/// A function of tensors that gives what `function` would, faster. Each call runs the function once, with its ops put
/// off until their values are needed, and then runs them as an optimised graph, which is cached. docs/compiling.md has
/// the rules.
template <class Function>
Compiled<Function> compile(Function function, const CompileOptions& options = {}) {
  return {std::move(function), options};
}

}  // namespace tenslet
