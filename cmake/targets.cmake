# The kinds of target that the project defines.

# Gives a target our warnings and includes that are spelled from the repository's root.
function(upflow_own_code target)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  # Omitted designated initialisers are how option structs take their defaults.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wno-missing-field-initializers
                                           -ffp-contract=off -ffunction-sections -fdata-sections)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${UPFLOW_WARNINGS_AS_ERRORS})
  if(NOT UPFLOW_SANITIZE)
    return()
  endif()
  target_link_options(${target} PRIVATE -fsanitize=${UPFLOW_SANITIZE})
  # Instrumented is all of our code that a host loads. The compiler is another process, and the emulator stands for CANN.
  if(NOT CMAKE_CURRENT_SOURCE_DIR MATCHES "/backends/(cpu/compiler|ascend/emulator)")
    # Tests are over before -O1 would repay its compile time; fuzzers are not.
    target_compile_options(${target} PRIVATE -fsanitize=${UPFLOW_SANITIZE} -fno-sanitize-recover=all -g1
                                             $<IF:$<BOOL:${UPFLOW_FUZZ}>,-O1,-O0>)
  endif()
endfunction()

# upflow_library(<name> SOURCES <file>... [PUBLIC <dependency>...] [PRIVATE <dependency>...])
function(upflow_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  upflow_own_code(${name})
  target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# upflow_dependency(<name> [SOURCES <file>...] [INCLUDE <folder>...])
# Another project's code, static and hidden, so that a host may hold another version. Without sources, only headers.
function(upflow_dependency name)
  cmake_parse_arguments(arg "" "" "SOURCES;INCLUDE" ${ARGN})
  if(arg_SOURCES)
    add_library(${name} STATIC EXCLUDE_FROM_ALL ${arg_SOURCES})
    target_include_directories(${name} SYSTEM PUBLIC ${arg_INCLUDE})
    target_compile_options(${name} PRIVATE -w -ffunction-sections -fdata-sections)
    set_target_properties(${name} PROPERTIES CXX_STANDARD 17 C_EXTENSIONS ON EXPORT_COMPILE_COMMANDS OFF)
  else()
    add_library(${name} INTERFACE)
    target_include_directories(${name} SYSTEM INTERFACE ${arg_INCLUDE})
  endif()
endfunction()

# Hides every symbol but those that match `pattern`, including the standard library's templates.
# ALLOW_UNDEFINED is for a plugin that calls its host.
function(upflow_export_only target pattern)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.map")
  file(CONFIGURE OUTPUT "${script}" CONTENT "{ global: ${pattern}; local: *; };\n")
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}" LINKER:--gc-sections)
  # Cache keys hold it, and not every compiler adds it unasked.
  target_link_options(${target} PRIVATE LINKER:--build-id)
  if(NOT UPFLOW_SANITIZE AND NOT "ALLOW_UNDEFINED" IN_LIST ARGN)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
endfunction()

# Puts the major ABI version of a library's header into its name.
function(upflow_version_by_abi target header)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
  file(READ "${header}" text)
  string(REGEX MATCH "#define UF_ABI_MAJOR ([0-9]+)" text "${text}")
  set_target_properties(${target} PROPERTIES SOVERSION ${CMAKE_MATCH_1})
endfunction()

# All that the library finds at run time.
add_custom_target(upflow_backends)

# upflow_backend(<name> SOURCES <file>... [PRIVATE <dependency>...] [FOLDER <output folder>])
# Builds libupflow_backend_<name>.so, by default where the runtime looks for it.
function(upflow_backend name)
  cmake_parse_arguments(arg "" "FOLDER" "SOURCES;PRIVATE" ${ARGN})
  set(target upflow_backend_${name})
  add_library(${target} MODULE ${arg_SOURCES})
  if(NOT arg_FOLDER)
    set(arg_FOLDER "${UPFLOW_BACKEND_DIR}")
    add_dependencies(upflow_backends ${target})
  endif()
  upflow_own_code(${target})
  upflow_export_only(${target} uf_backend_query)
  target_link_libraries(${target} PRIVATE upflow_backend_header ${arg_PRIVATE})
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${arg_FOLDER}")
endfunction()
