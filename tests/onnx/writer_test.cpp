#include "onnx/format/writer.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <string>

#include "tenslet/creation.h"
#include "tenslet/model.h"

namespace tenslet {
namespace {

using namespace detail::onnx;

TEST(OnnxWriter, WritesViewsInlineUpToTheLimitAndExternallyPastIt) {
  const std::filesystem::path path = ::testing::TempDir() + "tenslet_writer_" + std::to_string(getpid()) + ".onnx";
  const std::filesystem::path data_path = path.string() + ".data";
  const Tensor numbers = arange(3000).astype(DType::float32).reshape({50, 60});
  const TensorDict views{{"transposed", numbers.t()},
                         {"reversed", numbers.flip(1)},
                         {"repeated", numbers.select(0, 7).broadcast_to({33, 60})},
                         {"small", numbers.select(1, 3)}};
  SourceModel source{.opsets = {{"", 21}}};
  for (const auto& [name, view] : views) {
    source.graph.initializers.push_back({name, view});
    source.graph.outputs.push_back({name, DType::float32});
  }
  write_onnx(source, path);
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path));

  for (const std::int64_t limit : {size, size - 1}) {
    write_onnx(source, path, {.most_inline_bytes = limit});
    EXPECT_EQ(std::filesystem::exists(data_path), limit < size);
    const TensorDict results = Model::load(path).run({});
    for (const auto& [name, view] : views) {
      EXPECT_EQ(results.at(name).shape(), view.shape()) << name;
      EXPECT_EQ(results.at(name).to_vector<float>(), view.to_vector<float>()) << name;
    }
  }
  std::filesystem::remove(path);
  std::filesystem::remove(data_path);
}

}  // namespace
}  // namespace tenslet
