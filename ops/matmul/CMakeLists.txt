hotops_sources(
  HOST hopper.cpp matmul.cpp route.cpp stock.cpp
  PLANS cuda/plan.cpp
  HOPPER cuda/matmul.cu)
