#include "backends/gpu/runtime/gpu_backend.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "backends/gpu/runtime/binary_cache.h"
#include "backends/gpu/runtime/replayer.h"
#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "base/immortal.h"
#include "base/platform/system.h"
#include "base/range_error.h"

namespace tenslet::detail::gpu {
namespace {

/// As `fault_t` in kernels/prelude.cl.
struct FaultRecord {
  std::int64_t number = 0;
  std::int64_t value = 0;
  std::int64_t detail = 0;
};

struct BorrowedBlock : Block {
  std::shared_ptr<const void> owner;
};

constinit std::atomic<int> forks = 0;

/// A `std::bad_alloc` that says which memory ran out.
class OutOfDeviceMemory : public std::bad_alloc {
 public:
  explicit OutOfDeviceMemory(const std::string& message) : message_(std::make_shared<const std::string>(message)) {}
  const char* what() const noexcept override { return message_->c_str(); }

 private:
  /// A text that can be copied without throwing.
  std::shared_ptr<const std::string> message_;
};

/// For each GPU whose fault record this thread has used since it last waited: how many faults had been found by then.
/// Otherwise it is UINT64_MAX.
std::uint64_t& faults_before(const GpuBackend& gpu) {
  static constexpr std::size_t most_gpus = 64;
  struct Entry {
    const GpuBackend* gpu;
    std::uint64_t faults;
  };
  thread_local constinit std::array<Entry, most_gpus> entries{};
  Entry* const entry =
      std::ranges::find_if(entries, [&](Entry each) { return each.gpu == &gpu || each.gpu == nullptr; });
  if (std::exchange(entry->gpu, &gpu) == nullptr) entry->faults = UINT64_MAX;
  return entry->faults;
}

void refuse_while_recording() {
  if (GpuReplayer::recorder() != nullptr) fail<DeviceError>("a transfer or a wait cannot be recorded");
}

void clear_fault(Driver& driver, Place record) {
  const FaultRecord none;
  driver.upload(record, std::as_bytes(std::span(&none, 1)));
}

}  // namespace

GpuBackend::GpuBackend(std::unique_ptr<Driver> driver, Hooks hooks)
    : driver_(std::move(driver)), hooks_(hooks), fork_count_(forks), pool_(*driver_) {
  once([] { const ForkHandlers counting(nullptr, nullptr, [] { ++forks; }); });
}

bool GpuBackend::is_forked() const { return forks.load(std::memory_order_relaxed) != fork_count_; }

Driver& GpuBackend::driver() {
  if (is_forked()) {
    fail<DeviceError>("{}: a GPU cannot be used after a fork, once its driver is open; start processes with \"spawn\"",
                      to_string(info().target));
  }
  if (!is_started_.load(std::memory_order_acquire)) run_first_use(is_started_, [&] { driver_->start(); });
  return *driver_;
}

bool GpuBackend::supports(DType dtype) const { return info().has_float64 || real_dtype(dtype) != DType::float64; }

MemoryHandle GpuBackend::allocate(std::int64_t bytes) {
  driver();
  if (GpuReplayer* const recorder = GpuReplayer::recorder()) return recorder->lend(bytes);
  const std::lock_guard lock(mutex_);
  if (Block* const block = pool_.allocate(bytes)) return block;
  throw OutOfDeviceMemory(
      text("{} is out of memory: {} bytes were asked for, and {} are in use", name(), bytes, pool_.used_bytes()));
}

MemoryHandle GpuBackend::adopt(Block block, std::shared_ptr<const void> owner) {
  driver();
  block.is_pooled = false;
  return static_cast<Block*>(std::make_unique<BorrowedBlock>(BorrowedBlock{block, std::move(owner)}).release());
}

std::byte* GpuBackend::unified_address(MemoryHandle memory) const {
  const Place place = place_of({memory});
  return info().target == Target::cuda ? static_cast<std::byte*>(place.buffer) + place.offset : nullptr;
}

void GpuBackend::free(MemoryHandle memory, std::int64_t /*bytes*/) noexcept {
  if (is_forked()) return;
  if (auto* const block = static_cast<Block*>(memory); !block->is_pooled) {
    const std::unique_ptr<BorrowedBlock> borrowed(static_cast<BorrowedBlock*>(block));
    try {
      return driver_->finish();
    } catch (const std::exception&) {
      // The next wait meets the same failure.
      return;
    }
  }
  if (GpuReplayer* const recorder = GpuReplayer::recorder();
      recorder && recorder->take_back(static_cast<Block*>(memory)))
    return;
  const std::lock_guard lock(mutex_);
  pool_.free(static_cast<Block*>(memory));
}

void GpuBackend::upload(DeviceAddress destination, std::span<const std::byte> source) {
  refuse_while_recording();
  ++counts.uploads;
  driver().upload(place_of(destination), source);
}

void GpuBackend::download(std::span<std::byte> destination, DeviceAddress source) {
  refuse_while_recording();
  ++counts.downloads;
  ++counts.waits;
  driver().download(destination, place_of(source));
  throw_any_fault();
}

void GpuBackend::synchronize() {
  if (!is_started_) return;
  refuse_while_recording();
  ++counts.waits;
  driver().finish();
  throw_any_fault();
}

void GpuBackend::register_kernels(KernelRegistry& registry, const OpDef& op) {
  hooks_.register_kernels(registry, info().target, op);
}

void GpuBackend::lower(graph::Graph& graph) { hooks_.lower(graph); }

std::unique_ptr<Replayer> GpuBackend::make_replayer() { return std::make_unique<GpuReplayer>(*this); }

Function GpuBackend::function(std::string_view key, const char* name, FunctionRef<std::string()> source) {
  Driver& compiler = driver();
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = functions_.find(key); found != functions_.end()) return found->second;
  }
  // Other threads go on meanwhile. Two that want the same kernel both compile it.
  const std::string code = source();
  if (observer) observer(name, code);
  const std::string disk_key = compiler.compiler_identity() + '\n' + code;
  const std::optional<std::string> cached = read_cached_binary(disk_key);
  Function function = cached ? compiler.load(*cached, name) : nullptr;
  if (function == nullptr) {
    ++counts.compilations;
    std::string binary;
    function = compiler.compile(code, name, binary);
    write_cached_binary(disk_key, binary);
  }
  const std::lock_guard lock(mutex_);
  return functions_.emplace(key, function).first->second;
}

