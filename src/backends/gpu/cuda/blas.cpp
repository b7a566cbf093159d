// cuBLASLt's matrices are column-major, so it sees each of ours transposed. It computes the transposed result, with our
// right operand as its A and our left one as its B.

#include "backends/gpu/cuda/blas.h"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "backends/gpu/cuda/blas_api.h"
#include "backends/gpu/cuda/cuda_driver.h"
#include "backends/gpu/cuda/device_state.h"
#include "backends/gpu/cuda/libraries.h"
#include "backends/gpu/runtime/launch.h"
#include "base/fail.h"
#include "base/immortal.h"

namespace tenslet::detail::gpu::cuda {
namespace {

/// What NVIDIA recommends for Hopper. A call takes only as much as its algorithm needs.
constexpr std::uint64_t workspace_limit = std::uint64_t{32} << 20U;
/// The library puts the batch on an axis of the grid that ends here.
constexpr std::int64_t batch_limit = 65535;
constexpr std::size_t plan_limit = 1024;

const std::optional<BlasApi>& blas_api() {
  return immortal([]() -> std::optional<BlasApi> {
    const std::optional<SharedLibrary> library =
        open_optional_library(versioned_names("cublasLt", driver_api().version));
    if (!library) return std::nullopt;
    BlasApi api;
    TENSLET_BLAS_FUNCTIONS(TENSLET_CUDA_FIND)
    return api;
  });
}

void check_blas(Status status) {
  if (status != 0) fail<DeviceError>("cuda: cuBLASLt failed with error {}", status);
}

template <class Value>
void set_attribute(Status (*setter)(Handle, int, const void*, std::size_t), Handle object, int name, Value value) {
  check_blas(setter(object, name, static_cast<const void*>(&value), sizeof(value)));
}

void* pointer_to(const DeviceOperand& operand) { return std::bit_cast<void*>(address_of(place_of(operand.address))); }

/// In bytes. Those between 16 and 256 count as 16, so that there are fewer plans.
std::uint32_t alignment_of(const DeviceOperand& operand) {
  const int zeros = std::countr_zero(address_of(place_of(operand.address)));
  return zeros >= 8 ? 256U : 1U << static_cast<unsigned>(std::min(zeros, 4));
}

/// A batch of column-major matrices, as they lie in memory.
struct Stored {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t column_step = 0;
  std::int64_t batch_step = 0;
  int operation = blas_as_stored;
  std::uint32_t alignment = 0;

  auto operator<=>(const Stored&) const = default;
};

/// All that a plan depends on.
struct Problem {
  DType dtype = DType::float32;
  DType result_dtype = DType::float32;
  bool uses_tf32 = false;
  /// 0 without a bias.
  std::uint32_t bias_alignment = 0;
  std::int64_t batch = 1;
  Stored a;
  Stored b;
  Stored result;

  auto operator<=>(const Problem&) const = default;
};

/// Nothing unless the rows are dense and do not overlap.
std::optional<Stored> stored_by_rows(const Matrices& matrices, std::int64_t rows, std::int64_t columns) {
  const std::int64_t step = rows == 1 ? columns : matrices.row_step;
  if ((columns != 1 && matrices.column_step != 1) || step < columns || std::max(step, rows) > INT32_MAX)
    return std::nullopt;
  return Stored{.rows = columns, .columns = rows, .column_step = step, .alignment = alignment_of(*matrices.operand)};
}

std::optional<Stored> stored_either_way(const Matrices& matrices, std::int64_t height, std::int64_t width) {
  if (const std::optional<Stored> stored = stored_by_rows(matrices, height, width)) return stored;
  std::optional<Stored> stored = stored_by_rows(matrices.transposed(), width, height);
  if (stored) stored->operation = blas_transposed;
  return stored;
}

std::optional<Problem> problem_of(const Product& product) {
  const auto& [size, left, right, result, bias, batch] = product;
  const std::optional<Stored> a = stored_either_way(right, size.depth, size.columns);
  const std::optional<Stored> b = stored_either_way(left, size.rows, size.depth);
  const std::optional<Stored> d = stored_by_rows(result, size.rows, size.columns);
  if (!a || !b || !d || batch.axes.size() > 1 || size.batch > batch_limit) return std::nullopt;
  if (bias.operand != nullptr && bias.column_step != 1) return std::nullopt;

  const DType dtype = left.operand->dtype;
  Problem problem{.dtype = dtype,
                  .result_dtype = result.operand->dtype,
                  .uses_tf32 = dtype == DType::float32 && is_tf32_allowed(),
                  .bias_alignment = bias.operand != nullptr ? alignment_of(*bias.operand) : 0,
                  .batch = size.batch,
                  .a = *a,
                  .b = *b,
                  .result = *d};
  if (batch.axes.empty()) return problem;
  const auto& steps = batch.axes[0].strides;
  if (std::ranges::min(steps) < 0) return std::nullopt;
  problem.a.batch_step = steps[Product::right_role];
  problem.b.batch_step = steps[Product::left_role];
  problem.result.batch_step = steps[Product::result_role];
  return problem;
}

int data_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return blas_float16;
    case DType::bfloat16: return blas_bfloat16;
    case DType::float32: return blas_float32;
    default: return blas_float64;
  }
}

