target_sources(hotops PRIVATE grouped.cpp layers.cpp products.cpp stepwise.cpp)
