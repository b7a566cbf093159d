#include "optim/state_archive.h"

#include "base/fail.h"
#include "io/quoting.h"
#include "tenslet/creation.h"

namespace tenslet::detail {

const Tensor* StateArchive::find(const std::string& key, DType dtype, const std::optional<Shape>& shape) {
  asked_.insert(key);
  if (!has(key) || !source_->at(key).defined()) {
    problems_.push_back(text("missing key {}", in_quotes(key)));
    return nullptr;
  }
  const Tensor& found = source_->at(key);
  const bool takes_dtype = found.dtype() == dtype || (is_floating(dtype) && is_floating(found.dtype()));
  if (takes_dtype && (shape ? found.shape() == *shape : found.ndim() == 1)) return &found;
  problems_.push_back(text("misshapen key {}: expected {} {}, got {} of shape {}", in_quotes(key), dtype,
                           shape ? text("of shape {}", *shape) : "with one axis", found.dtype(), found.shape()));
  return nullptr;
}

template <class T>
void StateArchive::number(const std::string& key, T& value) {
  if (!is_reading()) {
    written_[key] = full({}, value, dtype_of<T>);
  } else if (const Tensor* found = find(key, dtype_of<T>, Shape{})) {
    value = found->item<T>();
  }
}

template <class T>
void StateArchive::list(const std::string& key, std::vector<T>& values, const std::optional<Shape>& shape) {
  if (!is_reading()) {
    written_[key] = tensor(values);
  } else if (const Tensor* found = find(key, dtype_of<T>, shape)) {
    values = found->to_vector<T>();
  }
}

void StateArchive::field(const std::string& key, bool& value) { number(key, value); }
void StateArchive::field(const std::string& key, std::int64_t& value) { number(key, value); }
void StateArchive::field(const std::string& key, std::uint64_t& value) { number(key, value); }
void StateArchive::field(const std::string& key, double& value) { number(key, value); }
void StateArchive::field(const std::string& key, std::vector<std::int64_t>& values) { list(key, values, std::nullopt); }
void StateArchive::field(const std::string& key, std::vector<double>& values) { list(key, values, std::nullopt); }

void StateArchive::field(const std::string& key, std::array<double, 2>& values) {
  std::vector<double> pair(values.begin(), values.end());
  list(key, pair, Shape{2});
  values = {pair[0], pair[1]};
}

void StateArchive::field(const std::string& key, std::optional<double>& value) {
  if (is_reading()) value = has(key) ? std::optional(0.0) : std::nullopt;
  if (value) number(key, *value);
}

void StateArchive::field(const std::string& key, Tensor& value, DType dtype, const Shape& shape) {
  if (!is_reading()) {
    written_[key] = value.detach();
  } else if (const Tensor* found = find(key, dtype, shape)) {
    value = found->detach();
  }
}

void StateArchive::numbered(const std::string& prefix, std::vector<Tensor>& values) {
  if (is_reading()) values.clear();
  for (std::size_t number = 0;; ++number) {
    const std::string key = text("{}{}", prefix, number);
    if (has(key) && source_->at(key).defined()) {
      asked_.insert(key);
      values.push_back(source_->at(key).detach());
    } else if (number < values.size()) {
      written_[key] = values[number].detach();
    } else {
      return;
    }
  }
}

void StateArchive::refuse(const std::string& key, std::string_view reason) {
  problems_.push_back(text("bad value in {}: {}", in_quotes(key), reason));
}

void StateArchive::finish(std::string_view op) const {
  std::string lines;
  for (const std::string& problem : problems_) lines += "\n  " + problem;
  for (const auto& entry : *source_) {
    if (!asked_.contains(entry.first)) lines += "\n  unexpected key " + in_quotes(entry.first);
  }
  if (!lines.empty()) fail<ArgumentError>("{}: the state does not fit:{}", op, lines);
}

}  // namespace tenslet::detail
