# upflow_fuzzer(<name> SOURCES <file>... [PRIVATE <dependency>...])
# Builds test-bin/<name>_fuzzer: a libFuzzer program under `make fuzz`, and otherwise one that test_replay.py runs.
function(upflow_fuzzer name)
  cmake_parse_arguments(arg "" "" "SOURCES;PRIVATE" ${ARGN})
  set(target ${name}_fuzzer)
  add_executable(${target} ${arg_SOURCES})
  upflow_own_code(${target})
  target_link_libraries(${target} PRIVATE ${arg_PRIVATE} upflow_fuzz_support)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")
  if(UPFLOW_FUZZ)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    target_compile_options(${target} PRIVATE -O0)
    target_link_libraries(${target} PRIVATE upflow_fuzz_replay)
  endif()
endfunction()

# ONNX and protobuf are not instrumented, so the archives of an ordinary build serve.
if(UPFLOW_FUZZ_ORDINARY_BUILD)
  foreach(target IN ITEMS upflow_onnx upflow_onnx_messages upflow_protobuf)
    get_target_property(sources ${target} SOURCES)
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target} PROPERTIES HEADER_FILE_ONLY ON)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
    target_link_libraries(${target} PUBLIC "${UPFLOW_FUZZ_ORDINARY_BUILD}/third_party/lib${target}.a")
  endforeach()
endif()

upflow_library(upflow_fuzz_replay SOURCES replay.cc)
add_library(upflow_fuzz_support OBJECT small_memory.cc)
upflow_own_code(upflow_fuzz_support)
target_compile_options(upflow_fuzz_support PRIVATE -O0 -fno-sanitize=all)

set(reference_kernels "$<FILTER:$<TARGET_OBJECTS:upflow_backend_reference>,EXCLUDE,/backend[.]cc>")
upflow_fuzzer(model SOURCES model_fuzzer.cc model_mutator.cc "${reference_kernels}"
              PRIVATE upflow_loader upflow_passes upflow_ops upflow_onnx upflow_kit upflow_re2)
# The mutator's branches are not the ones to explore.
set_source_files_properties(model_mutator.cc PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=all")

upflow_fuzzer(stored SOURCES stored_fuzzer.cc PRIVATE upflow_scheduler)

set(cli "${PROJECT_SOURCE_DIR}/plugin/cli")
upflow_fuzzer(numpy SOURCES numpy_fuzzer.cc "${cli}/npy.cc" "${cli}/npz.cc" "${cli}/text.cc" "${cli}/values.cc"
              PRIVATE upflow_fmt upflow_minizip)
# The parsers only hand it their results, so the library need not be instrumented.
target_include_directories(numpy_fuzzer PRIVATE "${PROJECT_SOURCE_DIR}/plugin/include")
target_link_libraries(numpy_fuzzer PRIVATE
                      "$<IF:$<BOOL:${UPFLOW_FUZZ}>,${UPFLOW_FUZZ_ORDINARY_BUILD}/lib/libupflow.so,upflow>")
