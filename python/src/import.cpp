// Tensors from Python objects: arrays, which are borrowed, and numbers and nested lists, which are copied.

#include <bit>
#include <memory>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "bindings.h"
#include "core/tensor_impl.h"
#include "sharing.h"

namespace tenslet::python {
namespace {

using detail::fail;

/// An object's exported memory, which stays valid for as long as this lives.
class Buffer {
 public:
  explicit Buffer(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_RECORDS_RO) != 0) {
      const nb::python_error error;
      fail<DTypeError>("asarray: cannot read the memory of this {}: {}", nb::inst_name(object).c_str(),
                       nb::str(error.value()).c_str());
    }
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    // This takes the GIL, unless the interpreter has shut down.
    if (const nb::detail::cleanup_guard lock{}) PyBuffer_Release(&view_);
  }

  const Py_buffer& view() const { return view_; }

 private:
  Py_buffer view_{};
};

/// The dtype for a `struct` format string whose byte-order prefix has been removed.
std::optional<DType> dtype_of_format(std::string_view format, std::int64_t size) {
  if (format == "Zf" || format == "F") return DType::complex64;
  if (format == "Zd" || format == "D") return DType::complex128;
  if (format.size() != 1) return std::nullopt;
  const auto is_in = [&](std::string_view letters) { return letters.find(format[0]) != std::string_view::npos; };
  for (const DType dtype : all_dtypes) {
    const bool same_kind = is_floating(dtype)           ? is_in("efd")
                           : is_signed_integer(dtype)   ? is_in("bhilqn")
                           : is_unsigned_integer(dtype) ? is_in("BHILQN")
                                                        : is_in("?");
    if (same_kind && itemsize(dtype) == size) return dtype;
  }
  return std::nullopt;
}

/// Borrows an object's memory; nothing if it is misaligned or byte-swapped.
std::optional<Tensor> try_borrow(nb::handle object) {
  auto buffer = std::make_shared<const Buffer>(object);
  const Py_buffer& view = buffer->view();
  std::string_view format = view.format != nullptr ? view.format : "B";
  static_assert(std::endian::native == std::endian::little);
  const bool swapped = view.itemsize > 1 && (format.starts_with('>') || format.starts_with('!'));
  format.remove_prefix(std::min(format.find_first_not_of("@=<>!|"), format.size()));
  const std::optional<DType> dtype = dtype_of_format(format, view.itemsize);
  if (!dtype) {
    const std::string name =
        nb::hasattr(object, "dtype") ? nb::str(nb::handle(object.attr("dtype"))).c_str() : std::string(format);
    fail<DTypeError>("asarray: Tenslet has no dtype for {}", name);
  }

  const Shape shape(view.shape, view.shape + view.ndim);
  bool aligned =
      view.len == 0 ||
      reinterpret_cast<std::uintptr_t>(view.buf) % static_cast<std::uintptr_t>(detail::alignment_of(*dtype)) == 0;
  BorrowOptions options{.owner = buffer, .read_only = view.readonly != 0};
  if (view.strides != nullptr) {
    Strides& strides = options.strides.emplace();
    for (int axis = 0; axis < view.ndim; ++axis) {
      aligned = aligned && (view.shape[axis] <= 1 || view.strides[axis] % view.itemsize == 0);
      strides.push_back(view.strides[axis] / view.itemsize);
    }
  }
  if (swapped || !aligned) return std::nullopt;
  return borrow(view.buf, *dtype, shape, std::move(options));
}

/// Like `try_borrow`, but also accepts ml_dtypes' bfloat16, which the buffer protocol cannot describe.
std::optional<Tensor> try_borrow_array(nb::handle object) {
  try {
    return try_borrow(object);
  } catch (const DTypeError&) {
    const nb::object name = nb::getattr(nb::getattr(object, "dtype", nb::none()), "name", nb::none());
    if (!name.equal(nb::str("bfloat16"))) throw;
  }
  const nb::object array = nb::module_::import_("numpy").attr("asarray")(object);
  const std::optional<Tensor> bits =
      try_borrow(array.attr("view")(array.attr("dtype").attr("byteorder") + nb::str("u2")));
  return bits ? std::optional(reinterpreted(*bits, DType::bfloat16)) : std::nullopt;
}

/// Converts through `__array__`. Returns nothing if that raises TypeError (a dtype that NumPy lacks) and the object has
/// DLPack to fall back on.
std::optional<nb::object> try_numpy_array(nb::handle object) {
  if (!nb::hasattr(object, "__array__")) return std::nullopt;
  try {
    return nb::module_::import_("numpy").attr("asarray")(object);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) || !nb::hasattr(object, "__dlpack__")) throw;
    return std::nullopt;
  }
}

nb::object native_copy(nb::handle object) {
  const nb::object array = nb::module_::import_("numpy").attr("asarray")(object);
  return array.attr("astype")(array.attr("dtype").attr("newbyteorder")("="));
}

bool is_nested(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr());
}

/// Reads nested lists whose leaves are all numbers or, if some are arrays, stacks those.
class NestedReader {
 public:
  explicit NestedReader(std::optional<DType> dtype, bool may_turn_complex = false)
      : dtype_(dtype), may_turn_complex_(may_turn_complex) {}

  Tensor read(nb::handle object) {
    visit(object, 0);
    const DType dtype = dtype_ ? *dtype_ : inferred_dtype();
    if (!arrays_.empty()) return stack_leaves(dtype);
    const Tensor result = empty(shape_, dtype, Device());
    auto* element = static_cast<std::byte*>(detail::impl_of(result).raw.data);
    for (const Scalar& scalar : scalars_) {
      detail::check_scalar_fits("asarray", scalar, dtype);
      scalar.store(dtype, std::exchange(element, element + itemsize(dtype)));
    }
    return result;
  }

