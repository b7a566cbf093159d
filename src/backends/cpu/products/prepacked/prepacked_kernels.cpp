#include "backends/cpu/products/prepacked/prepacked_kernels.h"
#include "backends/cpu/products/prepacked/depthwise.h"
#include "backends/cpu/products/prepacked/methods.h"
#include "backends/cpu/products/prepacked/pack.h"

namespace tenslet::detail {
namespace {

void packed_conv(const KernelCall& call) {
  switch (call.attributes<PackedConvAttributes>().method) {
    case ConvMethod::direct: return direct_conv(call, call.input(1));
    case ConvMethod::winograd:
    case ConvMethod::winograd_small: return winograd_conv(call);
    case ConvMethod::transposed: return transposed_conv(call);
    case ConvMethod::depthwise: return depthwise_conv(call);
  }
}

}  // namespace

void list_simd_packed(KernelList& list) {
  add_kernels(list, "pack_weight", weight_dtypes, pack_weight);
  list.push_back({"packed_matmul", DType::float32, packed_matmul});
  list.push_back({"packed_conv", DType::float32, packed_conv});
}

}  // namespace tenslet::detail
