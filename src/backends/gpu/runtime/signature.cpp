#include "backends/gpu/runtime/signature.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/runtime/source.h"
#include "base/dtype_dispatch.h"
#include "base/fail.h"

namespace tenslet::detail::gpu {
namespace {

const Code& code_of(const Item& item) { return *std::bit_cast<const Code*>(item.value); }

/// Collects a kernel's parameters, in the order in which Launch passes them, and the definitions that go with them.
class Writer {
 public:
  void add(const Item& item) {
    const std::string name = item.number < 0 ? item.text : text("{}{}", item.text, item.number);
    switch (item.kind) {
      case ItemKind::input:
      case ItemKind::input_by_value:
      case ItemKind::output: return add_tensor(name, item);
      case ItemKind::index: return add_parameter("index_t", name);
      case ItemKind::number: return add_parameter(value_type(item.stored), name);
      case ItemKind::divisor: add_parameter("index_t", name); return add_parameter("u64", name + "_inverse");
      case ItemKind::table: return add_table(name, item.value);
      case ItemKind::walk: return add_walk(name, item.value);
      case ItemKind::offset: return add_offset(name, item.value);
      case ItemKind::constant: definitions_ += text("#define {} ({})\n", name, item.value); return;
      case ItemKind::type: definitions_ += type_macros(name, item.stored); return;
      case ItemKind::code: code_ += code_of(item).text; return;
      case ItemKind::fault: add_pointer("fault_t", "fault_record"); return add_parameter("i32", "fault_number");
      default: return;
    }
  }

  /// All that comes before the kernel's file. Each list starts with a comma.
  std::string preamble() const {
    return text("{}#define PARAMETERS {}\n#define ARGUMENTS {}\n{}", definitions_, parameters_.substr(1),
                arguments_.substr(1), code_);
  }

  std::string opening(std::string_view kernel) const {
    return text("ENTRY {}({}) {{{}", kernel, entry_parameters_.substr(1), pointers_);
  }

 private:
  void add_parameter(std::string_view type, const std::string& name) {
    entry_parameters_ += text(", const {} {}", type, name);
    parameters_ += text(", const {} {}", type, name);
    arguments_ += ", " + name;
  }

  void add_pointer(std::string_view type, const std::string& name) {
    entry_parameters_ += text(", GLOBAL u8* {0}_buffer, const i64 {0}_origin", name);
    pointers_ += text("\n  GLOBAL {0}* const {1} = (GLOBAL {0}*)({1}_buffer + {1}_origin);", type, name);
    parameters_ += text(", GLOBAL {}* const {}", type, name);
    arguments_ += ", " + name;
  }

  void add_tensor(const std::string& name, const Item& item) {
    const bool is_number = item.kind == ItemKind::input_by_value;
    definitions_ += text("typedef {1} {0}_stored;\ntypedef {2} {0}_value;\n#define {0}_is_number {3:d}\n", name,
                         stored_type(item.stored), value_type(item.computed), is_number);
    definitions_ += text("#define {0}_element(i) {0}{1}\n#define {0}_load_pack {2}\n", name, is_number ? "" : "[i]",
                         is_number ? "REPEAT_NUMBER" : "READ_PACK");
    if (!is_complex(item.stored) || is_complex(item.computed) || item.computed == DType::boolean) {
      definitions_ += text("DEVICE {0}_value {0}_decode({0}_stored element) {{ const {1} value = {2}; return {3}; }}\n",
                           name, value_type(item.stored), decoded(item.stored, "element"),
                           converted(item.stored, item.computed, "value"));
    }
    if (item.kind == ItemKind::output) {
      definitions_ += text("DEVICE {0}_stored {0}_encode({0}_value value) {{ return {1}; }}\n", name,
                           encoded(item.stored, converted(item.computed, item.stored, "value")));
    }
    if (is_number) return add_parameter(name + "_stored", name);
    add_pointer(text("{}{}_stored", item.kind == ItemKind::input ? "const " : "", name), name);
  }

  /// Helpers do not get it, since a copy would leave the device's fast memory for arguments.
  void add_table(const std::string& name, std::int64_t length) {
    definitions_ += text("typedef struct {{ i64 at[{}]; }} {}_t;\n", length, name);
    entry_parameters_ += text(", const {0}_t {0}", name);
  }

  void add_walk(const std::string& name, std::int64_t rank) {
    walk_ = name;
    add_parameter("index_t", name + "_count");
    for (std::int64_t axis = 1; axis < rank; ++axis) add_parameter("u64", text("{}_inverse{}", name, axis));
  }

  /// Launch::walk says why quotients are enough.
  void add_offset(const std::string& name, std::int64_t rank) {
    std::string sum = "0";
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      add_parameter("index_t", text("{}_step{}", name, axis));
      const std::string quotient = axis == 0 ? "(i)" : text("QUOTIENT(i, {}_inverse{})", walk_, axis);
      sum += text(" + (uindex_t){} * (uindex_t){}_step{}", quotient, name, axis);
    }
    definitions_ += text("#define {}(i) ((index_t)({}))\n", name, sum);
  }

  std::string definitions_;
  std::string code_;
  std::string entry_parameters_;
  std::string pointers_;
  std::string parameters_;
  std::string arguments_;
  std::string walk_;
};

}  // namespace

bool uses_float64(std::span<const Item> items) {
  return std::ranges::any_of(items, [](const Item& item) {
    if (item.kind == ItemKind::code) return code_of(item).uses_float64;
    return real_dtype(item.stored) == DType::float64 || real_dtype(item.computed) == DType::float64;
  });
}

std::string kernel_source(std::span<const Item> items) {
  Writer writer;
  for (const Item& item : items) writer.add(item);
  return text("#define GROUP_SIZE {}\n#define WIDE_INDEX {:d}\n#define USES_FLOAT64 {:d}\n{}{}{}", items[2].value,
              items[2].is_wide, uses_float64(items), source_text("prelude.cl"), writer.preamble(),
              source_with_kernel(items[0].text, items[1].text, writer.opening(items[1].text)));
}

}  // namespace tenslet::detail::gpu
