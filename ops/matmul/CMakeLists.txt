hotops_sources(
  HOST batch.cpp fused.cpp hopper.cpp matmul.cpp route.cpp stock.cpp
  HOPPER cuda/fused.cu cuda/matmul.cu)
