hotops_sources(
  HOST attention.cpp fold.cpp hopper.cpp layout.cpp route.cpp steps.cpp stock.cpp stock_cpu.cpp
       stock_cuda.cpp stock_route.cpp
  HOPPER cuda/backward.cu cuda/forward.cu cuda/mask_summary.cu)