/// The library's descriptions of a problem, and its choice of an algorithm.
class Plan {
 public:
  /// The library looks at the alignment of `bias`.
  Plan(const BlasApi& api, Handle library, const Problem& problem, const void* bias)
      : api_(api),
        library_(library),
        is_float64_(problem.dtype == DType::float64),
        operation_(make_operation(problem, bias)),
        a_(make_layout(problem, problem.a, problem.dtype)),
        b_(make_layout(problem, problem.b, problem.dtype)),
        result_(make_layout(problem, problem.result, problem.result_dtype)) {
    const Owned preference = make_preference(problem);
    int count = 0;
    const Status status =
        api.cublasLtMatmulAlgoGetHeuristic(library, operation_.get(), a_.get(), b_.get(), result_.get(), result_.get(),
                                           preference.get(), 1, &choice_, &count);
    if (status != blas_not_supported) check_blas(status);
    has_algorithm_ = status == 0 && count == 1 && choice_.status == 0;
  }

  bool run(GpuBackend& gpu, Handle stream, const Product& product, const void* bias) {
    if (!has_algorithm_) return false;
    if (bias != nullptr) set_attribute(api_.cublasLtMatmulDescSetAttribute, operation_.get(), blas_bias_address, bias);
    // Memory from the pool belongs to a graph that is being captured, as any kernel's working memory does.
    std::optional<Temporary> workspace;
    if (choice_.workspace_bytes != 0)
      workspace.emplace(gpu, DType::uint8, Shape{static_cast<std::int64_t>(choice_.workspace_bytes)});
    static constexpr std::array<float, 2> narrow{0, 1};
    static constexpr std::array<double, 2> wide{0, 1};
    const auto factor = [&](std::size_t value) -> const void* {
      if (is_float64_) return &wide[value];
      return &narrow[value];
    };
    void* const result = pointer_to(*product.result.operand);
    const Status status = api_.cublasLtMatmul(
        library_, operation_.get(), factor(1), pointer_to(*product.right.operand), a_.get(),
        pointer_to(*product.left.operand), b_.get(), factor(0), result, result_.get(), result, result_.get(),
        &choice_.algorithm, workspace ? pointer_to(*workspace) : nullptr, choice_.workspace_bytes, stream);
    if (status == blas_not_supported) return has_algorithm_ = false;
    check_blas(status);
    ++gpu.counts.launches;
    return true;
  }

 private:
  using Owned = std::unique_ptr<void, Status (*)(Handle)>;

  template <class... Parameters>
  static Owned make(Status (*create)(Handle*, Parameters...), Status (*destroy)(Handle),
                    std::type_identity_t<Parameters>... arguments) {
    Handle object = nullptr;
    check_blas(create(&object, arguments...));
    return {object, destroy};
  }

