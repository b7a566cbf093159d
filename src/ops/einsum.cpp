// Reads the subscripts of einsum, and matches them to the operands.

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "base/fail.h"
#include "ops/contraction.h"
#include "tenslet/contraction.h"

namespace tenslet {
namespace {

using namespace detail;

// A letter's label is its character code. The axes under an ellipsis have the labels below `max_rank`, counted from the
// last, which lines them up for broadcasting.
static_assert(max_rank <= 'A' && label_count > 'z');

bool is_letter(std::int64_t code) { return (code >= 'A' && code <= 'Z') || (code >= 'a' && code <= 'z'); }

std::string name_of(std::int64_t label) {
  return is_letter(label) ? text("'{}'", static_cast<char>(label)) : text("axis {} of the ellipsis", -1 - label);
}

/// The subscripts of one operand, or of the output.
struct Subscripts {
  std::string_view source;
  Labels letters = {};
  /// How many letters come before the ellipsis, if there is one.
  std::optional<std::size_t> ellipsis = std::nullopt;

  Labels labels(std::int64_t ellipsis_rank) const {
    Labels result = letters;
    for (std::int64_t label = 0; label < ellipsis_rank; ++label) result.insert(result.begin() + *ellipsis, label);
    return result;
  }
};

Subscripts parse(std::string_view source, std::string_view whole) {
  Subscripts result{source};
  for (std::size_t position = 0; position < source.size(); ++position) {
    if (is_letter(source[position])) {
      result.letters.push_back(source[position]);
    } else if (source.substr(position).starts_with("...")) {
      if (result.ellipsis) fail<ArgumentError>(R"(einsum: expected at most one "..." in a term, got "{}")", source);
      result.ellipsis = result.letters.size();
      position += 2;
    } else if (source[position] != ' ') {
      fail<ArgumentError>(R"(einsum: expected a letter or "..." at position {}, got "{}" in "{}")",
                          source.data() + position - whole.data(), source.substr(position), whole);
    }
  }
  return result;
}

std::vector<Subscripts> parse_inputs(std::string_view source, std::string_view whole) {
  std::vector<Subscripts> inputs;
  while (true) {
    const std::size_t comma = source.find(',');
    inputs.push_back(parse(source.substr(0, comma), whole));
    if (comma == std::string_view::npos) return inputs;
    source.remove_prefix(comma + 1);
  }
}

/// Takes the diagonal over each pair of axes that have the same label.
void take_diagonals(Term& term, std::size_t operand) {
  for (std::int64_t second = 1; second < term.tensor.ndim(); ++second) {
    const std::int64_t label = *(term.labels.begin() + second);
    const std::int64_t first = std::ranges::find(term.labels, label) - term.labels.begin();
    if (first == second) continue;
    if (term.tensor.size(first) != term.tensor.size(second)) {
      fail<ShapeError>("einsum: expected equal extents for the diagonal over {} in operand {}, got {} and {}",
                       name_of(label), operand, term.tensor.size(first), term.tensor.size(second));
    }
    term.tensor = term.tensor.diagonal(0, first, second);
    term.labels.erase(term.labels.begin() + second);
    term.labels.erase(term.labels.begin() + first);
    term.labels.push_back(label);
    second = 0;
  }
}

/// Collects the operands, with each label's extent and number of occurrences.
class Equation {
 public:
  Equation() { extents_.fill(1); }

  void add(const Subscripts& subscripts, const Tensor& operand) {
    const std::int64_t unnamed = operand.ndim() - std::ssize(subscripts.letters);
    if (unnamed < 0 || (unnamed > 0 && !subscripts.ellipsis)) {
      fail<ShapeError>(R"(einsum: expected {}{} axes in operand {} for "{}", got shape {})",
                       subscripts.ellipsis ? "at least " : "", subscripts.letters.size(), terms_.size(),
                       subscripts.source, operand.shape());
    }
    ellipsis_rank_ = std::max(ellipsis_rank_, unnamed);
    for (const std::int64_t letter : subscripts.letters) ++counts_[static_cast<std::size_t>(letter)];
    Term term{operand, subscripts.labels(unnamed)};
    take_diagonals(term, terms_.size());
    for (std::size_t axis = 0; axis < term.labels.size(); ++axis)
      broadcast(term.labels[axis], term.tensor.shape()[axis]);
    terms_.push_back(std::move(term));
  }

  /// The output when there is no "->": the ellipsis, and then the letters that occur once, in ASCII order.
  Labels implicit_output() const {
    Subscripts output{.source = {}, .ellipsis = 0};
    for (std::size_t letter = 0; letter < label_count; ++letter) {
      if (counts_[letter] == 1) output.letters.push_back(static_cast<std::int64_t>(letter));
    }
    return output.labels(ellipsis_rank_);
  }

  Labels explicit_output(const Subscripts& output) const {
    for (const std::int64_t letter : output.letters) {
      if (counts_[static_cast<std::size_t>(letter)] == 0)
        fail<ArgumentError>("einsum: expected the output's labels to be in an operand, got {}", name_of(letter));
      if (std::ranges::count(output.letters, letter) > 1)
        fail<ArgumentError>("einsum: expected each label of the output once, got {} again", name_of(letter));
    }
    if (ellipsis_rank_ > 0 && !output.ellipsis) {
      fail<ShapeError>(R"(einsum: expected "..." in the output, for the {} axes that it stands for, got "{}")",
                       ellipsis_rank_, output.source);
    }
    return output.labels(ellipsis_rank_);
  }

  Tensor evaluate(const Labels& output) { return contract("einsum", std::move(terms_), output); }

 private:
  void broadcast(std::int64_t label, std::int64_t extent) {
    std::int64_t& known = extents_[static_cast<std::size_t>(label)];
    if (known == 1) known = extent;
    if (extent != 1 && extent != known) {
      fail<ShapeError>("einsum: expected extent {} or 1 for {} in operand {}, got {}", known, name_of(label),
                       terms_.size(), extent);
    }
  }

  std::vector<Term> terms_;
  std::int64_t ellipsis_rank_ = 0;
  std::array<std::int64_t, label_count> counts_{};
  std::array<std::int64_t, label_count> extents_{};
};

}  // namespace

Tensor einsum(std::string_view subscripts, const TensorList& operands) {
  const std::size_t arrow = subscripts.find("->");
  const std::vector<Subscripts> inputs = parse_inputs(subscripts.substr(0, arrow), subscripts);
  if (inputs.size() != operands.size())
    fail<ArgumentError>(R"(einsum: expected {} operands for "{}", got {})", inputs.size(), subscripts, operands.size());
  Equation equation;
  for (std::size_t index = 0; index < inputs.size(); ++index) equation.add(inputs[index], operands[index]);
  if (arrow == std::string_view::npos) return equation.evaluate(equation.implicit_output());
  return equation.evaluate(equation.explicit_output(parse(subscripts.substr(arrow + 2), subscripts)));
}

}  // namespace tenslet
