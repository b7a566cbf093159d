#include "backends/cpu/generate/chunks.h"
#include "backends/cpu/kernel_list.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

void arange_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<ArangeAttributes>();
  if (is_floating(attributes.start.dtype()) || is_floating(attributes.step.dtype())) {
    generate_chunks<double>(call, [start = attributes.start.as<double>(), step = attributes.step.as<double>()](
                                      double* values, std::int64_t first, std::int64_t count) {
      // A 32-bit counter converts in vectors on every target.
      for (int index = 0; index < static_cast<int>(count); ++index)
        values[index] = start + (static_cast<double>(first) + index) * step;
    });
  } else {
    generate_chunks<std::int64_t>(
        call, [start = attributes.start.as<std::uint64_t>(), step = attributes.step.as<std::uint64_t>()](
                  std::int64_t* values, std::int64_t first, std::int64_t count) {
          std::uint64_t value = start + static_cast<std::uint64_t>(first) * step;
          for (std::int64_t index = 0; index < count; ++index, value += step)
            values[index] = static_cast<std::int64_t>(value);
        });
  }
}

}  // namespace

void list_simd_arange(KernelList& list) { add_kernels(list, "arange", numeric_dtypes, arange_kernel); }

}  // namespace tenslet::detail
