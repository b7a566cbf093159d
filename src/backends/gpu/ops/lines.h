#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/gpu/runtime/launch.h"
#include "layout/shape.h"

// Shares out work along lines among teams of threads, for the kernels that include kernels/lines.cl.

namespace tenslet::detail::gpu {

/// An operand's name in a kernel, and those of the macros that find its elements.
struct LineNames {
  Name tensor, across, along, step, is_packed;
};

/// Text as a template's argument.
template <std::size_t size>
struct Spelling {
  consteval Spelling() = default;
  // NOLINTNEXTLINE(*-avoid-c-arrays): a literal is one.
  consteval Spelling(const char (&literal)[size]) { std::ranges::copy(literal, letters.begin()); }

  std::array<char, size> letters{};
};

template <Spelling first, Spelling second>
inline constexpr auto joined = []() consteval {
  Spelling<first.letters.size() + second.letters.size() - 1> both;
  std::ranges::copy(second.letters, std::ranges::copy(first.letters, both.letters.begin()).out - 1);
  return both;
}();

template <Spelling name>
inline constexpr LineNames named{joined<name, "">.letters.data(), joined<name, "_across">.letters.data(),
                                 joined<name, "_along">.letters.data(), joined<name, "_step">.letters.data(),
                                 joined<name, "_is_packed">.letters.data()};

struct LineOperand {
  enum class Role : std::uint8_t { input, output, offsets_only };

  const LineNames* names;
  /// It broadcasts to the shape of the first operand.
  DeviceOperand tensor;
  /// The dtype of its values in the kernel.
  DType dtype;
  Role role = Role::input;
};

using LineOperands = SmallVector<LineOperand, 10>;

struct LineOptions {
  /// What it costs to give the parts of a line to different teams.
  enum class Split : std::uint8_t { impossible, a_launch, nothing };

  Split split = Split::a_launch;
  /// The kernel goes over a line more than once, and gains from having it in registers.
  bool holds = false;
  /// The kernel can give a thread several neighbouring lines.
  bool packs_lines = false;
  /// Threads, batches and parts take their elements in the line's order, as a scan needs.
  bool is_ordered = false;
  /// How many elements of an operand a thread reads at once.
  std::int64_t batch_values = 16;
};

/// The lines of some operands over the masked axes. Neighbouring threads get neighbouring elements of the first
/// operand, whether those are in one line or in several.
class Lines {
 public:
  Lines(GpuBackend& gpu, LineOperands operands, const AxisMask& mask, const LineOptions& options);

  std::int64_t count() const { return across_.count(); }
  std::int64_t parts() const { return parts_; }
  /// How many batches a team has.
  std::int64_t rounds() const;

  /// The same lines, with each of their parts as one element. Only the outputs remain.
  Lines over_parts() const;

  /// A launch with the operands and all that kernels/lines.cl needs, which `run` queues.
  Launch launch(Name file, Name kernel) const;
  void run(Launch& launch) const { launch.run(groups_per_part() * parts_); }

 private:
  void choose_packs(bool is_across);
  void choose_team(const LineOptions& options);
  void choose_parts(const LineOptions& options);
  bool has_packs(std::size_t operand, bool is_across, std::int64_t pack) const;
  std::int64_t groups_per_part() const;

  GpuBackend* gpu_;
  LineOperands operands_;
  /// One point for each line, and one for each pack of a line.
  Walk across_;
  Walk along_;
  /// For each operand, its stride within a pack, and whether a pack is one access.
  SmallVector<std::int64_t, 10> steps_;
  std::uint32_t packed_operands_ = 0;
  std::int64_t pack_ = 1;
  std::int64_t lines_per_thread_ = 1;
  std::int64_t batch_ = 1;
  std::int64_t team_ = 1;
  std::int64_t spacing_ = 1;
  std::int64_t parts_ = 1;
  bool is_held_ = false;
  bool is_ordered_ = false;
};

/// A number from the host as an operand. It refers to `value`.
DeviceOperand number_operand(const double& value);

/// An operand that lacks the masked axes of a tensor of that rank, with them restored at extent 1.
DeviceOperand with_axes_restored(DeviceOperand operand, const AxisMask& mask, std::size_t rank);

}  // namespace tenslet::detail::gpu
