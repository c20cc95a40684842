upflow_library(upflow_base SOURCES base/digest.cc base/status.cc PUBLIC fmt::fmt PRIVATE upflow_xxhash)
