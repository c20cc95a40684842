# Not among the installed backends: a host names its path.
upflow_backend(example SOURCES example.c FOLDER "${PROJECT_BINARY_DIR}/lib/examples")
