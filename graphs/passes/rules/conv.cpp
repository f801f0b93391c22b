// Convolutions become ours, and take in the batch norm, the residual and the activation that follow
// them. Max pooling, which slides the same windows, becomes ours too.
#include "graphs/passes/engine/pass.h"
#include "graphs/passes/rules/conv/bookkeeping.h"
#include "graphs/passes/rules/conv/layout.h"

namespace hotops::graphs::passes::conv {
namespace {

using torch::jit::NamedValue;

const Symbol kBlock = ours("conv_block");

Value* build_block(const Match& match) {
  const at::ArrayRef<Value*> in = match.root()->inputs();
  std::vector<NamedValue> settings;
  for (const char* name :
       {"allow_tf32", "benchmark", "deterministic", "output_padding", "padding_name"}) {
    if (match[name]) settings.emplace_back(name, match[name]);
  }
  Value* const padding =
      match["padding_name"] ? match.graph().insertConstant(std::vector<int64_t>{0}) : in[4];
  return match.graph().insert(
      kBlock, {in[0], in[1], in[2], in[3], padding, match["dilation"], match["groups"]}, settings);
}

Pattern traced(bool is_transposed, const Pattern& output_padding) {
  return op(aten::_convolution, {any(), any(), any(), any(), any(), named("dilation", any()),
                                 constant(is_transposed), output_padding, named("groups", any()),
                                 named("benchmark", any()), named("deterministic", any()),
                                 /*cudnn_enabled=*/constant(true), named("allow_tf32", any())});
}

Pattern convolution() {
  const Pattern padding = either(
      {typed(c10::ListType::ofInts()), named("padding_name", typed(c10::StringType::get()))});
  const std::vector<Pattern> inputs = {
      any(), any(), any(), any(), padding, named("dilation", any()), named("groups", any())};
  return either({op(aten::conv1d, inputs), op(aten::conv2d, inputs), op(aten::conv3d, inputs),
                 op(aten::_convolution_mode, inputs), traced(false, any())});
}

Pattern transposed_convolution() {
  const Pattern output_padding = named("output_padding", any());
  std::vector<Pattern> inputs(5, any());
  inputs.insert(inputs.end(), {output_padding, named("groups", any()), named("dilation", any())});
  return either({op(aten::conv_transpose1d, inputs), op(aten::conv_transpose2d, inputs),
                 op(aten::conv_transpose3d, inputs), traced(true, output_padding)});
}

/// A block that has none of these steps yet, and no activation.
Pattern block_without(const std::vector<std::string>& steps) {
  std::vector<std::pair<std::string, Pattern>> inputs = {{"activation", constant("none")}};
  for (const std::string& step : steps) inputs.emplace_back(step, none());
  return named("block", op_with(kBlock, inputs));
}

Pattern normed(const Pattern& y, const Pattern& training) {
  return op(aten::batch_norm, {y, named("norm_weight", any()), named("norm_bias", any()),
                               named("running_mean", typed(c10::TensorType::get())),
                               named("running_var", typed(c10::TensorType::get())), training, any(),
                               named("eps", any()), /*cudnn_enabled=*/constant(true)});
}

Pattern added(const Pattern& y) {
  const Pattern residual = tensor("residual");
  return named("sum", either({op_or_in_place(aten::add, {y, residual, number(1)}),
                              op(aten::add, {residual, y, number(1)})}));
}

/// Each spelling names the result after its activation.
Pattern activated(const Pattern& y) {
  const Pattern slope = named("negative_slope", satisfying([](const Value* value, const Match&) {
                                return value->type() == c10::FloatType::get();
                              }));
  return either({
      named("relu", op_or_in_place(aten::relu, {y})),
      named("swish", either({op_or_in_place(aten::silu, {y}), op(ours("swish"), {y, number(1)})})),
      named("relu6", either({op_or_in_place(aten::relu6, {y}),
                             op_or_in_place(aten::hardtanh, {y, number(0), number(6)})})),
      named("hardswish", op_or_in_place(aten::hardswish, {y})),
      named("leaky_relu", op_or_in_place(aten::leaky_relu, {y, slope})),
      named("gelu", op_or_in_place(aten::gelu, {y, constant("none")})),
      named("gelu_tanh", op_or_in_place(aten::gelu, {y, constant("tanh")})),
  });
}

/// The block, with whichever of the steps above were matched.
Value* build_longer(const Match& match) {
  std::vector<NamedValue> changes;
  for (const char* name : {"running_mean", "running_var", "norm_weight", "norm_bias", "eps",
                           "scale", "shift", "residual", "negative_slope"}) {
    if (match[name]) changes.emplace_back(name, match[name]);
  }
  if (match["sum"]) {
    const Node* sum = producer_of(match["sum"]);
    changes.emplace_back(
        "addition", sum->input(0) == match["residual"] ? "radd" : sum->kind().toUnqualString());
  }
  for (const char* name :
       {"relu", "swish", "relu6", "hardswish", "leaky_relu", "gelu", "gelu_tanh"}) {
    if (match[name]) changes.emplace_back("activation", name);
  }
  return insert_changed_call(producer_of(match["block"]), changes);
}

/// A norm whose flag is known only at run time gets a branch, behind which no further step could
/// join it. So this rule is late, and takes them all at once.
Rule scripted_norm_rule(const Pattern& bare) {
  const Pattern flag = [](Value* value, Match& match) {
    if (value->node()->kind() == prim::Constant || (match.training && match.training != value))
      return false;
    match.training = value;
    return true;
  };
  const Pattern norm = normed(bare, flag);
  const Pattern sum = either({added(norm), norm});
  const Pattern steps = either({activated(sum), sum});
  return {"scripted batch norm after a convolution",
          [steps](Value* value, Match& match) {
            return steps(value, match) && take_bookkeeping(producer_of(match["block"]), match);
          },
          build_longer, /*is_late=*/true};
}

/// Late, since it needs the whole network in its final form.
Rule layout_rule() {
  const Pattern block = op_with(kBlock, {{"any_layout", constant(false)}});
  return {
      "a network in any layout",
      [block](Value* value, Match& match) {
        return block(value, match) && starts_a_network(match.root()) &&
               has_unseen_layout(value, match);
      },
      [](const Match& match) { return insert_changed_call(match.root(), {{"any_layout", true}}); },
      /*is_late=*/true};
}

std::vector<Rule> rules() {
  const Pattern bare = block_without({"running_mean", "running_var", "scale", "shift", "residual"});
  const Pattern scaled = op(aten::mul, {bare, tensor("scale")});
  return {
      {"convolution", convolution(), build_block},
      {"transposed convolution", transposed_convolution(), build_block},
      {"batch norm after a convolution", normed(bare, constant(false)), build_longer},
      {"scale and shift after a convolution", op(aten::add, {scaled, tensor("shift"), number(1)}),
       build_longer},
      {"residual after a convolution", added(block_without({"residual"})), build_longer},
      {"activation after a convolution", activated(block_without({})), build_longer},
      scripted_norm_rule(bare),
      layout_rule(),
      {"max_pool2d", op(aten::max_pool2d, std::vector(6, any())),
       [](const Match& match) { return insert_same_call(ours("max_pool2d"), match.root()); }},
  };
}

// After the gates, which save more, and the linear pass, which takes the sums that only add a bias.
const RegisteredPass kPass({.name = "conv", .order = 45, .rules = rules()});

}  // namespace
}  // namespace hotops::graphs::passes::conv
