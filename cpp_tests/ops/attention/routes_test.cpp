// The choice of route is plain arithmetic, so it is tested here without a GPU.

#include <gtest/gtest.h>

#include "cpp_tests/ops/plans.h"
#include "ops/attention/route.h"
#include "ops/common/reasons.h"

namespace hotops::ops::attention {
namespace {

Call call_of(int queries, int keys, int key_size = 64, int value_size = 64) {
  return {{2, 8, 1, queries, keys, key_size, value_size}, testing::kH100};
}

TEST(AttentionRoutes, TakeEveryHeadSizeUpTo128AndAnyOrdinaryLengths) {
  for (const Call& call : {call_of(1, 1), call_of(1, 65536), call_of(4096, 77, 8, 128),
                           call_of(131072, 131072, 128, 128)})
    EXPECT_STREQ(why_stock(call), nullptr);
}

TEST(AttentionRoutes, LeaveTheRestToStockAndSayWhy) {
  for (const Call& call : {call_of(512, 512, 132, 64), call_of(512, 512, 64, 256),
                           call_of(1, 65537), call_of(65537, 77)})
    EXPECT_STREQ(why_stock(call), reasons::kInput);
  Call call = call_of(512, 512);
  call.tensor_cores = Switch::kNever;
  EXPECT_STREQ(why_stock(call), reasons::kSwitch);
  call.gpu.has_hopper_kernels = false;
  EXPECT_STREQ(why_stock(call), reasons::kDevice);
}

TEST(AttentionRoutes, LeaveManyTinyGroupedHeadsToStockUnlessForced) {
  Call call = call_of(4, 4);
  call.sizes.batches = 2000;
  EXPECT_STREQ(why_stock(call), nullptr);
  call.sizes.group = 4;
  EXPECT_STREQ(why_stock(call), reasons::kSize);
  call.tensor_cores = Switch::kAlways;
  EXPECT_STREQ(why_stock(call), nullptr);
}

}  // namespace
}  // namespace hotops::ops::attention
