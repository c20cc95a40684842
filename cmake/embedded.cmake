# For a build inside another project, through add_subdirectory() or FetchContent. These variables end with our folder.

# project() gives our version to a host that states none.
if(NOT host_version)
  foreach(part IN ITEMS "" _MAJOR _MINOR _PATCH _TWEAK)
    unset(CMAKE_PROJECT_VERSION${part} CACHE)
  endforeach()
endif()

# The command line and the examples are built only if the host asks for them.
set(UPFLOW_ON_REQUEST EXCLUDE_FROM_ALL)

# No build type means no optimisation to CMake, but nobody wants that of an inference runtime.
if(NOT CMAKE_BUILD_TYPE)
  string(PREPEND CMAKE_CXX_FLAGS "-O2 -DNDEBUG ")
endif()

# The host's conventions must not rename or move what the library looks for at run time, or merge our source files.
string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
set(CMAKE_${config}_POSTFIX "")
set(CMAKE_UNITY_BUILD OFF)
foreach(kind IN ITEMS LIBRARY RUNTIME)
  unset(CMAKE_${kind}_OUTPUT_DIRECTORY_${config})
  if(DEFINED CMAKE_${kind}_OUTPUT_DIRECTORY_${config})
    message(FATAL_ERROR "CMAKE_${kind}_OUTPUT_DIRECTORY_${config} is in the cache, and would part Upflow's library from "
                        "its backends. Set it as an ordinary variable.")
  endif()
endforeach()
