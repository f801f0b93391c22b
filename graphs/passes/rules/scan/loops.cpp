#include "graphs/passes/rules/scan/loops.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <string>

namespace hotops::graphs::passes::scan {
namespace {

using torch::jit::constant_as;

/// Fewer unrolled steps take no longer than setting up one scan.
constexpr size_t kFewestUnrolled = 8;

bool is_int(const Value* value, int64_t expected) {
  return value->type() == c10::IntType::get() && constant_as<int64_t>(value) == expected;
}

bool is_whole_slice(const Node* node) {
  if (!is_call(node, aten::slice, 5)) return false;  // That of a list has four inputs.
  const auto is = [&](size_t input, int64_t bound) {
    return node->input(input)->mustBeNone() || is_int(node->input(input), bound);
  };
  return is(2, 0) && is(3, std::numeric_limits<int64_t>::max()) && is(4, 1);
}

/// A factor or a term of one step: a slice of `source` along `dim`, or without that, all of it.
struct Slice {
  Value* source = nullptr;
  std::optional<int64_t> dim = std::nullopt;

  bool operator==(const Slice&) const = default;
};

/// What all the steps of a recurrence share.
struct Form {
  Slice gate;
  Slice term;
  bool is_gate_first = true;
  bool is_term_last = true;

  bool operator==(const Form&) const = default;
};

/// Reads one step, and notes the nodes that it is made of.
class Step {
 public:
  /// `is_time` tells this step's index. Without `state`, any tensor may be the state before.
  Step(const Match& match, std::function<bool(Value*)> is_time, Value* state)
      : match_(match), is_time_(std::move(is_time)), state_(state) {}

  /// With `like`, only in that form.
  std::optional<Form> read(Value* result, const std::optional<Form>& like = std::nullopt) {
    for (const bool is_term_last : {true, false}) {
      for (const bool is_gate_first : {true, false}) {
        const std::optional<Form> form = read_in_order(result, is_gate_first, is_term_last);
        if (form && (!like || form == like)) return form;
      }
    }
    return std::nullopt;
  }

  const std::vector<Node*>& nodes() const { return nodes_; }
  Value* state_before() const { return before_; }

 private:
  std::optional<Form> read_in_order(Value* result, bool is_gate_first, bool is_term_last) {
    Node* sum = result->node();
    if (!is_call(sum, aten::add, 3) || !is_int(sum->input(2), 1)) return std::nullopt;
    Node* product = sum->input(is_term_last ? 0 : 1)->node();
    if (!is_call(product, aten::mul, 2)) return std::nullopt;
    nodes_ = {sum, product};
    before_ = product->input(is_gate_first ? 1 : 0);
    const Form form{slice(product->input(is_gate_first ? 0 : 1)),
                    slice(sum->input(is_term_last ? 1 : 0)), is_gate_first, is_term_last};
    const bool is_step = (!state_ || before_ == state_) && form.term.dim && is_tensor(before_) &&
                         is_tensor(form.gate.source) && is_tensor(form.term.source);
    return is_step ? std::optional(form) : std::nullopt;
  }

  /// A traced number promotes otherwise than a tensor does.
  bool is_tensor(const Value* value) const {
    return value->type()->kind() == c10::TypeKind::TensorType && !match_.number(value);
  }

  Slice slice(Value* value) {
    const size_t count = nodes_.size();
    Node* node = past_whole_slices(value)->node();
    if (is_call(node, aten::select, 3) && node->input(1)->type() == c10::IntType::get() &&
        is_time_(node->input(2))) {
      if (const std::optional<int64_t> dim = constant_as<int64_t>(node->input(1))) {
        if (node->output()->uses().size() == 1) {
          nodes_.push_back(node);
          return {past_whole_slices(node->input(0)), dim};
        }
        // One that other code uses too stays, and is taken again where the replacement goes.
        if (!match_.memory->is_written_from(node->input(0), node)) return {node->input(0), dim};
      }
    }
    nodes_.resize(count);
    return {value};
  }

  /// Freezing lets steps share such a slice, which then stays.
  Value* past_whole_slices(Value* value) {
    for (; is_whole_slice(value->node()) && value->uses().size() == 1;
         value = value->node()->input(0))
      nodes_.push_back(value->node());
    return value;
  }

