# A wheel is an installation inside site-packages/upflow that needs only what every Linux has.
#
# It links renamed copies of the other shared libraries, so that a host's own TBB, say, is never taken for ours. A repair
# tool would instead rewrite our finished binaries, and could move the build ids that the CPU backend looks for.

find_program(UPFLOW_PATCHELF patchelf REQUIRED)
set(libraries "${PROJECT_BINARY_DIR}/lib")
file(MAKE_DIRECTORY "${libraries}")

set(renamings "")
foreach(target IN ITEMS fmt::fmt spdlog::spdlog TBB::tbb upflow_re2) # Each after those that it needs.
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL "SHARED_LIBRARY")
    continue()
  endif()
  get_target_property(original ${target} LOCATION)
  execute_process(COMMAND "${UPFLOW_PATCHELF}" --print-soname "${original}"
                  OUTPUT_VARIABLE soname OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "\\.so" "-upflow.so" name "${soname}")
  file(COPY_FILE "${original}" "${libraries}/${name}")
  foreach(change IN ITEMS "--set-soname ${name}" "--set-rpath $ORIGIN" ${renamings})
    separate_arguments(change)
    execute_process(COMMAND "${UPFLOW_PATCHELF}" ${change} "${libraries}/${name}" COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
  list(APPEND renamings "--replace-needed ${soname} ${name}")
  install(FILES "${libraries}/${name}" DESTINATION lib)

  get_target_property(configurations ${target} IMPORTED_CONFIGURATIONS)
  foreach(configuration IN LISTS configurations)
    set_target_properties(${target} PROPERTIES IMPORTED_LOCATION_${configuration} "${libraries}/${name}"
                                               IMPORTED_SONAME_${configuration} "${name}")
  endforeach()
endforeach()

# The compiler is a program of its own, so it can simply contain these.
get_target_property(llvm_libraries upflow_llvm INTERFACE_LINK_LIBRARIES)
list(TRANSFORM llvm_libraries REPLACE "^-l(zstd|tinfo)$" "-l:lib\\1.a")
set_target_properties(upflow_llvm PROPERTIES INTERFACE_LINK_LIBRARIES "${llvm_libraries}")

# Lets each binary below `folder` find lib/. The build tree has the layout of the installation.
function(upflow_search_wheel_libraries folder)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM targets upflow_python)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(SHARED|MODULE)_LIBRARY$")
      get_target_property(home ${target} LIBRARY_OUTPUT_DIRECTORY)
    elseif(type STREQUAL "EXECUTABLE")
      get_target_property(home ${target} RUNTIME_OUTPUT_DIRECTORY)
    else()
      continue()
    endif()
    cmake_path(RELATIVE_PATH libraries BASE_DIRECTORY "${home}" OUTPUT_VARIABLE way)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${way}")
  endforeach()
  get_directory_property(folders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    upflow_search_wheel_libraries("${inner}")
  endforeach()
endfunction()
upflow_search_wheel_libraries("${PROJECT_SOURCE_DIR}")

install(TARGETS upflow_python DESTINATION .)
upflow_notice(zstd /usr/share/doc/libzstd-dev/copyright)

# All that is installed. Of the tests, those are the programs of `upflow selftest`.
add_custom_target(upflow_wheel)
foreach(target IN ITEMS upflow_python upflow_cli upflow_ascend_emulator upflow_onnxruntime upflow_conformance
                        upflow-operators)
  if(TARGET ${target})
    add_dependencies(upflow_wheel ${target})
  endif()
endforeach()
