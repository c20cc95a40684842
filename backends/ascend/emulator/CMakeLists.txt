# Builds one root folder per chip and CANN release. Each holds a core library with all the state and, under CANN's
# file names, thin libraries that export exactly what the headers of ../cann give to that library.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/root\\.cc$")
add_library(upflow_emulator_objects OBJECT ${sources})
upflow_own_code(upflow_emulator_objects)
target_link_libraries(upflow_emulator_objects PUBLIC upflow_base Threads::Threads)

# Only the loops of math/ repay the time that optimising takes.
list(FILTER sources EXCLUDE REGEX "/math/[a-z_]+\\.cc$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)

add_custom_target(upflow_ascend_emulator ALL)

# The functions that `header` declares, as CANN release `major` has them.
function(upflow_declared_functions variable header major)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
  file(READ "${header}" text)
  if(major LESS 9)
    string(REGEX REPLACE "// Absent from CANN 8\\.1.*" "" text "${text}")
  endif()
  string(REGEX REPLACE "//[^\n]*|using [^;]*;" "" text "${text}")
  string(REGEX REPLACE "aclnnLaunch ([A-Za-z0-9]+);" " \\1(" text "${text}")
  string(REGEX MATCHALL "(acl|upflow_emu_)[A-Za-z0-9_]+\\(" names "${text}")
  list(TRANSFORM names REPLACE "\\(" "")
  set(${variable} ${names} PARENT_SCOPE)
endfunction()

# upflow_emulator_library(<file name> <header>...), inside upflow_emulator_root().
# Each symbol is an ifunc that resolves into the core, so dlsym finds a function only in the library that owns it.
function(upflow_emulator_library name)
  set(text "typedef void (*function)(void);\nfunction ${find}(const char* name);\n")
  foreach(header IN LISTS ARGN)
    upflow_declared_functions(functions "${CMAKE_CURRENT_SOURCE_DIR}/../${header}.h" ${major})
    foreach(function IN LISTS functions)
      string(APPEND text "static function find_${function}(void) { return ${find}(\"${function}\"); }\n"
                         "void ${function}(void) __attribute__((ifunc(\"find_${function}\")));\n")
    endforeach()
  endforeach()
  set(target ${core}_${name})
  file(CONFIGURE OUTPUT "${target}.c" CONTENT "${text}")
  add_library(${target} MODULE "${CMAKE_CURRENT_BINARY_DIR}/${target}.c")
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE ${core})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY "${folder}"
                        C_VISIBILITY_PRESET default INSTALL_RPATH "$ORIGIN" EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(upflow_ascend_emulator ${target})
  install(TARGETS ${target} LIBRARY DESTINATION "${destination}")
endfunction()

# upflow_emulator_root(<folder> <series> <major release of CANN> [NO_COMPILER])
function(upflow_emulator_root root series major)
  string(MAKE_C_IDENTIFIER "upflow_emulator_${root}" core)
  set(find ${core}_find)
  set(folder "${UPFLOW_BACKEND_DIR}/ascend-emu/${root}/lib64")
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_BINARY_DIR}" OUTPUT_VARIABLE destination)

  add_library(${core} SHARED root.cc)
  upflow_own_code(${core})
  upflow_export_only(${core} ${find})
  target_compile_definitions(${core} PRIVATE UPFLOW_EMU_SERIES=k${series} UPFLOW_EMU_CANN_MAJOR=${major}
                                             UPFLOW_EMU_FIND=${find})
  target_link_libraries(${core} PRIVATE upflow_emulator_objects)
  target_link_options(${core} PRIVATE LINKER:-z,nodelete)
  set_target_properties(${core} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}")
  install(TARGETS ${core} LIBRARY DESTINATION "${destination}")

  upflow_emulator_library(upflow_emulator_control emulator/control)
  upflow_emulator_library(ascendcl cann/runtime cann/aclop_descriptors cann/aclop_executor)
  if(NOT "NO_COMPILER" IN_LIST ARGN)
    upflow_emulator_library(acl_op_compiler cann/aclop_compiler)
  endif()
  upflow_emulator_library(nnopbase cann/aclnn_base)
  if(major LESS 9)
    upflow_emulator_library(opapi cann/aclnn_math cann/aclnn_nn cann/aclnn_cv cann/aclnn_transformer)
  else()
    upflow_emulator_library(acl_rt cann/runtime)
    upflow_emulator_library(acl_op_executor cann/aclop_executor)
    foreach(family IN ITEMS math nn cv transformer)
      upflow_emulator_library(opapi_${family} cann/aclnn_${family})
    endforeach()
  endif()
endfunction()

upflow_emulator_root(910B4 A2 9)
upflow_emulator_root(910B4-cann8.1 A2 8)
upflow_emulator_root(910B4-no-compiler A2 8 NO_COMPILER)
upflow_emulator_root(950 950 9)
upflow_emulator_root(310P3 310P 9)
upflow_emulator_root(310P3-cann8.1 310P 8)
upflow_emulator_root(310B4 310B 9)