std::int32_t GpuBackend::fault_number(const Fault& fault) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = fault_numbers_.try_emplace(fault, static_cast<std::int32_t>(faults_.size() + 1));
  if (is_new) faults_.push_back(&entry->first);
  return entry->second;
}

Place GpuBackend::fault_record() {
  Driver& device = driver();
  const std::lock_guard lock(mutex_);
  if (fault_record_.buffer == nullptr) {
    const Place record{device.allocate(sizeof(FaultRecord))};
    if (record.buffer == nullptr) throw OutOfDeviceMemory(text("{} is out of memory", name()));
    clear_fault(device, record);
    fault_record_ = record;
  }
  faults_before(*this) = std::min(faults_before(*this), faults_found_);
  return fault_record_;
}

void GpuBackend::expect_faults() {
  if (GpuReplayer* const recorder = GpuReplayer::recorder()) return recorder->note_fault_record();
  may_have_fault_ = true;
}

void GpuBackend::throw_any_fault() {
  // Under the lock, so that no thread's wait passes while another is still reading the record.
  const std::lock_guard lock(mutex_);
  const std::uint64_t known = std::min(std::exchange(faults_before(*this), UINT64_MAX), faults_found_);
  find_fault();
  if (faults_found_ > known) throw_out_of_range(last_fault_, last_value_);
}

void GpuBackend::find_fault() {
  if (!may_have_fault_.exchange(false)) return;
  FaultRecord record;
  driver_->download(std::as_writable_bytes(std::span(&record, 1)), fault_record_);
  if (record.number == 0) return;
  clear_fault(*driver_, fault_record_);
  const Fault& fault = *faults_.at(static_cast<std::size_t>(record.number - 1));
  std::string message = fault.message;
  if (const std::size_t last = message.rfind("{}"); last != message.find("{}"))
    message.replace(last, 2, std::to_string(record.detail));
  last_fault_ = {.error = fault.error, .message = message};
  last_value_ = Scalar::load(fault.dtype, &record.value);
  ++faults_found_;
}

}  // namespace tenslet::detail::gpu
