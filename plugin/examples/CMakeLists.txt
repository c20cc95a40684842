# upflow_example(<name> SOURCES <file>... [PRIVATE <dependency>...]) builds bin/upflow-<name>.
function(upflow_example name)
  cmake_parse_arguments(arg "" "" "SOURCES;PRIVATE" ${ARGN})
  add_executable(upflow_${name} ${arg_SOURCES})
  upflow_own_code(upflow_${name})
  target_link_libraries(upflow_${name} PRIVATE ${arg_PRIVATE})
  set_target_properties(upflow_${name} PROPERTIES OUTPUT_NAME upflow-${name})
endfunction()

upflow_example(average SOURCES average.c PRIVATE upflow)
upflow_example(custom_op SOURCES custom_op.c PRIVATE upflow)
upflow_example(generate SOURCES generate.cc PRIVATE upflow)

upflow_example(dlopen SOURCES dlopen.c PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(upflow_dlopen PRIVATE ../include)

# Writes a file's bytes as the elements of an array.
function(upflow_embed source name)
  file(READ "${source}" bytes HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes "${bytes}")
  file(CONFIGURE OUTPUT "${name}" CONTENT "${bytes}\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
endfunction()

upflow_embed(digits/model.onnx digits_model.inc)
upflow_embed(digits/test_data_set_0/input_0.pb digits_image.inc)
upflow_embed(digits/test_data_set_0/output_0.pb digits_expected.inc)
upflow_example(demo SOURCES demo.cc PRIVATE upflow)
target_include_directories(upflow_demo PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
