upflow_library(upflow_cpu_native
  SOURCES byte_class.cc features.cc forest.cc forest_table.cc fourier.cc fourier_plan.cc kernel.cc key_table.cc labels.cc linear_model.cc
          non_max_suppression.cc predictor.cc sampling.cc selection.cc strings.cc support_vectors.cc tokens.cc
          random_numbers.cc tree_sweeps.cc unique.cc unpooling.cc elimination.cc hash.cc regex.cc region_maxima.cc reversal.cc speech.cc
  PUBLIC upflow_cpu_tuned
  PRIVATE upflow_re2)
# -O2 neither vectorises loops over rows of unknown length nor unrolls butterflies.
set_source_files_properties(elimination.cc features.cc fourier_plan.cc selection.cc PROPERTIES COMPILE_OPTIONS -O3)
