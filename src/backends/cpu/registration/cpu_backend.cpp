#include "backends/cpu/registration/cpu_backend.h"

#include <algorithm>

#include "base/allocator.h"
#include "base/immortal.h"

namespace tenslet::detail {
namespace {

std::byte* pointer_to(DeviceAddress address) { return static_cast<std::byte*>(address.handle) + address.offset; }

}  // namespace

MemoryHandle CpuBackend::allocate(std::int64_t bytes) { return allocate_block(static_cast<std::size_t>(bytes)); }

void CpuBackend::free(MemoryHandle memory, std::int64_t bytes) noexcept {
  free_block(memory, static_cast<std::size_t>(bytes));
}

void CpuBackend::upload(DeviceAddress destination, std::span<const std::byte> source) {
  std::ranges::copy(source, pointer_to(destination));
}

void CpuBackend::download(std::span<std::byte> destination, DeviceAddress source) {
  std::copy_n(pointer_to(source), destination.size(), destination.begin());
}

CpuBackend& cpu_backend() {
  return immortal([] { return CpuBackend(); });
}

}  // namespace tenslet::detail
