// Runs a chain of elementwise ops strip by strip, so that what passes between its row kernels stays in the level-1
// cache.

#include "backends/cpu/elementwise/chain.h"

#include <algorithm>
#include <array>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/elementwise/tiled_map.h"
#include "base/chain_attributes.h"
#include "base/integer_math.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// A dozen strips fit the level-1 cache, and each is long enough to pay for a call.
constexpr std::int64_t strip_bytes = 2048;
/// The least work for one thread: bytes times steps, where a costly step counts as `costly_step`.
constexpr std::int64_t grain_bytes = 131072;
constexpr std::int64_t costly_step = 8;
/// The inline capacity of the lists of values. Only a long chain of 16-bit floats, with its conversions, needs more.
constexpr std::size_t usual_values = 6 * max_chain_steps;

/// A strip of an input, or of what an instruction gives.
struct Strip {
  DType dtype = DType::float32;
  const RawTensor* input = nullptr;
  /// The last instruction that reads it.
  std::size_t last_use = 0;
  /// Whether `place` is the index of an operand's row, or of a scratch buffer.
  bool is_operand = false;
  std::size_t place = 0;
};

/// A row kernel or, without a function, a conversion.
struct Instruction {
  RowFunction function = nullptr;
  double parameter = 0;
  std::size_t result = 0;
  std::size_t arity = 0;
  std::array<std::size_t, max_operands - 1> operands{};
};

bool is_uniform(const RawTensor& tensor) {
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != 0) return false;
  }
  return true;
}

/// A chain as instructions: its steps, every dtype conversion that the eager ops would make, and a buffer for each
/// value.
class ChainProgram {
 public:
  explicit ChainProgram(const KernelCall& call) : call_(call) {
    for (const ChainStep& step : call.attributes<ChainAttributes>().steps) results_.push_back(add_step(step));
    assign_places();
  }

  /// The output, and the inputs that are not broadcast scalars. Their slots are not set.
  std::span<MapOperand> operands() { return operands_; }
  std::int64_t strip() const { return strip_; }
  std::int64_t cost() const { return cost_; }
  std::int64_t scratch_bytes() const { return static_cast<std::int64_t>(buffer_count_) * buffer_bytes_; }

  /// Fills the buffers of the uniform inputs, which no instruction writes.
  void prepare(std::byte* scratch) const {
    for (const Strip& value : values_) {
      if (value.input == nullptr || value.is_operand) continue;
      copy_plane({buffer(scratch, value), value.dtype, 0}, {element_at(*value.input, 0), value.input->dtype, 0, 0}, 1,
                 strip_);
    }
  }

  void run(std::byte* scratch, void* const* rows, std::int64_t length) const {
    for (std::int64_t done = 0; done < length; done += strip_) {
      const std::int64_t count = std::min(strip_, length - done);
      const auto address = [&](std::size_t index) {
        const Strip& value = values_[index];
        return value.is_operand ? static_cast<std::byte*>(rows[value.place]) + done * itemsize(value.dtype)
                                : buffer(scratch, value);
      };
      for (const Instruction& instruction : instructions_) {
        std::array<const void*, max_operands - 1> inputs{};
        for (std::size_t index = 0; index < instruction.arity; ++index)
          inputs[index] = address(instruction.operands[index]);
        void* const result = address(instruction.result);
        if (instruction.function != nullptr) {
          instruction.function(result, inputs.data(), count, instruction.parameter);
        } else if (result != inputs[0]) {
          convert_row(result, values_[instruction.result].dtype, inputs[0], values_[instruction.operands[0]].dtype,
                      count);
        }
      }
    }
  }

 private:
  std::byte* buffer(std::byte* scratch, const Strip& value) const {
    return scratch + static_cast<std::int64_t>(value.place) * buffer_bytes_;
  }

  // Values and instructions are constructed in place. Copying a struct that was just written field by field causes a
  // store-forwarding stall, which took a quarter of a small chain's time.