  Owned make_operation(const Problem& problem, const void* bias) const {
    const int narrow_sums = problem.uses_tf32 ? blas_sums_of_tf32 : blas_sums_in_float32;
    Owned operation = make(api_.cublasLtMatmulDescCreate, api_.cublasLtMatmulDescDestroy,
                           is_float64_ ? blas_sums_in_float64 : narrow_sums, is_float64_ ? blas_float64 : blas_float32);
    const auto set = [&](int name, auto value) {
      set_attribute(api_.cublasLtMatmulDescSetAttribute, operation.get(), name, value);
    };
    set(blas_operation_a, problem.a.operation);
    set(blas_operation_b, problem.b.operation);
    if (bias != nullptr) {
      set(blas_epilogue, blas_adds_bias);
      set(blas_bias_address, bias);
    }
    return operation;
  }

  Owned make_layout(const Problem& problem, const Stored& stored, DType dtype) const {
    Owned layout =
        make(api_.cublasLtMatrixLayoutCreate, api_.cublasLtMatrixLayoutDestroy, data_type(dtype),
             static_cast<std::uint64_t>(stored.rows), static_cast<std::uint64_t>(stored.columns), stored.column_step);
    if (problem.batch == 1) return layout;
    const auto count = static_cast<std::int32_t>(problem.batch);
    set_attribute(api_.cublasLtMatrixLayoutSetAttribute, layout.get(), blas_batch_count, count);
    set_attribute(api_.cublasLtMatrixLayoutSetAttribute, layout.get(), blas_batch_step, stored.batch_step);
    return layout;
  }

  Owned make_preference(const Problem& problem) const {
    Owned preference = make(api_.cublasLtMatmulPreferenceCreate, api_.cublasLtMatmulPreferenceDestroy);
    const auto set = [&](int name, auto value) {
      set_attribute(api_.cublasLtMatmulPreferenceSetAttribute, preference.get(), name, value);
    };
    set(blas_workspace_limit, workspace_limit);
    // The other ways to split a sum round each part to the result's dtype.
    set(blas_reductions, blas_reduces_unrounded);
    set(blas_alignment_a, problem.a.alignment);
    set(blas_alignment_b, problem.b.alignment);
    // Some algorithms read the bias in the same packs as they write the result.
    const std::uint32_t own = problem.result.alignment;
    const std::uint32_t alignment = problem.bias_alignment == 0 ? own : std::min(own, problem.bias_alignment);
    set(blas_alignment_c, alignment);
    set(blas_alignment_d, alignment);
    return preference;
  }

  const BlasApi& api_;
  Handle library_;
  bool is_float64_;
  Owned operation_;
  Owned a_;
  Owned b_;
  Owned result_;
  BlasChoice choice_;
  bool has_algorithm_ = false;
};

/// The library's state for one device.
struct DeviceState {
  /// Guards the rest, and the bias in a plan until its call has been queued.
  ForkSafeMutex mutex;
  Handle library = nullptr;
  std::map<Problem, Plan> plans;
};

}  // namespace

bool has_blas(const GpuBackend& gpu, DType dtype) {
  return gpu.info().target == Target::cuda && is_floating(dtype) && blas_api().has_value();
}

bool multiply_with_blas(GpuBackend& gpu, const Product& product) {
  const std::optional<BlasApi>& api = blas_api();
  const std::optional<Problem> problem = problem_of(product);
  if (!api || !problem) return false;
  const auto& driver = static_cast<const CudaDriver&>(gpu.driver());
  const CudaDriver::Scope scope(driver);
  DeviceState& state = state_of<DeviceState>(driver);
  const std::lock_guard lock(state.mutex);
  if (state.library == nullptr) check_blas(api->cublasLtCreate(&state.library));
  // A plan is cheap to make again, and queued work does not refer to it.
  if (state.plans.size() > plan_limit) state.plans.clear();
  const void* const bias = product.bias.operand != nullptr ? pointer_to(*product.bias.operand) : nullptr;
  Plan& plan = state.plans.try_emplace(*problem, *api, state.library, *problem, bias).first->second;
  return plan.run(gpu, driver.stream(), product, bias);
}

}  // namespace tenslet::detail::gpu::cuda
