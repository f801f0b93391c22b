#include "graphs/passes/rules/attention/written_out.h"

#include <algorithm>
#include <string>

#include "graphs/passes/rules/attention/spellings.h"

namespace hotops::graphs::passes::attention {
namespace {

using torch::jit::constant_as;

/// Either term of a sum may be the scores, and this keeps the search short.
constexpr int kMostVisits = 64;

/// A word, and its operands as the graph has them.
struct Step {
  std::string word;
  Value* tensor = nullptr;
  std::vector<Value*> numbers = {};
  Value* integers = nullptr;  ///< An int, or a list of `length` of them.
  size_t length = 0;
  bool negates = false;  ///< The step takes `logical_not(tensor)`.
  Value* result = nullptr;
};

/// a @ b in any of its spellings, stock or already ours, and then `addend` added if there is one.
struct Product {
  Step step;
  Value* a;
  Value* b;
  Value* addend = nullptr;
  bool is_batched = false;  ///< The operands have three dims.
};

bool has_type(const Value* value, c10::TypeKind kind) { return value->type()->kind() == kind; }
bool is_int(const Value* value) { return has_type(value, c10::TypeKind::IntType); }
bool is_float(const Value* value) { return has_type(value, c10::TypeKind::FloatType); }

std::optional<Product> einsum_of(Value* equation, Value* a, Value* b) {
  std::optional<std::string> text = constant_as<std::string>(equation);
  if (!text) return std::nullopt;
  std::erase(*text, ' ');
  return Product{{"einsum:" + *text}, a, b};
}

std::optional<Product> baddbmm_of(Value* bias, Value* a, Value* b, Value* beta, Value* alpha) {
  if (bias->mustBeNone()) return Product{{"matmul"}, a, b, nullptr, true};
  const auto is_real = [](const Value* value) { return is_int(value) || is_float(value); };
  if (!is_tensor(bias) || !is_real(beta) || !is_real(alpha)) return std::nullopt;
  return Product{{"baddbmm", bias, {beta, alpha}}, a, b, nullptr, true};
}

std::optional<Product> product_of(Node* node) {
  static const Symbol kMatmul = ours("matmul");
  static const Symbol kBmm = ours("bmm");
  const at::ArrayRef<Value*> in = node->inputs();
  if (is_call(node, aten::matmul, 2)) return Product{{"matmul"}, in[0], in[1]};
  if (is_call(node, aten::bmm, 2)) return Product{{"matmul"}, in[0], in[1], nullptr, true};
  if (is_call(node, aten::baddbmm, 5)) return baddbmm_of(in[0], in[1], in[2], in[3], in[4]);
  if (node->kind() == kBmm) return baddbmm_of(in[2], in[0], in[1], in[3], in[4]);
  if (is_einsum(node) && is_call(in[1]->node(), prim::ListConstruct, 2)) {
    return einsum_of(in[0], in[1]->node()->input(0), in[1]->node()->input(1));
  }
  if (node->kind() == kMatmul && constant_as<std::string>(in[3]) == "none" &&
      (in[2]->mustBeNone() || is_tensor(in[2]))) {
    return Product{{"matmul"}, in[0], in[1], in[2]->mustBeNone() ? nullptr : in[2]};
  }
  return std::nullopt;
}

/// What has been read so far, from the result backwards.
struct Reading {
  Match match;
  std::vector<Step> steps = {};
  Value* query = nullptr;
  Value* key = nullptr;
  Value* value = nullptr;
  bool key_is_transposed = false;
  Value* addend = nullptr;  ///< What a `matmul` of ours had added to the result.
  bool has_softmax = false;

