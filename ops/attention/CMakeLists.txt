hotops_sources(
  HOST attention.cpp hopper.cpp layout.cpp steps.cpp stock.cpp stock_cpu.cpp stock_cuda.cpp
       stock_route.cpp)
