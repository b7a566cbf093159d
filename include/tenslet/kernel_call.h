#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tenslet/attributes.h"
#include "tenslet/detail/function_ref.h"
#include "tenslet/dtype.h"
#include "tenslet/shape.h"
#include "tenslet/view.h"

// All that a kernel sees: layouts, raw memory, attributes, and a context with threads and scratch memory.

namespace tenslet {

/// A tensor without its data.
struct TensorSpec {
  DType dtype = DType::float32;
  Shape shape = {};
  Strides strides = {};

  /// The number of elements.
  std::int64_t size() const {
    std::int64_t count = 1;
    for (const std::int64_t extent : shape) count *= extent;
    return count;
  }
};

namespace detail {
void check_element_type(DType asked, DType actual);
}  // namespace detail

/// A tensor's layout and memory, without ownership or gradients.
struct RawTensor : TensorSpec {
  /// The element whose indices are all zero.
  void* data = nullptr;

  /// Throws DTypeError unless `T` matches the dtype.
  template <Element T>
  View<T> as_view() const {
    detail::check_element_type(dtype_of<T>, dtype);
    return {static_cast<T*>(data), shape, strides};
  }
};

/// Uninitialised, 64-byte-aligned working memory. A small request is served from the object itself.
class Scratch {
 public:
  explicit Scratch(std::int64_t bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  std::size_t bytes_;
  alignas(64) std::byte local_[2048];
};

/// The resources that a kernel may use.
class KernelContext {
 public:
  /// Calls `body(begin, end)` on disjoint ranges that cover `[0, count)`, on several threads if there are at least two
  /// ranges of `grain` items. The ranges vary from run to run, so results must not depend on them. An exception that
  /// `body` throws reaches the caller.
  void parallel_for(std::int64_t count, std::int64_t grain,
                    detail::FunctionRef<void(std::int64_t, std::int64_t)> body) const;

  /// The most threads that `parallel_for` uses.
  int thread_count() const;

  /// Working memory for the calling thread.
  Scratch scratch(std::int64_t bytes) const { return Scratch(bytes); }
};

/// The arguments of one kernel run. The op's shape rule has accepted the inputs and chosen the outputs, of which at
/// least one has elements. No output overlaps an input, except that an elementwise op may run exactly in place.
///
/// An elementwise op's inputs broadcast to its output, which may have any strides. The outputs of any other op have
/// the strides that the shape rule asked for.
class KernelCall {
 public:
  KernelCall(std::span<const RawTensor* const> inputs, std::span<const RawTensor* const> outputs,
             const Attributes& attributes, DType dtype, const void* kernel_data)
      : inputs_(inputs), outputs_(outputs), attributes_(&attributes), dtype_(dtype), kernel_data_(kernel_data) {}

  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return outputs_.size(); }
  const RawTensor& input(std::size_t index = 0) const { return *inputs_[index]; }
  const RawTensor& output(std::size_t index = 0) const { return *outputs_[index]; }

  template <AttributeStruct T>
  const T& attributes() const {
    return attributes_->as<T>();
  }

  /// The dtype that the kernel was registered for.
  DType dtype() const { return dtype_; }
  /// The `data` that the kernel was registered with.
  const void* kernel_data() const { return kernel_data_; }
  const KernelContext& context() const { return context_; }

 private:
  std::span<const RawTensor* const> inputs_;
  std::span<const RawTensor* const> outputs_;
  const Attributes* attributes_;
  DType dtype_;
  const void* kernel_data_;
  KernelContext context_;
};

using KernelFunction = void (*)(const KernelCall& call);

}  // namespace tenslet
