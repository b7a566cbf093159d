#include "model/output_types.h"
#include "model/state.h"
#include "onnx/format/extraction.h"
#include "onnx/format/writer.h"
#include "tenslet/model.h"

namespace tenslet {

void Model::save(const std::filesystem::path& path, const ModelSaveOptions& options) const {
  using namespace detail;
  onnx::SourceModel source = onnx::sorted(state_->source);
  complete_output_types(source);
  const std::int64_t most_inline_bytes = options.external_data ? 0 : onnx::largest_message_bytes;
  onnx::write_onnx(source, path, {.op = "Model.save", .most_inline_bytes = most_inline_bytes});
}

}  // namespace tenslet
