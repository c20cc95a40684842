# Our own compiler, unless the command line names one. It builds against an old glibc, and its C++ library goes inside
# each binary, so that they run on any common Linux and beside any host. Included before project().

if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  set(UPFLOW_OWN_TOOLCHAIN ON CACHE INTERNAL "")
endif()
if(NOT UPFLOW_OWN_TOOLCHAIN)
  return()
endif()

cmake_host_system_information(RESULT this_machine QUERY OS_PLATFORM)
set(UPFLOW_MACHINE ${this_machine} CACHE STRING "The processor to build for. x86_64 can build for aarch64")
upflow_provide(toolchain toolchain)
set(compilers "${toolchain}")
if(UPFLOW_MACHINE STREQUAL "aarch64" AND this_machine STREQUAL "x86_64")
  upflow_provide(compilers cross-toolchain)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR aarch64)
elseif(NOT UPFLOW_MACHINE STREQUAL this_machine)
  message(FATAL_ERROR "Upflow cannot be built for ${UPFLOW_MACHINE} on ${this_machine}")
endif()

set(sysroot "${compilers}/${UPFLOW_MACHINE}-conda-linux-gnu/sysroot")
if(CMAKE_CXX_COMPILER AND NOT CMAKE_CXX_COMPILER MATCHES "-conda-linux-gnu-g\\+\\+$")
  message(FATAL_ERROR "This build folder uses Upflow's own compiler. For ${CMAKE_CXX_COMPILER}, configure a new one")
endif()
set(CMAKE_C_COMPILER "${compilers}/bin/${UPFLOW_MACHINE}-conda-linux-gnu-gcc" CACHE FILEPATH "" FORCE)
set(CMAKE_CXX_COMPILER "${compilers}/bin/${UPFLOW_MACHINE}-conda-linux-gnu-g++" CACHE FILEPATH "" FORCE)
set(UPFLOW_CCACHE "${toolchain}/bin/ccache")
if(NOT UPFLOW_MACHINE STREQUAL this_machine)
  # The build runs the kernel compiler. tests/aarch64 reads this from the cache; as variables, the settings also reach
  # the programs that its programs start.
  upflow_provide(qemu qemu)
  file(GLOB libgcc "${compilers}/lib/gcc/aarch64-conda-linux-gnu/*")
  set(CMAKE_CROSSCOMPILING_EMULATOR env "QEMU_LD_PREFIX=${sysroot}" "QEMU_SET_ENV=LD_LIBRARY_PATH=${libgcc}"
                                    "${qemu}/bin/qemu-execve-aarch64" CACHE INTERNAL "")
endif()

# Start-up code that is scattered makes most of a library resident, used or not.
add_link_options(-pthread "-B${toolchain}/libexec/mold" LINKER:-z,keep-text-section-prefix)
# conda-forge's own specs would record the toolchain's folder in each binary. The sanitizers need that, and a shared C++
# library to intercept.
if(NOT UPFLOW_SANITIZE)
  add_link_options(-static-libstdc++ -specs=builtin.specs "LINKER:--sysroot=${sysroot}")
  add_link_options(LINKER:--undefined=__cxa_pure_virtual) # References are weak, so a host's would be taken.
  add_link_options($<$<CONFIG:Release>:LINKER:--strip-debug>) # The C++ library has 8 MB of it.
endif()
