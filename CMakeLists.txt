cmake_minimum_required(VERSION 3.25)
project(upflow VERSION 0.1.0 LANGUAGES C CXX)

option(UPFLOW_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(UPFLOW_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" ${PROJECT_IS_TOP_LEVEL})
set(UPFLOW_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined or thread")

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)

add_subdirectory(third_party)
add_subdirectory(graph)
add_subdirectory(backends)
add_subdirectory(scheduler)
add_subdirectory(plugin)
include(cmake/install.cmake)

if(UPFLOW_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
