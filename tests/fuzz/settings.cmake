# The initial cache of the build folder of `make fuzz`.

set(CMAKE_C_COMPILER clang CACHE STRING "")
set(CMAKE_CXX_COMPILER clang++ CACHE STRING "")
set(UPFLOW_FUZZ ON CACHE BOOL "")
set(UPFLOW_SANITIZE address,undefined,fuzzer-no-link CACHE STRING "")
# An index past a vector's size, or an empty optional, may be memory that AddressSanitizer allows.
set(CMAKE_CXX_FLAGS -D_GLIBCXX_ASSERTIONS CACHE STRING "")
set(UPFLOW_WARNINGS_AS_ERRORS OFF CACHE BOOL "")
