# Somebody else's project, with its own protobuf and TBB. It fetches Upflow from UPFLOW_URL, or else finds it installed.
cmake_minimum_required(VERSION 3.25)
project(host LANGUAGES CXX)

if(UPFLOW_URL)
  include(FetchContent)
  FetchContent_Declare(upflow GIT_REPOSITORY "${UPFLOW_URL}" GIT_TAG "${UPFLOW_COMMIT}")
  FetchContent_MakeAvailable(upflow)
else()
  find_package(upflow 0.1 REQUIRED)
endif()
find_package(Protobuf REQUIRED)
find_package(TBB REQUIRED)

add_executable(host host.cc)
target_compile_features(host PRIVATE cxx_std_17)
target_link_libraries(host PRIVATE upflow::upflow protobuf::libprotobuf TBB::tbb)
set_target_properties(host PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS host DESTINATION bin)
