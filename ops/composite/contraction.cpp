#include "ops/composite/contraction.h"

#include <algorithm>
#include <string>

namespace hotops::ops::composite {
namespace {

using c10::DimVector;
using c10::IntArrayRef;

constexpr std::string_view kEllipsis = "...";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// A letter is its own label. Ellipses line up at their right ends, so their dims are ..., -2, -1.
std::optional<DimVector> labels_of(std::string_view term, int64_t ellipsis_dims) {
  DimVector labels;
  for (bool had_ellipsis = false; !term.empty();) {
    if (term.starts_with(kEllipsis) && !std::exchange(had_ellipsis, true)) {
      for (int64_t label = -ellipsis_dims; label < 0; ++label) labels.push_back(label);
      term.remove_prefix(kEllipsis.size());
    } else if (is_letter(term.front()) && position_of(term.front(), labels) < 0) {
      labels.push_back(term.front());
      term.remove_prefix(1);
    } else {
      return std::nullopt;
    }
  }
  return labels;
}

int64_t spare_dims(std::string_view term, int64_t rank) {
  return rank - std::ranges::count_if(term, is_letter);
}

/// With no arrow: the ellipsis, and then the letters that occur once, in order.
std::string implied_result(std::string_view terms) {
  std::string letters;
  for (const char c : terms) {
    if (is_letter(c) && std::ranges::count(terms, c) == 1) letters += c;
  }
  std::ranges::sort(letters);
  return std::string(kEllipsis) + letters;
}

int64_t size_of(int64_t label, IntArrayRef labels, IntArrayRef sizes) {
  const int64_t position = position_of(label, labels);
  return position < 0 ? 1 : sizes[position];
}

/// `x` with one dim for each group. A label in no group has a dim of one element.
at::Tensor grouped(const at::Tensor& x, IntArrayRef labels,
                   std::initializer_list<IntArrayRef> groups) {
  DimVector order;
  DimVector sizes;
  for (const IntArrayRef group : groups) {
    sizes.push_back(1);
    for (const int64_t label : group) {
      if (position_of(label, labels) >= 0) order.push_back(label);
      sizes.back() *= size_of(label, labels, x.sizes());
    }
  }
  for (const int64_t label : labels) {
    if (position_of(label, order) < 0) order.push_back(label);
  }
  return reorder(x, labels, order).reshape(sizes);
}

}  // namespace

int64_t position_of(int64_t label, IntArrayRef labels) {
  const auto* found = std::ranges::find(labels, label);
  return found == labels.end() ? -1 : found - labels.begin();
}

at::Tensor reorder(const at::Tensor& x, IntArrayRef labels, IntArrayRef wanted) {
  DimVector dims;
  for (const int64_t label : wanted) dims.push_back(position_of(label, labels));
  return x.permute(dims);
}

std::optional<Equation> parse_equation(std::string_view text, int64_t a_rank, int64_t b_rank) {
  const size_t arrow = text.find("->");
  std::string terms(text.substr(0, arrow));
  std::string result(arrow == std::string_view::npos ? implied_result(terms)
                                                     : text.substr(arrow + 2));
  // Spaces mean nothing, except that they spoil an ellipsis.
  if (text.find(". .") != std::string_view::npos) return std::nullopt;
  std::erase(terms, ' ');
  std::erase(result, ' ');
  const size_t comma = terms.find(',');
  if (comma == std::string::npos) return std::nullopt;
  const std::string a_term = terms.substr(0, comma);
  const std::string b_term = terms.substr(comma + 1);
  const int64_t a_spare = spare_dims(a_term, a_rank);
  const int64_t b_spare = spare_dims(b_term, b_rank);
  const auto a = labels_of(a_term, a_spare);
  const auto b = labels_of(b_term, b_spare);
  const auto out = labels_of(result, std::max(a_spare, b_spare));
  if (!a || !b || !out || std::ssize(*a) != a_rank || std::ssize(*b) != b_rank) return std::nullopt;
  const auto is_given = [&](int64_t label) {
    return position_of(label, *a) >= 0 || position_of(label, *b) >= 0;
  };
  if (!std::ranges::all_of(*out, is_given)) return std::nullopt;
  return Equation{*a, *b, *out};
}

std::optional<Contraction> plan_contraction(const Equation& equation, IntArrayRef a_sizes,
                                            IntArrayRef b_sizes) {
  Contraction plan;
  plan.equation = equation;
  const auto sizes_of = [&](int64_t label) {
    return std::pair(size_of(label, equation.a, a_sizes), size_of(label, equation.b, b_sizes));
  };
  for (const int64_t label : equation.result) {
    const auto [in_a, in_b] = sizes_of(label);
    if (in_a != 1 && in_b != 1 && in_a != in_b) return std::nullopt;
    (in_a == 1 ? plan.columns : in_b == 1 ? plan.rows : plan.batch).push_back(label);
    plan.sizes.push_back(in_a == 1 ? in_b : in_a);
  }
  bool sums_a_single_element = false;  // Stock takes such a dim for a last column.
  for (const DimVector& labels : {equation.a, equation.b}) {
    for (const int64_t label : labels) {
      if (position_of(label, equation.result) >= 0 || position_of(label, plan.summed) >= 0)
        continue;
      const auto [in_a, in_b] = sizes_of(label);
      if (in_a != in_b) return std::nullopt;
      if (in_a != 1) plan.summed.push_back(label);
      sums_a_single_element |= in_a == 1;
    }
  }
  if (plan.summed.empty()) return std::nullopt;
  plan.swapped = !sums_a_single_element && !plan.rows.empty() && !plan.columns.empty() &&
                 position_of(plan.columns.back(), equation.result) <
                     position_of(plan.rows.front(), equation.result);
  if (plan.swapped) std::swap(plan.rows, plan.columns);
  return plan;
}

std::pair<at::Tensor, at::Tensor> Contraction::matrices(const at::Tensor& a,
                                                        const at::Tensor& b) const {
  return {grouped(swapped ? b : a, swapped ? equation.b : equation.a, {batch, rows, summed}),
          grouped(swapped ? a : b, swapped ? equation.a : equation.b, {batch, summed, columns})};
}

at::Tensor Contraction::view_as_result(const at::Tensor& dense) const {
  DimVector order = batch;
  order.append(rows);
  order.append(columns);
  DimVector stored;
  for (const int64_t label : order) stored.push_back(size_of(label, equation.result, sizes));
  return reorder(dense.view(stored), order, equation.result);
}

}  // namespace hotops::ops::composite