 private:
  void visit(nb::handle object, std::size_t depth) {
    if (!is_nested(object)) return visit_leaf(object, depth);
    if (depth == max_rank) fail<ShapeError>("asarray: expected lists nested at most {} deep", max_rank);
    const nb::tuple items(object);
    if (depth == shape_.size() && !leaf_depth_) shape_.push_back(static_cast<std::int64_t>(items.size()));
    if (depth >= shape_.size() || shape_[depth] != static_cast<std::int64_t>(items.size())) fail_ragged(depth);
    for (const nb::handle item : items) visit(item, depth + 1);
  }

  void visit_leaf(nb::handle object, std::size_t depth) {
    if (depth != shape_.size()) fail_ragged(depth);
    leaf_depth_ = depth;
    const std::optional<Scalar> scalar =
        tensor_in(object) != nullptr
            ? std::nullopt
            : to_scalar(object, dtype_ ? is_inexact(*dtype_) : highest_ && is_inexact(highest_->dtype()));
    if (scalar) {
      if (may_turn_complex_ && is_complex(scalar->dtype())) dtype_ = detail::complex_dtype(*dtype_);
      if (!is_numpy_scalar(object)) {
        if (!highest_ || outranks(scalar->dtype(), highest_->dtype())) highest_ = scalar;
      } else if (!object.type().is(last_type_)) {
        last_type_ = object.type();
        note_dtype(to_dtype(last_type_).value_or(scalar->dtype()));
      }
    } else {
      if (!is_array_like(object))
        fail<DTypeError>("asarray: expected numbers, arrays or lists of them, got {}", nb::inst_name(object).c_str());
      note_dtype(arrays_.emplace_back(scalars_.size(), to_tensor(object, dtype_)).second.dtype());
    }
    scalars_.push_back(scalar.value_or(Scalar(false)));
  }

  void note_dtype(DType dtype) {
    if (!dtype_) typed_ = detail::promote("asarray", typed_.value_or(dtype), dtype);
  }

  /// As in arithmetic, Python numbers affect the dtype only if they are of a higher kind than the typed leaves.
  DType inferred_dtype() const {
    if (highest_) return detail::promote_scalar(*highest_, typed_.value_or(DType::boolean));
    return typed_.value_or(DType::float32);
  }

  static bool outranks(DType dtype, DType other) {
    return detail::kind_of(dtype) > detail::kind_of(other) || (dtype == DType::uint64 && other == DType::int64);
  }

  [[noreturn]] static void fail_ragged(std::size_t depth) {
    fail<ShapeError>("asarray: expected lists of equal lengths, and not mixed with arrays, but they differ at depth {}",
                     depth);
  }

  Tensor stack_leaves(DType dtype) const {
    TensorList leaves;
    leaves.resize(scalars_.size());
    for (const auto& [position, array] : arrays_) leaves[position] = array;
    for (std::size_t position = 0; position < leaves.size(); ++position) {
      if (!leaves[position].defined()) leaves[position] = full({}, scalars_[position], dtype);
    }
    Shape shape = shape_;
    for (const std::int64_t extent : leaves[0].shape()) shape.push_back(extent);
    return stack(leaves).reshape(shape);
  }

  std::optional<DType> dtype_;
  bool may_turn_complex_;
  Shape shape_;
  std::optional<std::size_t> leaf_depth_;
  /// One for each leaf; an array's is a placeholder.
  std::vector<Scalar> scalars_;
  std::vector<std::pair<std::size_t, Tensor>> arrays_;
  /// The Python number of the highest kind, and the promoted dtype of the other leaves.
  std::optional<Scalar> highest_;
  std::optional<DType> typed_;
  nb::handle last_type_;
};

}  // namespace

Tensor to_tensor_beside(nb::handle lists, DType dtype) { return NestedReader(dtype, true).read(lists); }

Tensor to_tensor(nb::handle object, std::optional<DType> dtype, std::optional<bool> copy) {
  const auto refuse_copy = [&](std::string_view reason) {
    if (copy == false) fail<ArgumentError>("asarray: copy=False, but {}", reason);
  };
  std::optional<Tensor> shared;
  if (const Tensor* const tensor = tensor_in(object)) {
    shared = *tensor;
  } else if (is_numpy_scalar(object)) {
    // A NumPy scalar's buffer is read-only, and for some dtypes is untyped bytes.
    refuse_copy("a NumPy scalar has to be copied");
    return to_tensor(nb::module_::import_("numpy").attr("array")(object), dtype);
  } else if (PyObject_CheckBuffer(object.ptr()) != 0) {
    shared = try_borrow_array(object);
    if (!shared) {
      refuse_copy("the memory is misaligned or byte-swapped");
      return to_tensor(native_copy(object), dtype);
    }
  } else if (!is_nested(object) && is_array_like(object)) {
    if (const std::optional<nb::object> array = try_numpy_array(object)) return to_tensor(*array, dtype, copy);
    shared = from_dlpack("asarray", object, std::nullopt, copy == false ? copy : std::nullopt);
  } else {
    refuse_copy("Python numbers and lists have to be copied");
    return NestedReader(dtype).read(object);
  }

  if (!dtype || dtype == shared->dtype()) return copy == true ? shared->copy() : *shared;
  refuse_copy("the dtype differs");
  return shared->astype(*dtype);
}

}  // namespace tenslet::python
