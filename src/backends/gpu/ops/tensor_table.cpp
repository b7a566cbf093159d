#include "backends/gpu/ops/tensor_table.h"

#include <algorithm>
#include <bit>

namespace tenslet::detail::gpu {
namespace {

/// As in kernels/tensor_table.cl.
constexpr std::size_t most_origins = 8;
/// A kernel's arguments may take 4 KiB in CUDA and 1 KiB in OpenCL. These leave room for the others.
constexpr std::size_t cuda_words = 480;
constexpr std::size_t opencl_words = 90;

}  // namespace

TensorTable::TensorTable(GpuBackend& gpu, Name file, Name kernel, std::function<void(Launch&)> declare)
    : gpu_(gpu),
      file_(file),
      kernel_(kernel),
      declare_(std::move(declare)),
      is_flat_(gpu.info().target == Target::cuda) {
  words_.reserve(opencl_words);
}

std::int64_t TensorTable::place_word(DeviceAddress tensor) {
  const Place place = place_of(tensor);
  const auto reaches = [&](DeviceAddress origin) { return is_flat_ || place_of(origin).buffer == place.buffer; };
  const auto number = static_cast<std::size_t>(std::ranges::find_if(origins_, reaches) - origins_.begin());
  if (number == origins_.size()) origins_.push_back(tensor);
  const Place origin = place_of(origins_[number]);
  const std::int64_t between_buffers =
      std::bit_cast<std::int64_t>(place.buffer) - std::bit_cast<std::int64_t>(origin.buffer);
  return 8 * (between_buffers + place.offset - origin.offset) + static_cast<std::int64_t>(number);
}

void TensorTable::add(std::int64_t groups, std::span<const DeviceAddress> tensors,
                      std::initializer_list<std::int64_t> numbers) {
  if (words_.size() + 1 + tensors.size() + numbers.size() > (is_flat_ ? cuda_words : opencl_words) ||
      origins_.size() + tensors.size() > most_origins)
    flush();
  words_.push_back(groups_);
  for (const DeviceAddress tensor : tensors) words_.push_back(place_word(tensor));
  words_.insert(words_.end(), numbers);
  groups_ += groups;
  ++rows_;
}

void TensorTable::flush() {
  if (rows_ == 0) return;
  Launch launch(gpu_, file_, kernel_);
  declare_(launch);
  for (std::size_t number = 0; number < (is_flat_ ? 1 : most_origins); ++number) {
    const DeviceAddress origin = origins_[std::min(number, origins_.size() - 1)];
    launch.output(Name("memory")[number], {{{DType::uint8}}, &gpu_, origin});
  }
  launch.constant("ROW_WORDS", std::ssize(words_) / rows_).index("row_count", rows_);
  // A kernel is compiled for each length of table, so there are only two.
  words_.resize(words_.size() <= opencl_words ? opencl_words : cuda_words);
  launch.table("table", words_).run(groups_);
  origins_.clear();
  words_.clear();
  rows_ = groups_ = 0;
}

}  // namespace tenslet::detail::gpu
