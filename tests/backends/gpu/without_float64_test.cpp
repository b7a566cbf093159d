// Many GPUs have no float64. This makes such a device out of the first of OpenCL's.

#include "backends/gpu/gpus.h"
#include "backends/gpu/opencl/opencl_driver.h"
#include "backends/gpu/ops/kernel_table.h"
#include "backends/gpu/passes/passes.h"
#include "tenslet/tenslet.h"

namespace tenslet::testing {
namespace {

using namespace detail::gpu;

/// Refuses every kernel that names the type, as such a device's compiler does.
class DriverWithoutFloat64 final : public Driver {
 public:
  explicit DriverWithoutFloat64(std::unique_ptr<Driver> inner) : inner_(std::move(inner)), info_(inner_->info()) {
    info_.has_float64 = false;
  }

  const DeviceInfo& info() const override { return info_; }
  void start() override { inner_->start(); }
  Buffer allocate(std::int64_t bytes) override { return inner_->allocate(bytes); }
  void free(Buffer buffer) noexcept override { inner_->free(buffer); }
  void upload(Place destination, std::span<const std::byte> source) override { inner_->upload(destination, source); }
  void download(std::span<std::byte> destination, Place source) override { inner_->download(destination, source); }
  void finish() override { inner_->finish(); }
  std::string compiler_identity() override { return inner_->compiler_identity() + " without float64"; }
  detail::gpu::Function compile(const std::string& source, const std::string& name, std::string& binary) override {
    return inner_->compile("#define double no_such_type\n" + source, name, binary);
  }
  detail::gpu::Function load(const std::string& binary, const std::string& name) override {
    return inner_->load(binary, name);
  }
  void launch(detail::gpu::Function function, std::int64_t groups, int group_size,
              std::span<const Argument> arguments) override {
    inner_->launch(function, groups, group_size, arguments);
  }
  std::unique_ptr<Recording> record(detail::FunctionRef<void()> work) override { return inner_->record(work); }

 private:
  std::unique_ptr<Driver> inner_;
  DeviceInfo info_;
};

class GpuWithoutFloat64 : public ::testing::Test {
 protected:
  void SetUp() override {
    const auto is_opencl = [](Device each) { return each.target() == Target::opencl; };
    if (std::ranges::none_of(gpus(), is_opencl)) GTEST_SKIP() << "there is no OpenCL device";
    static GpuBackend& backend =
        *std::make_unique<GpuBackend>(std::make_unique<DriverWithoutFloat64>(std::move(opencl_drivers()[0])),
                                      Hooks{register_kernels, lower})
             .release();
    static const Device added = detail::add_backend(Target::opencl, backend);
    device = added;
  }

  /// Runs a function on both devices, from the same seed. No op may run through the CPU.
  void expect_as_on_cpu(const std::function<TensorList()>& function) const {
    manual_seed(1);
    const TensorList expected = function();
    const auto fallbacks = cpu_fallbacks();
    manual_seed(1);
    const DeviceScope scope(device);
    const TensorList actual = function();
    for (std::size_t index = 0; index < actual.size(); ++index) {
      EXPECT_EQ(actual[index].device(), device) << index;
      EXPECT_TRUE(agrees(actual[index].cpu(), expected[index], 1e-5)) << index;
    }
    EXPECT_EQ(cpu_fallbacks(), fallbacks);
  }

  Device device;
};

TEST_F(GpuWithoutFloat64, RefusesIt) {
  EXPECT_THROW(ones({2}, DType::float64).to(device), DTypeError);
  EXPECT_THROW(ones({2}, DType::float32, device).astype(DType::complex128), DTypeError);
}

TEST_F(GpuWithoutFloat64, ComputesWithOtherDtypes) {
  expect_as_on_cpu([] {
    const Tensor x = arange(0.5, 3.5, 0.25).reshape({3, 4});
    const Tensor n = arange(12);
    return TensorList{pow(x, 1.5), x > 1.1, matmul(x, x.t()), mean(x), var(x), cumulative_sum(x, 1), n / 5, sum(n * n)};
  });
}

TEST_F(GpuWithoutFloat64, Draws) {
  expect_as_on_cpu(
      [] { return TensorList{rand({9}), randn({9}), random::integers(0, 7, {9}), random::permutation(9)}; });
}

TEST_F(GpuWithoutFloat64, Trains) {
  expect_as_on_cpu([] {
    nn::Linear layer(4, 3);
    optim::AdamW optimizer(layer.parameters());
    for (int step = 0; step < 2; ++step) {
      optimizer.zero_grad();
      nn::functional::cross_entropy(layer(rand({6, 4})), random::integers(0, 3, {6})).backward();
      nn::utils::clip_grad_norm_(layer.parameters(), 0.1);
      optimizer.step();
    }
    return TensorList{layer.parameters()[0].detach(), *layer.parameters()[0].grad()};
  });
}

}  // namespace
}  // namespace tenslet::testing
