hotops_sources(HOST contraction.cpp fold.cpp packing.cpp route.cpp steps.cpp)