  std::size_t add_value(DType dtype, const RawTensor* input = nullptr) {
    Strip& value = values_.emplace_back();
    value.dtype = dtype;
    value.input = input;
    return values_.size() - 1;
  }

  std::size_t emit(RowFunction function, double parameter, std::span<const std::size_t> operands, DType dtype) {
    Instruction& instruction = instructions_.emplace_back();
    instruction.function = function;
    instruction.parameter = parameter;
    for (const std::size_t operand : operands) {
      values_[operand].last_use = instructions_.size() - 1;
      instruction.operands[instruction.arity++] = operand;
    }
    return instruction.result = add_value(dtype);
  }

  std::size_t copied(std::size_t value, DType dtype) { return emit(nullptr, 0, {&value, 1}, dtype); }
  std::size_t converted(std::size_t value, DType dtype) {
    return values_[value].dtype == dtype ? value : copied(value, dtype);
  }

  DType dtype_of_operand(std::size_t operand) const {
    const std::size_t inputs = call_.input_count();
    return operand < inputs ? call_.input(operand).dtype : values_[results_[operand - inputs]].dtype;
  }

  /// An input needs no conversion instruction, since TiledMap converts it while staging.
  std::size_t operand_as(std::size_t operand, DType dtype) {
    if (operand >= call_.input_count()) return converted(results_[operand - call_.input_count()], dtype);
    const RawTensor* const input = &call_.input(operand);
    for (std::size_t index = 0; index < values_.size(); ++index) {
      if (values_[index].input == input && values_[index].dtype == dtype) return index;
    }
    return add_value(dtype, input);
  }

  std::size_t add_step(const ChainStep& step) {
    if (!step.kernel) return copied(operand_as(step.operands[0], dtype_of_operand(step.operands[0])), step.dtype);
    const RowKernel& kernel = row_kernel_at(*step.kernel);
    std::array<std::size_t, max_operands - 1> operands{};
    for (std::size_t index = 0; index < step.operands.size(); ++index) {
      const std::size_t operand = step.operands[index];
      const DType lane = kernel.input_lane(index);
      // Type promotion first rounds an integer operand to the 16-bit float, though the kernel computes in float32.
      const bool rounds = is_half_dtype(step.kernel_dtype) && is_integer(dtype_of_operand(operand));
      operands[index] = converted(operand_as(operand, rounds ? step.kernel_dtype : lane), lane);
    }
    cost_ += kernel.is_costly ? costly_step : 1;
    return converted(
        emit(kernel.function, step.parameter, std::span(operands).first(step.operands.size()), kernel.output_lane),
        step.dtype);
  }

  void assign_places() {
    operands_.push_back({&call_.output(), values_.back().dtype});
    values_.back().is_operand = true;
    std::int64_t widest = 1;
    for (Strip& value : values_) {
      widest = std::max(widest, itemsize(value.dtype));
      if (value.input == nullptr) continue;
      value.is_operand = !is_uniform(*value.input);
      value.place = value.is_operand ? operands_.size() : buffer_count_++;
      if (value.is_operand) operands_.push_back({value.input, value.dtype});
    }
    strip_ = std::min(strip_bytes / widest, call_.output().size());
    buffer_bytes_ = round_up(strip_ * widest, 64);

    // For each buffer of results, the last instruction that reads what it holds.
    SmallVector<std::size_t, usual_values> busy_until;
    for (std::size_t position = 0; position + 1 < instructions_.size(); ++position) {
      Strip& result = values_[instructions_[position].result];
      std::size_t* free = std::ranges::find_if(busy_until, [&](std::size_t last) { return last < position; });
      if (free == busy_until.end()) free = &busy_until.emplace_back();
      *free = result.last_use;
      result.place = buffer_count_ + static_cast<std::size_t>(free - busy_until.begin());
    }
    buffer_count_ += busy_until.size();
  }

