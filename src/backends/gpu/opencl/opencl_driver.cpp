#include "backends/gpu/opencl/opencl_driver.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <mutex>

#include "backends/gpu/runtime/launch.h"
#include "base/fail.h"
#include "base/fork_safe_mutex.h"
#include "base/immortal.h"
#include "base/platform/shared_library.h"
#include "base/platform/system.h"

namespace tenslet::detail::gpu {
namespace {

// clang-format off
#define TENSLET_OPENCL_FUNCTIONS(F)                                                                                    \
  F(GetPlatformIDs) F(GetDeviceIDs) F(GetDeviceInfo) F(CreateContext) F(CreateCommandQueue) F(CreateBuffer)            \
  F(ReleaseMemObject) F(EnqueueWriteBuffer) F(EnqueueReadBuffer) F(EnqueueMigrateMemObjects) F(GetEventInfo)           \
  F(ReleaseEvent) F(Flush) F(Finish) F(CreateProgramWithSource) F(CreateProgramWithBinary)                             \
  F(BuildProgram) F(GetProgramBuildInfo) F(GetProgramInfo) F(ReleaseProgram) F(CreateKernel) F(SetKernelArg)           \
  F(EnqueueNDRangeKernel)
// clang-format on

struct Api {
#define TENSLET_DECLARE(name) decltype(&cl##name) name = nullptr;
  TENSLET_OPENCL_FUNCTIONS(TENSLET_DECLARE)
#undef TENSLET_DECLARE
};

const Api& cl() {
  return immortal([] {
    const std::optional<SharedLibrary> library = SharedLibrary::open("libOpenCL.so.1");
    if (!library) fail<DeviceError>("OpenCL's loader, libOpenCL.so.1, is not installed");
    Api api;
#define TENSLET_FIND(name)                  \
  if (!library->find("cl" #name, api.name)) \
    fail<DeviceError>("libOpenCL.so.1 has no cl" #name ", and so no OpenCL 1.2");
    TENSLET_OPENCL_FUNCTIONS(TENSLET_FIND)
#undef TENSLET_FIND
    return api;
  });
}

void check(cl_int status, std::string_view action) {
  if (status != CL_SUCCESS) fail<DeviceError>("opencl: {} failed with error {}", action, status);
}

/// The text of a query that is called as `query(size, value, &needed)`.
template <class Query>
std::string queried_text(Query query) {
  std::size_t size = 0;
  check(query(0, nullptr, &size), "a query");
  std::string value(size, '\0');
  check(query(size, value.data(), nullptr), "a query");
  return value.substr(0, value.find('\0'));
}

template <class T>
T property(cl_device_id device, cl_device_info name) {
  if constexpr (std::is_same_v<T, std::string>) {
    return queried_text([&](std::size_t size, void* value, std::size_t* needed) {
      return cl().GetDeviceInfo(device, name, size, value, needed);
    });
  } else {
    T value{};
    check(cl().GetDeviceInfo(device, name, sizeof(T), &value, nullptr), "a query");
    return value;
  }
}

/// Whether it has what every kernel needs. An older driver may lack even the queries and the functions that we call.
bool is_usable(cl_device_id device) {
  try {
    return property<std::string>(device, CL_DEVICE_VERSION) >= "OpenCL 1.2" &&
           property<cl_bool>(device, CL_DEVICE_AVAILABLE) != CL_FALSE &&
           property<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) != CL_FALSE &&
           property<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE) >= default_group_size;
  } catch (const DeviceError&) {
    return false;
  }
}

/// An upload is copied, so that the call need not wait. Past this much in flight it waits after all.
constexpr std::size_t most_staged_bytes = std::size_t{64} << 20U;

struct OpenQueue {
  cl_command_queue queue = nullptr;
  const OpenQueue* older = nullptr;
};

/// The child of a fork has none.
constinit std::atomic<const OpenQueue*> newest_queue = nullptr;

/// Has this thread wait for the queues when it ends. A driver's own threads may still be compiling, and would crash
/// once `exit` destroys the compiler's statics. Only the destructors of thread-locals are sure to run before that.
void finish_at_thread_exit() {
  struct Waiter {
    ~Waiter() {
      for (const OpenQueue* each = newest_queue; each != nullptr; each = each->older) cl().Finish(each->queue);
    }
  };
  thread_local const Waiter waiter;
}

/// OpenCL 1.2 has no graphs, but a list of launches spares the host all the work that led up to each.
class LaunchList final : public Recording {
 public:
  explicit LaunchList(Driver& driver) : driver_(driver) {}

  void add(Function function, std::int64_t groups, int group_size, std::span<const Argument> arguments) {
    Item& item = items_.emplace_back(Item{function, groups, group_size});
    for (const Argument each : arguments) item.bytes.insert(item.bytes.end(), each.begin(), each.end());
    for (Argument rest = item.bytes; const Argument each : arguments) {
      item.arguments.push_back(rest.first(each.size()));
      rest = rest.subspan(each.size());
    }
  }

  void replay() override {
    for (const Item& item : items_) driver_.launch(item.function, item.groups, item.group_size, item.arguments);
  }

 private:
  struct Item {
    Function function;
    std::int64_t groups;
    int group_size;
    std::vector<std::byte> bytes = {};
    std::vector<Argument> arguments = {};
  };

  Driver& driver_;
  std::deque<Item> items_;
};

/// Where this thread's launches go while they are being recorded.
thread_local constinit LaunchList* open_list = nullptr;

class OpenClDriver final : public Driver {
 public:
  explicit OpenClDriver(cl_device_id device)
      : device_(device),
        info_{.target = Target::opencl,
              .name = property<std::string>(device, CL_DEVICE_NAME),
              .is_gpu = (property<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0,
              .has_float64 = property<cl_device_fp_config>(device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0,
              .processors = static_cast<int>(property<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS))} {
    if ((property<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
  }

  const DeviceInfo& info() const override { return info_; }

  void start() override {
    cl_int status = CL_SUCCESS;
    context_ = cl().CreateContext(nullptr, 1, &device_, nullptr, nullptr, &status);
    check(status, "making a context");
    queue_ = cl().CreateCommandQueue(context_, device_, 0, &status);
    check(status, "making a queue");
    once([] { const ForkHandlers forgetting(nullptr, nullptr, [] { newest_queue = nullptr; }); });
    open_queue_ = {queue_, newest_queue};
    newest_queue = &open_queue_;
  }

  Buffer allocate(std::int64_t bytes) override {
    cl_int status = CL_SUCCESS;
    cl_mem memory = cl().CreateBuffer(context_, CL_MEM_READ_WRITE, static_cast<std::size_t>(bytes), nullptr, &status);
    // A driver may put the allocation off until the first use, where running out could not be mended.
    if (status == CL_SUCCESS) {
      status = cl().EnqueueMigrateMemObjects(queue_, 1, &memory, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr,
                                             nullptr);
      if (status != CL_SUCCESS) free(memory);
    }
    constexpr std::array lack_of_room{CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES,
                                      CL_OUT_OF_HOST_MEMORY};
    if (std::ranges::count(lack_of_room, status) > 0) return nullptr;
    check(status, "an allocation");
    return memory;
  }

  void free(Buffer buffer) noexcept override {
    // A buffer lasts while queued work uses it, and the caller may need its room at once.
    api_.Finish(queue_);
    api_.ReleaseMemObject(static_cast<cl_mem>(buffer));
  }

  void upload(Place destination, std::span<const std::byte> source) override {
    const auto write = [&](const std::byte* bytes, cl_event* event) {
      return cl().EnqueueWriteBuffer(queue_, static_cast<cl_mem>(destination.buffer), event == nullptr,
                                     static_cast<std::size_t>(destination.offset), source.size(), bytes, 0, nullptr,
                                     event);
    };
    std::unique_lock lock(mutex_);
    drop_finished_uploads();
    if (staged_bytes_ + source.size() > most_staged_bytes) {
      lock.unlock();
      return check(write(source.data(), nullptr), "a copy to the device");
    }
    Upload& staged = uploads_.emplace_back(Upload{{source.begin(), source.end()}});
    if (const cl_int status = write(staged.bytes.data(), &staged.event); status != CL_SUCCESS) {
      uploads_.pop_back();
      check(status, "a copy to the device");
    }
    staged_bytes_ += source.size();
    // Asking about an event does not start its command.
    check(cl().Flush(queue_), "a copy to the device");
  }

  void download(std::span<std::byte> destination, Place source) override {
    check(cl().EnqueueReadBuffer(queue_, static_cast<cl_mem>(source.buffer), CL_TRUE,
                                 static_cast<std::size_t>(source.offset), destination.size(), destination.data(), 0,
                                 nullptr, nullptr),
          "a copy from the device");
  }

  void finish() override { check(cl().Finish(queue_), "the queued work"); }

  std::string compiler_identity() override {
    return text("{} | {} | {} | {}", info_.name, property<std::string>(device_, CL_DEVICE_VERSION),
                property<std::string>(device_, CL_DRIVER_VERSION), options_);
  }

  Function compile(const std::string& source, const std::string& name, std::string& binary) override {
    const char* characters = source.c_str();
    cl_int status = CL_SUCCESS;
    const Program program(cl().CreateProgramWithSource(context_, 1, &characters, nullptr, &status),
                          api_.ReleaseProgram);
    check(status, "making a program");
    cl_kernel kernel = build(program.get(), name);
    if (kernel == nullptr) {
      fail<DeviceError>("opencl: the kernel {} did not compile: {}", name,
                        queried_text([&](std::size_t size, void* value, std::size_t* needed) {
                          return cl().GetProgramBuildInfo(program.get(), device_, CL_PROGRAM_BUILD_LOG, size, value,
                                                          needed);
                        }));
    }
    std::size_t size = 0;
    check(cl().GetProgramInfo(program.get(), CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr), "a query");
    binary.resize(size);
    char* destination = binary.data();
    check(cl().GetProgramInfo(program.get(), CL_PROGRAM_BINARIES, sizeof(destination), static_cast<void*>(&destination),
                              nullptr),
          "a query");
    return kernel;
  }

  Function load(const std::string& binary, const std::string& name) override {
    const std::size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    const Program program(cl().CreateProgramWithBinary(context_, 1, &device_, &size, &bytes, nullptr, nullptr),
                          api_.ReleaseProgram);
    return program ? build(program.get(), name) : nullptr;
  }

  void launch(Function function, std::int64_t groups, int group_size, std::span<const Argument> arguments) override {
    if (open_list != nullptr) return open_list->add(function, groups, group_size, arguments);
    finish_at_thread_exit();
    auto* const kernel = static_cast<cl_kernel>(function);
    const auto local = static_cast<std::size_t>(group_size);
    const std::size_t global = static_cast<std::size_t>(groups) * local;
    // A kernel's arguments are state that all threads share.
    const std::lock_guard lock(mutex_);
    for (cl_uint index = 0; index < arguments.size(); ++index)
      check(api_.SetKernelArg(kernel, index, arguments[index].size(), arguments[index].data()), "setting an argument");
    check(api_.EnqueueNDRangeKernel(queue_, kernel, 1, nullptr, &global, &local, 0, nullptr, nullptr), "a launch");
  }

  std::unique_ptr<Recording> record(FunctionRef<void()> work) override {
    auto list = std::make_unique<LaunchList>(*this);
    open_list = list.get();
    const std::unique_ptr<LaunchList*, void (*)(LaunchList**)> closing(&open_list, [](auto open) { *open = nullptr; });
    work();
    return list;
  }

 private:
  using Program = std::unique_ptr<_cl_program, decltype(Api::ReleaseProgram)>;

  struct Upload {
    std::vector<std::byte> bytes;
    cl_event event = nullptr;
  };

  /// The kernel keeps its program alive.
  cl_kernel build(cl_program program, const std::string& name) {
    if (cl().BuildProgram(program, 1, &device_, options_.c_str(), nullptr, nullptr) != CL_SUCCESS) return nullptr;
    return cl().CreateKernel(program, name.c_str(), nullptr);
  }

  void drop_finished_uploads() {
    for (; !uploads_.empty(); uploads_.pop_front()) {
      cl_int state = CL_QUEUED;
      cl().GetEventInfo(uploads_.front().event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state, nullptr);
      if (state > CL_COMPLETE) return;
      cl().ReleaseEvent(uploads_.front().event);
      staged_bytes_ -= uploads_.front().bytes.size();
    }
  }

  const Api& api_ = cl();
  cl_device_id device_;
  DeviceInfo info_;
  std::string options_ = "-cl-std=CL1.2 -w";
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  OpenQueue open_queue_;

  ForkSafeMutex mutex_;
  std::deque<Upload> uploads_;
  std::size_t staged_bytes_ = 0;
};

}  // namespace

Drivers opencl_drivers() {
  constexpr cl_uint most = 16;
  std::array<cl_platform_id, most> platforms{};
  cl_uint platform_count = 0;
  if (cl().GetPlatformIDs(most, platforms.data(), &platform_count) != CL_SUCCESS) platform_count = 0;
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : std::span(platforms).first(std::min(platform_count, most))) {
    std::array<cl_device_id, most> found{};
    cl_uint count = 0;
    if (cl().GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, most, found.data(), &count) == CL_SUCCESS)
      devices.insert(devices.end(), found.begin(), found.begin() + std::min(count, most));
  }
  if (devices.empty()) fail<DeviceError>("no OpenCL driver reports a device");
  std::erase_if(devices, [](cl_device_id device) { return !is_usable(device); });
  if (devices.empty())
    fail<DeviceError>("no OpenCL device has version 1.2, a compiler and groups of {} threads", default_group_size);
  Drivers drivers;
  for (cl_device_id device : devices) drivers.push_back(std::make_unique<OpenClDriver>(device));
  std::ranges::stable_partition(drivers, [](const auto& driver) { return driver->info().is_gpu; });
  return drivers;
}

}  // namespace tenslet::detail::gpu
