#include "ops/composite/rms_steps.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/composite/route.h"

namespace hotops::ops::composite {
namespace {

struct NamedDtype {
  std::string_view name;
  c10::ScalarType dtype;
};

constexpr std::array kDtypes = {
    NamedDtype{"float32", c10::kFloat}, NamedDtype{"bfloat16", c10::kBFloat16},
    NamedDtype{"float16", c10::kHalf}, NamedDtype{"float64", c10::kDouble}};

/// Takes `text` up to the first `separator`, or whole.
std::string_view take_until(char separator, std::string_view& text) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

}  // namespace

RmsSteps::RmsSteps(const char* name, std::string_view words, c10::ScalarType dtype,
                   at::Tensor weight, double eps)
    : cast_(dtype), squares_(dtype), weight_(std::move(weight)), eps_(eps) {
  const auto expect = [&](bool holds, const char* problem) {
    TORCH_CHECK_VALUE(holds, name, ": the steps '", words, "' ", problem,
                      "; see docs/composites.md");
  };
  const auto dtype_named = [&](std::string_view text) {
    const auto* found = std::ranges::find(kDtypes, text, &NamedDtype::name);
    expect(found != kDtypes.end(),
           "name a dtype that is none of float16, bfloat16, float32 and float64");
    return found->dtype;
  };
  std::string_view rest = words;
  std::string_view word = take_until(' ', rest);
  if (word.starts_with("to:")) {
    cast_ = squares_ = dtype_named(word.substr(3));
    word = take_until(' ', rest);
  }
  const std::string_view root = take_until(':', word);
  expect(root == "rsqrt" || root == "sqrt", "lack rsqrt or sqrt at their start");
  divides_ = root == "sqrt";
  if (!word.empty()) squares_ = dtype_named(word);

  int products = 0;
  while (!rest.empty()) {
    word = take_until(' ', rest);
    if (word == "mul" || word == "rmul") {
      tail_.push_back({word == "mul" ? Step::Kind::kTimesWeight : Step::Kind::kWeightTimes});
      ++products;
    } else {
      expect(word == "restore" || word.starts_with("to:"), "have an unknown word");
      tail_.push_back({Step::Kind::kCast, word == "restore" ? dtype : dtype_named(word.substr(3))});
    }
  }
  expect(products == (weight_.defined() ? 1 : 0),
         "must have one mul or rmul if there is a weight, and else none");
}

std::optional<RmsSteps::Share> RmsSteps::share_of_one_call(c10::ScalarType dtype, int64_t width,
                                                           c10::Device device,
                                                           bool may_take_weight) const {
  const bool is_narrow = dtype == c10::kHalf || dtype == c10::kBFloat16;
  const auto is_exact = [&](c10::ScalarType step) {
    return step == dtype || (is_narrow && step == c10::kFloat);
  };
  // Squares in float16 overflow from 256 on, and the kernel's do not.
  if (std::ranges::count(kDtypes, dtype, &NamedDtype::dtype) == 0 || !is_exact(cast_) ||
      !is_exact(squares_) || squares_ == c10::kHalf) {
    return std::nullopt;
  }
  const auto takes_weight = [&] {
    return may_take_weight && is_ordinary(weight_) && weight_.scalar_type() == dtype &&
           weight_.device() == device && weight_.sizes().equals({width});
  };
  Share share;
  c10::ScalarType current = c10::promoteTypes(cast_, squares_);
  std::optional<Share> largest = current == dtype ? std::optional(share) : std::nullopt;
  for (const Step& step : tail_) {
    const bool is_cast = step.kind == Step::Kind::kCast;
    if (is_cast ? !is_exact(step.dtype) : !takes_weight()) break;
    if (is_cast) current = step.dtype;
    share = {share.steps + 1, share.has_weight || !is_cast};
    if (current == dtype) largest = share;
  }
  return largest;
}

at::Tensor RmsSteps::normalize(const at::Tensor& x) const {
  const at::Tensor rows = x.to(cast_);
  // With a floating exponent, this also takes the integers that such code takes.
  const at::Tensor power = rows.to(squares_).pow(2.0).mean(-1, /*keepdim=*/true).add(eps_);
  return divides_ ? rows.div(power.sqrt()) : rows.mul(power.rsqrt());
}

at::Tensor RmsSteps::finish(at::Tensor normalized, Share done) const {
  for (const Step& step : c10::ArrayRef<Step>(tail_).slice(done.steps)) {
    normalized = step.kind == Step::Kind::kCast          ? normalized.to(step.dtype)
                 : step.kind == Step::Kind::kTimesWeight ? normalized.mul(weight_)
                                                         : weight_.mul(normalized);
  }
  return normalized;
}

}  // namespace hotops::ops::composite