  const KernelCall& call_;
  SmallVector<Strip, usual_values> values_;
  SmallVector<Instruction, usual_values> instructions_;
  /// The value that each step gives.
  SmallVector<std::size_t, max_chain_steps> results_;
  SmallVector<MapOperand, usual_operands> operands_;
  std::size_t buffer_count_ = 0;
  std::int64_t buffer_bytes_ = 0;
  std::int64_t strip_ = 0;
  std::int64_t cost_ = 1;
};

/// Gives operands with equal broadcast strides the same slot, and returns the number of slots.
std::size_t assign_slots(std::span<MapOperand> operands) {
  const Shape& shape = operands[0].tensor->shape;
  const auto steps_alike = [&](const RawTensor& first, const RawTensor& second) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (broadcast_stride(first, axis, shape.size()) != broadcast_stride(second, axis, shape.size())) return false;
    }
    return true;
  };
  std::size_t count = 0;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    std::size_t same = 0;
    while (same < index && !steps_alike(*operands[same].tensor, *operands[index].tensor)) ++same;
    operands[index].slot = same < index ? operands[same].slot : count++;
  }
  return count;
}

void run_tiles(const ChainProgram& program, std::span<const MapOperand> operands, const KernelContext& context) {
  const TiledMap map(operands, program.strip() / 2);
  const std::int64_t grain = divide_up(grain_bytes, program.cost() * map.tile_bytes());
  context.parallel_for(map.tile_count(), grain, [&](std::int64_t begin, std::int64_t end) {
    const Scratch scratch = context.scratch(program.scratch_bytes());
    program.prepare(scratch.data());
    map.run(begin, end, context,
            [&](void* const* rows, std::int64_t length) { program.run(scratch.data(), rows, length); });
  });
}

/// With more layouts than the planner has slots, the inputs from the last slot on are first copied to one layout.
void run_with_copies(const ChainProgram& program, std::span<MapOperand> operands, const KernelContext& context) {
  constexpr std::size_t last_slot = max_operands - 1;
  const RawTensor& output = *operands[0].tensor;
  const auto bytes_of = [&](const MapOperand& operand) {
    return operand.slot < last_slot ? 0 : round_up(output.size() * itemsize(operand.lane), 64);
  };
  std::int64_t bytes = 0;
  for (const MapOperand& operand : operands) bytes += bytes_of(operand);
  const Scratch memory = context.scratch(bytes);
  SmallVector<RawTensor, usual_operands> copies;
  copies.reserve(operands.size());
  std::byte* next = memory.data();
  for (MapOperand& operand : operands) {
    if (operand.slot < last_slot) continue;
    copies.push_back({{operand.lane, output.shape, dense_strides(output.shape, output.strides)},
                      std::exchange(next, next + bytes_of(operand))});
    copy_tensor(copies.back(), *operand.tensor, context);
    operand = {&copies.back(), operand.lane, last_slot};
  }
  run_tiles(program, operands, context);
}

void chain_kernel(const KernelCall& call) {
  ChainProgram program(call);
  const std::span<MapOperand> operands = program.operands();
  const std::int64_t size = call.output().size();
  const auto is_row = [&](const MapOperand& operand) {
    const RawTensor& tensor = *operand.tensor;
    return tensor.dtype == operand.lane && tensor.size() == size && is_row_major(tensor.shape, tensor.strides);
  };
  if (size <= 4 * program.strip() && std::ranges::all_of(operands, is_row)) {
    SmallVector<void*, usual_operands> rows;
    for (const MapOperand& operand : operands) rows.push_back(operand.tensor->data);
    const Scratch scratch = call.context().scratch(program.scratch_bytes());
    program.prepare(scratch.data());
    return program.run(scratch.data(), rows.data(), size);
  }
  if (assign_slots(operands) > max_operands) return run_with_copies(program, operands, call.context());
  run_tiles(program, operands, call.context());
}

}  // namespace

void list_simd_chain(KernelList& list) { add_kernels(list, "elementwise_chain", all_dtypes, chain_kernel); }

}  // namespace tenslet::detail
