#include <gtest/gtest.h>
#include <torch/library.h>

#include "cpp_tests/graphs/passes/models.h"
#include "hotops/optimize.h"

namespace hotops::testing {
namespace {

TORCH_LIBRARY(careless, library) {
  library.def("bump(Tensor x) -> Tensor", [](const at::Tensor& x) { return x.add_(1).clone(); });
}

TEST(Effects, NothingMovesAcrossAWriteToAnOperand) {
  const auto around = [](const std::string& before, const std::string& between) {
    return RewriteCase{before + "\ns = torch.sigmoid(x)\n" + between + "\nreturn x * s, y", ""};
  };
  expect_rewrites({
      around("", "x.add_(1)"),
      around("", "y.add_(1)"),  // The caller may pass one tensor twice.
      around("x = x.clone()\ny = x[0]", "y.zero_()"),
      around("x = x.clone()", "torch.add(y, y, out=x)"),
      around("x = x.clone()\nz = [x]", "z[0].add_(1)"),
      around("x = x.clone()", "x.t_()"),
      around("x = x.clone()", "if k > 0:\n  x.add_(1)"),
      around("x = x.clone()", "for i in range(k):\n  x.add_(1)"),
      {"p = x * m\nm.fill_(1)\nreturn p.cumsum(0)", "cumsum"},
      {"p = x @ y\nx.zero_()\nreturn p + y", "matmul"},
  });
}

TEST(Effects, AliasesThatNoSchemaDeclaresCount) {
  const auto through = [](const std::string& alias) {
    return RewriteCase{
        "x = x.clone()\n" + alias + "\ns = torch.sigmoid(x)\ny.add_(1)\nreturn x * s, y", ""};
  };
  expect_rewrites({
      through("y = torch.dropout(x, 0.5, k < 0)"),
      through("y = x.type_as(y)"),
      through("y = torch.einsum('ij->ji', [x])"),
      through("y = torch.broadcast_tensors([x, y])[0]"),
      through("y = torch._unsafe_view(x, [16])"),
      through("y = y.clone()\ny.set_(x)"),
      // From the second round on, a and b are one tensor.
      {"a = x.clone()\nb = y.clone()\nfor i in range(k + 2):\n  s = torch.sigmoid(a)\n"
       "  b.add_(1)\n  a = a * s\n  b = a\nreturn a, b",
       ""},
  });
}

TEST(Effects, WritesThatNoSchemaDeclaresCount) {
  const auto around = [](const std::string& call, const std::string& calls = "") {
    return RewriteCase{"a = x[0].clone()\nv = torch.ones_like(a)\ng = torch.sigmoid(a)\nn = " +
                           call + "\nreturn a * g, n",
                       calls};
  };
  expect_rewrites({
      around("torch.native_batch_norm(y, None, None, a, v, True, 0.5, 1e-5)[0]"),
      around("torch.native_batch_norm(y, None, None, v, a, k > 0, 0.5, 1e-5)[0]"),
      around("torch.batch_norm(y, None, None, a, v, True, 0.5, 1e-5, False)"),
      around("torch._batch_norm_impl_index(y, None, None, a, v, True, 0.5, 1e-5, False)[0]"),
      around("torch.instance_norm(y[None], None, None, a, v, True, 0.5, 1e-5, False)"),
      around("torch.batch_norm_update_stats(y, a, v, 0.5)[0]"),
      around("torch._no_grad_embedding_renorm_(a[None], m[0].long() * 0, 0.1, 2.0)"),
      around("careless.bump(a)"),
      around("torch.batch_norm(y, None, None, a, v, False, 0.5, 1e-5, False)", "swish"),
      around("torch.batch_norm(y, a, None, None, None, True, 0.5, 1e-5, False)", "swish"),
  });
}

TEST(Effects, WritesElsewhereStandAndDoNotHinder) {
  expect_rewrites({
      {"z = x.clone()\nz.add_(1)\nreturn z * torch.sigmoid(z)", "swish"},
      {"z = x * torch.sigmoid(x)\nx.add_(1)\nreturn z.add_(x)", "swish"},
      {"z = x + y\ns = torch.sigmoid(x)\nz.add_(x)\nreturn x * s, z", "swish"},
      {"s = torch.silu(x)\nu = torch.linear(x, self.w)\nu += self.b\nreturn s * u",
       "linear swiglu"},
  });
}

TEST(Effects, ALaterWriteDoesNotSpoilTheBackwardPass) {
  for (const char* body : {"z = torch.silu(x) * self.w\nx.add_(1)\nreturn z",
                           "z = self.w.masked_fill(~m, 0).cumsum(1)\nm.fill_(1)\nreturn z"}) {
    const auto gradient = [&](bool rewrite) {
      Module model = model_with(forward_source(body));
      if (rewrite) graphs::optimize(model);
      model.forward(forward_inputs(at::kFloat)).toTensor().sum().backward();
      return model.attr("w").toTensor().grad();
    };
    expect_same(gradient(true), gradient(false));
  }
}

TEST(Effects, RewritesStayInsideTheirBlock) {
  expect_rewrites({
      {"if k > 5:\n  x = torch.linear(x, self.w[:, :3])\nreturn x", "linear"},
      {"for i in range(k + 1):\n  if i > 0:\n    x = x * torch.sigmoid(x)\nreturn x", "swish"},
      {"s = torch.sigmoid(x)\nfor i in range(k + 1):\n  y = x * s\n  x.add_(1)\nreturn y", ""},
      {"p = x @ y\nif k > 0:\n  y = torch.relu(p)\nreturn y", "matmul"},
  });
}

}  // namespace
}  // namespace hotops::testing