  const Match& match_;
  std::function<bool(Value*)> is_time_;
  Value* state_;
  Value* before_ = nullptr;
  std::vector<Node*> nodes_;
};

/// All that the replacement needs. The number of steps is `length`, or without that, `count`.
struct Recurrence {
  Form form;
  Value* initial;
  Value* last;
  Value* length;
  int64_t count;
  std::vector<Node*> nodes;
};

/// The list is new and empty, and only this loop's one `append` and the `stack` use it.
Node* append_to(const Value* list) {
  if (!is_call(list->node(), prim::ListConstruct, 0) || list->uses().size() != 2) return nullptr;
  for (const torch::jit::Use& use : list->uses()) {
    if (is_call(use.user, aten::append, 2) && use.offset == 0) return use.user;
  }
  return nullptr;
}

std::optional<Recurrence> read_loop(Node* stack, const Match& match) {
  const Value* list = stack->input(0);
  Node* append = append_to(list);
  if (!append || append->output()->hasUses()) return std::nullopt;
  Block* body = append->owningBlock();
  Node* loop = body->owningNode();
  // The inputs are the number of rounds, whether to start, and the one value that is carried.
  if (!loop || !is_call(loop, prim::Loop, 3) || loop->owningBlock() != stack->owningBlock() ||
      list->node()->owningBlock() != stack->owningBlock() || !loop->isBefore(stack) ||
      constant_as<bool>(loop->input(1)) != true || constant_as<bool>(body->outputs()[0]) != true ||
      append->input(1) != body->outputs()[1]) {
    return std::nullopt;
  }
  Step step(match, [&](Value* index) { return index == body->inputs()[0]; }, body->inputs()[1]);
  const std::optional<Form> form = step.read(append->input(1));
  if (!form) return std::nullopt;

  // An attribute that the body reads is the same in each round, as nothing there can set it.
  const auto is_fixed = [&](const Value* value) {
    const Node* node = value->node();
    if (node->kind() == prim::GetAttr) node = node->input()->node();
    return node->owningBlock() != body;
  };
  const auto belongs = [&](Node* node) {
    return node == append || node->kind() == prim::Constant || node->kind() == prim::GetAttr ||
           std::ranges::count(step.nodes(), node) > 0;
  };
  if (!is_fixed(form->gate.source) || !is_fixed(form->term.source) ||
      !std::all_of(body->nodes().begin(), body->nodes().end(), belongs)) {
    return std::nullopt;
  }
  return Recurrence{*form, loop->input(2), loop->output(), loop->input(0), 0, {loop}};
}

std::optional<Recurrence> read_unrolled(Node* stack, const Match& match) {
  Node* list = stack->input(0)->node();
  if (list->kind() != prim::ListConstruct || list->inputs().size() < kFewestUnrolled) {
    return std::nullopt;
  }
  const auto count = static_cast<int64_t>(list->inputs().size());
  Recurrence found{{}, nullptr, list->inputs().back(), nullptr, count, {list}};
  // From the end, since the first step alone may not tell its gate from its state.
  std::optional<Form> form;
  for (int64_t t = count - 1; t >= 0; --t) {
    Step step(
        match, [t](Value* index) { return is_int(index, t); },
        t > 0 ? list->input(t - 1) : nullptr);
    form = step.read(list->input(t), form);
    if (!form) return std::nullopt;
    found.nodes.insert(found.nodes.end(), step.nodes().begin(), step.nodes().end());
    found.initial = step.state_before();
  }
  found.form = *form;
  return found;
}

Value* insert_recurrence(const Recurrence& found, const Match& match) {
  Graph& graph = match.graph();
  const auto outside = [&](Value* value) {
    Node* node = value->node();
    const bool is_in_body = node->owningBlock()->owningNode() == found.nodes.front();
    return is_in_body ? graph.insertGetAttr(node->input(), node->s(c10::attr::name)) : value;
  };
  const Form& form = found.form;
  const std::string product = form.is_gate_first ? "a * h" : "h * a";
  return graph.insert(ours("stepwise_recurrence"),
                      {outside(form.gate.source), outside(form.term.source), found.initial,
                       found.length ? found.length : graph.insertConstant(found.count),
                       c10::IValue(form.gate.dim), c10::IValue(form.term.dim), match["dim"],
                       form.is_term_last ? product + " + b" : "b + " + product});
}

Rule rule(std::string description, std::optional<Recurrence> (*read)(Node*, const Match&)) {
  const Pattern stack = op(aten::stack, {[](Value*, Match&) { return true; }, named("dim", any())});
  const auto pattern = [stack, read](Value* value, Match& match) {
    const std::optional<Recurrence> found =
        stack(value, match) ? read(value->node(), match) : std::nullopt;
    if (!found) return false;
    match.nodes.insert(match.nodes.end(), found->nodes.begin(), found->nodes.end());
    match.operands.insert(match.operands.end(),
                          {found->form.gate.source, found->form.term.source, found->initial});
    match.kept.push_back(found->last);
    return true;
  };
  return {std::move(description), pattern, [read](const Match& match) {
            return insert_recurrence(read(match.root(), match).value(), match);
          }};
}

}  // namespace

std::vector<Rule> loop_rules() {
  return {rule("a loop of a * h + b", read_loop), rule("steps of a * h + b", read_unrolled)};
}

}  // namespace hotops::graphs::passes::scan
