target_sources(hotops PRIVATE grouped.cpp layers.cpp linears.cpp loops.cpp norms.cpp products.cpp stepwise.cpp)
