# Builds python/upflow in the build folder, which can be imported as it is. pyproject.toml makes the wheel.

set(Python_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
option(UPFLOW_BUILD_PYTHON "Build the Python package" ${Python_FOUND})
if(NOT UPFLOW_BUILD_PYTHON)
  return()
elseif(NOT Python_FOUND)
  message(FATAL_ERROR "The Python package needs Python 3.11 or later with its headers: install python3-dev")
endif()
include("${PROJECT_SOURCE_DIR}/third_party/nanobind.cmake")

set(package "${PROJECT_BINARY_DIR}/python/upflow")
nanobind_add_module(upflow_python NB_DOMAIN upflow NB_SUPPRESS_WARNINGS
                    native/arrays.cc native/custom_op.cc native/interpreter.cc native/module.cc native/run.cc
                    native/tensor.cc)
upflow_own_code(upflow_python)
target_link_libraries(upflow_python PRIVATE upflow upflow_dlpack)
target_link_options(upflow_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(upflow_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${package}"
                                               INSTALL_RPATH "$ORIGIN/lib")

# Links, so that an edit needs no build.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/upflow" upflow/*.py* upflow/py.typed upflow/ray
     upflow/_stand_in)
file(MAKE_DIRECTORY "${package}")
foreach(entry IN LISTS entries)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/upflow/${entry}" "${package}/${entry}" SYMBOLIC)
endforeach()