  void take(Node* node) {
    match.nodes.push_back(node);
    if (is_einsum(node)) match.nodes.push_back(node->input(1)->node());
  }
};

/// A way to read a node: as these steps, last first, applied to `scores`.
struct Link {
  Value* scores;
  std::vector<Step> steps;
  Node* also = nullptr;  ///< Another node that the steps stand for.
};

/// Steps that may come after the softmax as well as before it.
std::vector<Link> casts_and_reshapes(Node* node, const Match& match) {
  const at::ArrayRef<Value*> in = node->inputs();
  if (is_call(node, aten::contiguous, 2)) return {{in[0], {}}};
  if (is_call(node, aten::type_as, 2)) return {{in[0], {{"type_as", in[1]}}}};
  if (is_call(node, aten::to, 5) && is_int(in[1]) && in[4]->mustBeNone()) {
    return {{in[0], {{.word = "to", .integers = in[1]}}}};
  }
  if (is_call(node, aten::view, 2) || is_call(node, aten::reshape, 2)) {
    if (const std::optional<size_t> length = length_of(in[1], match)) {
      const std::string word = "reshape:" + std::to_string(*length);
      return {{in[0], {{.word = word, .integers = in[1], .length = *length}}}};
    }
  }
  return {};
}

std::vector<Link> softmax(Node* node) {
  const at::ArrayRef<Value*> in = node->inputs();
  if (!is_call(node, aten::softmax, 3) || !is_int(in[1])) return {};
  const Step step{.word = "softmax", .integers = in[1]};
  if (in[2]->mustBeNone()) return {{in[0], {step}}};
  if (!is_int(in[2])) return {};
  return {{in[0], {step, {.word = "to", .integers = in[2]}}}};
}

/// An integer factor is no number here: its product with integers would wrap around.
std::vector<Link> scalings(Node* node, const Match& match) {
  const at::ArrayRef<Value*> in = node->inputs();
  const bool divides = is_call(node, aten::div, aten::div_, 2);
  if ((!divides && !is_call(node, aten::mul, aten::mul_, 2)) || !is_tensor(in[0])) return {};
  const std::optional<c10::Scalar> known = match.number(in[1]);
  if (is_float(in[1]) || (known && known->isFloatingPoint()) ||
      (divides && (known || is_int(in[1])))) {
    return {{in[0], {{.word = divides ? "divide" : "scale", .numbers = {in[1]}}}}};
  }
  if (!is_tensor(in[1])) return {};
  if (node->kind() == aten::div) return {{in[0], {{"div", in[1]}}}};
  if (node->kind() == aten::mul) return {{in[0], {{"mul", in[1]}}}, {in[1], {{"mul", in[0]}}}};
  return {};
}

std::vector<Link> sums(Node* node, Match& match) {
  const at::ArrayRef<Value*> in = node->inputs();
  if (!is_call(node, aten::add, aten::add_, 3) || !is_tensor(in[0]) || !is_tensor(in[1]) ||
      !number(1)(in[2], match)) {
    return {};
  }
  if (node->kind() == aten::add_) return {{in[0], {{"add_", in[1]}}}};
  return {{in[0], {{"add", in[1]}}}, {in[1], {{"add", in[0]}}}};
}

std::vector<Link> fills(Node* node, const Match& match) {
  const at::ArrayRef<Value*> in = node->inputs();
  const auto is_fill = [&](Value* value) { return is_float(value) || fill_value(value, match); };
  if (is_call(node, aten::masked_fill, aten::masked_fill_, 3) && is_fill(in[2])) {
    Node* source = in[1]->node();
    const bool is_expanded = is_call(source, aten::expand_as, 2) && source->input(1) == in[0];
    return {{in[0],
             {{"fill", is_expanded ? source->input(0) : in[1], {in[2]}}},
             is_expanded ? source : nullptr}};
  }
  if (!is_call(node, aten::where, 3)) return {};
  for (const size_t side : {1, 2}) {
    // With an int, `where` would keep integer scores integers.
    Value* other = in[3 - side];
    if (!is_tensor(in[side]) || is_int(other) || !is_fill(other)) continue;
    return {
        {in[side], {{.word = "keep", .tensor = in[0], .numbers = {other}, .negates = side == 2}}}};
  }
  return {};
}

std::vector<Link> links_of(Node* node, Reading& reading) {
  std::vector<Link> links = casts_and_reshapes(node, reading.match);
  if (links.empty() && !reading.has_softmax) return softmax(node);
  if (links.empty()) links = scalings(node, reading.match);
  if (links.empty()) links = sums(node, reading.match);
  return links.empty() ? fills(node, reading.match) : links;
}

/// Only a key that is transposed is known to be no vector.
bool is_transposed(const Value* value, const Match& match) {
  const Node* node = value->node();
  if (node->kind() == aten::contiguous) return is_transposed(node->input(0), match);
  const auto dims = swapped_dims(node);
  return node->kind() == aten::mT ||
         (dims && dims->first != dims->second && *dims != std::pair<int64_t, int64_t>(-1, 0)) ||
         (is_call(node, aten::permute, 2) && length_of(node->input(1), match) >= 2);
}

bool read_first_product(Node* node, const Product& product, Reading& reading) {
  reading.query = product.a;
  reading.key = product.b;
  reading.key_is_transposed = !product.step.word.starts_with("einsum");
  if (reading.key_is_transposed && !product.is_batched &&
      !is_transposed(product.b, reading.match)) {
    return false;
  }
  reading.take(node);
  if (product.addend) {
    reading.steps.push_back({.word = "add", .tensor = product.addend, .result = node->output()});
  }
  reading.steps.push_back(product.step);
  if (!product.addend) reading.steps.back().result = node->output();

  // Repeated heads must be the operator's own operand, for the rule that spares their copy.
  Node* source = product.b->node();
  const auto dims = swapped_dims(source);
  using Dims = std::pair<int64_t, int64_t>;
  if (reading.key_is_transposed && (dims == Dims(-2, -1) || dims == Dims(2, 3)) &&
      is_repeated(source->input(0), reading.match) && product.b->uses().size() == 1 &&
      source->owningBlock() == node->owningBlock()) {
    reading.take(source);
    reading.key = source->input(0);
    reading.key_is_transposed = false;
  }
  return true;
}

bool read_scores(Value* scores, Reading& reading, int& visits) {
  if (++visits > kMostVisits) return false;
  Node* node = take_dropouts(scores, reading.match)->node();
  if (const std::optional<Product> product = product_of(node)) {
    return reading.has_softmax && read_first_product(node, *product, reading);
  }
  for (Link& link : links_of(node, reading)) {
    Reading further = reading;
    further.take(node);
    if (link.also) further.take(link.also);
    further.has_softmax |= node->kind() == aten::softmax;
    if (!link.steps.empty()) link.steps.front().result = node->output();
    further.steps.insert(further.steps.end(), link.steps.begin(), link.steps.end());
    if (read_scores(link.scores, further, visits)) {
      reading = std::move(further);
      return true;
    }
  }
  return false;
}

/// `type_as(scores)` needs only the dtype that those had.
void refer_to_earlier_steps(std::vector<Step>& steps) {
  for (Step& step : steps) {
    if (step.word != "type_as") continue;
    const auto source = std::ranges::find(steps, step.tensor, &Step::result);
    if (source == steps.end()) continue;
    step.word = "restore:" + std::to_string(source - steps.begin());
    step.tensor = nullptr;
  }
}

/// Loading a model drops the writes that seem unread, and so those that are read only through an
/// alias that no schema declares. It keeps all writes to a tensor that was put in a list.
bool unlists_a_written_tensor(const Match& match) {
  return std::ranges::any_of(match.nodes, [&](Node* node) {
    const auto is_written = [&](const Value* value) {
      return match.memory->is_written_from(value, node);
    };
    return node->kind() == prim::ListConstruct && std::ranges::any_of(node->inputs(), is_written);
  });
}

std::optional<Reading> read(Value* result, const Match& start) {
  const std::optional<Product> last = product_of(result->node());
  if (!last || last->step.word == "baddbmm") return std::nullopt;
  Reading reading{.match = {.weights = start.weights, .memory = start.memory},
                  .steps = {last->step},
                  .value = last->b,
                  .addend = last->addend};
  reading.take(result->node());
  int visits = 0;
  if (!read_scores(last->a, reading, visits)) return std::nullopt;
  std::ranges::reverse(reading.steps);
  refer_to_earlier_steps(reading.steps);

  std::vector<Value*>& operands = reading.match.operands;
  operands = {reading.query, reading.key, reading.value, reading.addend};
  for (const Step& step : reading.steps) operands.push_back(step.tensor);
  std::erase(operands, nullptr);
  return reading;
}

Value* as_float(Value* value, const Match& match) {
  if (is_float(value)) return value;
  Graph& graph = match.graph();
  if (const std::optional<double> fill = fill_value(value, match))
    return graph.insertConstant(*fill);
  const std::optional<c10::Scalar> known = match.number(value);
  return known ? graph.insertConstant(known->toDouble()) : graph.insert(aten::Float, {value});
}

}  // namespace

bool is_written_out(Value* result, Match& match) {
  std::optional<Reading> reading = read(result, match);
  if (!reading || unlists_a_written_tensor(reading->match)) return false;
  match = std::move(reading->match);
  return true;
}

Value* build_stepwise(const Match& match) {
  Graph& graph = match.graph();
  const std::optional<Reading> reading = read(match.root()->output(), match);
  TORCH_INTERNAL_ASSERT(reading);
  std::vector<std::string> words;
  std::vector<Value*> tensors;
  std::vector<Value*> numbers;
  std::vector<Value*> integers;
  for (const Step& step : reading->steps) {
    words.push_back(step.word);
    if (step.tensor) {
      tensors.push_back(step.negates ? graph.insert(aten::logical_not, {step.tensor})
                                     : step.tensor);
    }
    for (Value* value : step.numbers) numbers.push_back(as_float(value, match));
    if (step.integers && is_int(step.integers)) integers.push_back(step.integers);
    for (size_t i = 0; i < step.length; ++i) integers.push_back(element_of(step.integers, i));
  }
  const auto list = [&](const c10::TypePtr& type, const std::vector<Value*>& elements) {
    return graph.insertNode(graph.createList(type, elements))->output();
  };
  Value* key = reading->key;
  if (reading->key_is_transposed) key = graph.insert(aten::transpose, {key, -2, -1});
  const bool keeps_strides = reading->addend || !has_unseen_strides(match.root()->output(), match);
  Value* result =
      graph.insert(ours("stepwise_attention"),
                   {reading->query, key, reading->value, c10::Join(" ", words),
                    list(c10::TensorType::get(), tensors), list(c10::FloatType::get(), numbers),
                    list(c10::IntType::get(), integers)},
                   {{"keep_strides", keeps_strides}});
  return reading->addend ? graph.insert(aten::add, {result, reading->addend}) : result;
}

}  // namespace hotops::graphs::passes::attention
