#include "tenslet/attributes.h"

#include <functional>

#include "base/fail.h"
#include "base/platform/system.h"

namespace tenslet {

std::size_t Attributes::hash() const { return std::hash<std::string>()(to_string()); }

std::string detail::describe_item(const IndexItem& item) {
  if (const auto* position = std::get_if<std::int64_t>(&item)) return std::to_string(*position);
  if (const auto* slice = std::get_if<Slice>(&item)) {
    const auto bound = [](std::optional<std::int64_t> value) { return value ? std::to_string(*value) : ""; };
    return text("{}:{}:{}", bound(slice->start), bound(slice->stop), slice->step);
  }
  return std::holds_alternative<NewAxis>(item) ? "newaxis" : "...";
}

void detail::throw_wrong_attributes(const std::type_info& expected, const std::type_info& actual) {
  fail<ArgumentError>("apply: expected attributes of type {}, got {}", type_name(expected), type_name(actual));
}

}  // namespace tenslet
