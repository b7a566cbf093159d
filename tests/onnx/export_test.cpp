#include "tenslet/export.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/model.h"
#include "tenslet/nn/module.h"

namespace tenslet {
namespace {

using Floats = std::vector<float>;

/// Gives zeros in training, so that the mode of the export shows.
struct Scale : nn::Module {
  Tensor& gain = register_parameter("gain", tensor({2.F, 3.F}));

  Tensor forward(const Tensor& x) override { return training() ? x * 0 : x.flip(0) * gain; }
};

class Export : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path); }

  const std::filesystem::path path = ::testing::TempDir() + "tenslet_export_" + std::to_string(getpid()) + ".onnx";
};

TEST_F(Export, AModuleLoadsBackAtAnotherBatchSize) {
  Scale scale;
  export_onnx(scale, {ones({1, 2})}, path, {.input_names = {"x"}, .dynamic_batch = true});
  EXPECT_TRUE(scale.training());
  const Model model = Model::load(path);
  EXPECT_EQ(to_string(model.inputs()[0]), "x: float32 [batch, 2]");
  const Tensor x = tensor({1.F, 2.F, 3.F, 4.F, 5.F, 6.F}, {3, 2});
  EXPECT_EQ(model.run({{"x", x}}).at("output").to_vector<float>(), (Floats{10, 18, 6, 12, 2, 6}));
}

TEST_F(Export, AFunctionThatReadsItsInputIsRefused) {
  const auto function = [](const TensorList& inputs) { return TensorList{inputs[0] * inputs[1].item()}; };
  EXPECT_THROW(export_onnx(function, {ones({2}), ones({})}, path), ArgumentError);
  EXPECT_FALSE(std::filesystem::exists(path));
}

}  // namespace
}  // namespace tenslet
