# What the backend and the compiler share. No LLVM.
upflow_library(upflow_cpu_protocol SOURCES build_id.cc host_target.cc protocol.cc stock.cc target.cc PUBLIC upflow_base)

upflow_library(upflow_cpu_builder
  SOURCES builder.cc byte_vectors.cc cast.cc dot_products.cc linker.cc llvm_module.cc pointer.cc value.cc vector_math.cc
  PUBLIC upflow_cpu_protocol
  PRIVATE upflow_llvm)

upflow_library(upflow_cpu_families
  SOURCES
    families.cc
    generic/convert.cc
    generic/formula.cc
    generic/operators.cc
    generic/row_norm.cc
    generic/transposition.cc
    native/sampling.cc
    native/similarity.cc
    native/tree_sweep.cc
    quantized/byte_depthwise.cc
    quantized/byte_matrix.cc
    quantized/byte_softmax.cc quantized/byte_staging.cc
    quantized/program_writer.cc
    tuned/attention_steps.cc
    tuned/balanced_matrix.cc
    tuned/block_bytes.cc
    tuned/block_quantized.cc
    tuned/block_reader.cc
    tuned/block_tiles.cc
    tuned/depthwise.cc
    tuned/epilogue_writer.cc
    tuned/matrix.cc
    tuned/matrix_tiles.cc
    tuned/panel_walk.cc
    tuned/recurrent_gates.cc
    tuned/rotation.cc
    tuned/staging.cc
    tuned/winograd.cc
  PUBLIC upflow_cpu_builder upflow_graph)

add_executable(upflow-cpu-compiler main.cc stock_maker.cc)
upflow_own_code(upflow-cpu-compiler)
target_link_libraries(upflow-cpu-compiler PRIVATE upflow_cpu_families)
# Relocating LLVM's tables would add milliseconds to every cold start.
target_link_options(upflow-cpu-compiler PRIVATE -no-pie LINKER:--gc-sections LINKER:--build-id)
set_target_properties(upflow-cpu-compiler PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${UPFLOW_BACKEND_DIR}")

set(stock "${UPFLOW_BACKEND_DIR}/upflow-cpu-compiler.stock")
add_custom_command(OUTPUT "${stock}" COMMAND upflow-cpu-compiler --stock "${stock}" DEPENDS upflow-cpu-compiler
                   COMMENT "Compiling the CPU backend's stock of kernels")
add_custom_target(upflow_cpu_stock DEPENDS "${stock}")
add_dependencies(upflow_backends upflow_cpu_stock)
