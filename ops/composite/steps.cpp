#include "ops/composite/steps.h"

#include <ATen/ops/full.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <charconv>

namespace hotops::ops::composite {
namespace {

using Kind = Step::Kind;

struct Word {
  std::string_view name;  ///< One that ends in a colon goes on with an equation or a count.
  Kind kind;
  size_t tensors, numbers, integers;
};

constexpr std::array kWords = {
    Word{"matmul", Kind::kMatmul, 0, 0, 0},
    Word{"baddbmm", Kind::kBaddbmm, 1, 2, 0},
    Word{"einsum:", Kind::kEinsum, 0, 0, 0},
    Word{"scale", Kind::kScale, 0, 1, 0},
    Word{"divide", Kind::kDivide, 0, 1, 0},
    Word{"mul", Kind::kMul, 1, 0, 0},
    Word{"div", Kind::kDiv, 1, 0, 0},
    Word{"add", Kind::kAdd, 1, 0, 0},
    Word{"add_", Kind::kAddInPlace, 1, 0, 0},
    Word{"fill", Kind::kFill, 1, 1, 0},
    Word{"keep", Kind::kKeep, 1, 1, 0},
    Word{"reshape:", Kind::kReshape, 0, 0, 0},
    Word{"to", Kind::kTo, 0, 0, 1},
    Word{"type_as", Kind::kTypeAs, 1, 0, 0},
    Word{"restore:", Kind::kRestore, 0, 0, 0},
    Word{"softmax", Kind::kSoftmax, 0, 0, 1},
};

void expect(bool holds, std::string_view words, const char* problem) {
  TORCH_CHECK_VALUE(holds, "hotops::stepwise_attention: the steps '", words, "' ", problem,
                    "; see docs/composites.md");
}

class Parser {
 public:
  Parser(std::string_view words, at::TensorList tensors, c10::ArrayRef<double> numbers,
         c10::IntArrayRef integers)
      : words_(words), tensors_(tensors), numbers_(numbers), integers_(integers) {}

  std::vector<Step> all() {
    std::vector<Step> steps;
    for (size_t start = 0; start <= words_.size();) {
      const size_t end = std::min(words_.find(' ', start), words_.size());
      steps.push_back(step(words_.substr(start, end - start), steps.size()));
      start = end + 1;
    }
    expect(tensors_.empty() && numbers_.empty() && integers_.empty(), words_,
           "leave operands over");
    return steps;
  }

 private:
  Step step(std::string_view text, size_t index) {
    const size_t colon = text.find(':');
    const std::string_view name =
        colon == std::string_view::npos ? text : text.substr(0, colon + 1);
    const std::string_view rest = text.substr(name.size());
    const auto* word = std::ranges::find(kWords, name, &Word::name);
    expect(word != kWords.end(), words_, "have an unknown word");

    Step step{.kind = word->kind};
    if (word->tensors > 0) step.tensor = take(tensors_, 1).front();
    std::ranges::copy(take(numbers_, word->numbers), step.numbers.begin());
    step.integers = take(integers_, step.kind == Kind::kReshape ? count(rest) : word->integers);
    if (step.kind == Kind::kEinsum) step.equation = rest;
    if (step.kind == Kind::kRestore) {
      step.earlier = count(rest);
      expect(step.earlier < index, words_, "restore the dtype of a step that is yet to come");
    }
    if (step.kind == Kind::kTo) {
      expect(
          step.integers[0] >= 0 && step.integers[0] < static_cast<int>(c10::ScalarType::Undefined),
          words_, "cast to a number that is no dtype");
    }
    return step;
  }

  size_t count(std::string_view text) const {
    size_t number = 0;
    const auto [end, error] =
        std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), number);
    expect(error == std::errc() && end == std::to_address(text.end()), words_,
           "lack a count after a colon");
    return number;
  }

  template <class T>
  c10::ArrayRef<T> take(c10::ArrayRef<T>& list, size_t count) const {
    expect(count <= list.size(), words_, "need more operands");
    return std::exchange(list, list.slice(count)).slice(0, count);
  }

  std::string_view words_;
  at::TensorList tensors_;
  c10::ArrayRef<double> numbers_;
  c10::IntArrayRef integers_;
};

bool is_product(const Step& step) {
  return step.kind == Kind::kMatmul || step.kind == Kind::kBaddbmm || step.kind == Kind::kEinsum;
}

}  // namespace

Steps parse_steps(std::string_view words, at::TensorList tensors, c10::ArrayRef<double> numbers,
                  c10::IntArrayRef integers) {
  const std::vector<Step> all = Parser(words, tensors, numbers, integers).all();
  expect(std::ranges::count_if(all, is_product) == 2 && is_product(all.front()) &&
             is_product(all.back()) && all.back().kind != Kind::kBaddbmm,
         words, "must have a product first, a matmul or an einsum last, and no other product");
  return {all.front(), {all.begin() + 1, all.end() - 1}, all.back()};
}

at::Tensor apply_step(const Step& step, const at::Tensor& scores,
                      c10::ArrayRef<c10::ScalarType> dtypes) {
  const double number = step.numbers[0];
  switch (step.kind) {
    case Kind::kScale:
      return scores.mul(number);
    case Kind::kDivide:
      return scores.div(number);
    case Kind::kMul:
      return scores.mul(step.tensor);
    case Kind::kDiv:
      return scores.div(step.tensor);
    case Kind::kAdd:
      return scores.add(step.tensor);
    case Kind::kAddInPlace:
      return scores.add(step.tensor).to(scores.scalar_type());
    case Kind::kFill:
      return scores.masked_fill(step.tensor, number);
    case Kind::kKeep: {
      // As a tensor, a number beyond the range of the scores' dtype becomes an infinity.
      const auto wide = at::TensorOptions(at::kDouble).device(scores.device());
      return at::where(step.tensor, scores,
                       at::full({}, number, wide).to(at::result_type(scores, number)));
    }
    case Kind::kReshape:
      return scores.reshape(step.integers);
    case Kind::kTo:
      return scores.to(static_cast<c10::ScalarType>(step.integers[0]));
    case Kind::kTypeAs:
      return scores.type_as(step.tensor);
    case Kind::kRestore:
      return scores.to(dtypes[step.earlier]);
    case Kind::kSoftmax:
      return scores.softmax(step.integers[0]);
    default:
      TORCH_INTERNAL_ASSERT(false, "a product is no step of the scores alone");
  }
}

}  // namespace hotops::ops::composite
