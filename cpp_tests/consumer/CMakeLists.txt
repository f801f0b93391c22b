# A project outside hotops, which registration/python/tests/install/ builds against it.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(hotops 0.1 REQUIRED)

add_executable(call_operators call_operators.cpp)
target_link_libraries(call_operators PRIVATE hotops::ops)

foreach(library ops graphs)
  add_executable(only_link_${library} only_link.cpp)
  target_link_libraries(only_link_${library} PRIVATE hotops::${library})
endforeach()
