# A module, so that no other backend can link the kernels that it is compared with.
upflow_backend(reference
  SOURCES
    attention.cc
    backend.cc
    call.cc
    elements.cc
    families.cc
    numerics.cc
  PRIVATE upflow_kit upflow_ops)
# Products spend their time in AddScaled(), which -O2 leaves scalar.
set_source_files_properties(numerics.cc PROPERTIES COMPILE_OPTIONS -O3)
