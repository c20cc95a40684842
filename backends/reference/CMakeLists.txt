# A module, so that no other backend can link the kernels that it is compared with.
upflow_backend(reference
  SOURCES
    arithmetic.cc
    attention.cc
    backend.cc
    binary.cc
    call.cc
    cast.cc
    conv.cc
    elements.cc
    families.cc
    filter.cc
    fourier.cc
    generator.cc
    hash.cc
    indexing.cc
    key_index.cc
    axis_slices.cc
    linear_algebra.cc
    matmul.cc
    ml_features.cc
    ml_models.cc
    norm.cc
    numerics.cc
    quantization.cc
    random.cc
    rearrange.cc
    recurrent.cc
    reduce.cc
    regex.cc
    resize.cc
    sampling.cc
    scratch.cc
    signal.cc
    stop.cc
    text.cc
    time_warping.cc
    unary.cc
  PRIVATE upflow_kit upflow_ops upflow_re2)
# Products spend their time in AddScaled(), which -O2 leaves scalar.
set_source_files_properties(numerics.cc PROPERTIES COMPILE_OPTIONS -O3)
