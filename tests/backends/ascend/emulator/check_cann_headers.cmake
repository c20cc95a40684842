# Writes and compiles one file that sees both our declarations and those in the torch-npu wheel. Our types go into a
# namespace of their own, to be compared value by value. Our functions then redeclare Huawei's, which compiles only if
# the two agree. Every struct of this API is opaque, so there is no layout to compare.
cmake_minimum_required(VERSION 3.25)
include("${ROOT}/third_party/provide.cmake")
upflow_provide(wheel cann-headers)

set(ours "${ROOT}/backends/ascend/cann")
set(function_headers runtime aclop_descriptors aclop_executor aclop_compiler)

set(text [[
#include <cstddef>
#include <cstdint>
#include <type_traits>
namespace ours {
#include "backends/ascend/cann/types.h"
}
#include <acl/acl.h>
#include <acl/acl_op_compiler.h>
#include <acl/error_codes/rt_error_codes.h>
]])

# Appends `line` once for each match of `pattern` in `source`; \1 and \2 stand for the groups.
function(check_each source pattern line)
  string(REGEX MATCHALL "${pattern}" matches "${source}")
  list(LENGTH matches count)
  foreach(match IN LISTS matches)
    string(REGEX REPLACE "${pattern}" "${line}" checked "${match}")
    string(APPEND text "${checked};\n")
  endforeach()
  set(text "${text}" PARENT_SCOPE)
  set(count ${count} PARENT_SCOPE)
endfunction()

file(READ "${ours}/types.h" types)
string(REPLACE ";" "" types "${types}")
check_each("${types}" "using (acl(Error|rt[A-Za-z]+|mdlRI)) =" "static_assert(std::is_same_v<ours::\\1, ::\\1>)")
check_each("${types}" "enum ([A-Za-z]+) :" "static_assert(sizeof(ours::\\1) == sizeof(::\\1))")
check_each("${types}" "(ACL_[A-Z0-9_]+) =" "static_assert(int{ours::\\1} == static_cast<int>(::\\1))")
set(summary "${count} enumerators")
check_each("${types}" "(k[A-Za-z]+) = [0-9x]+ +// (ACL_[A-Z0-9_]+)" "static_assert(ours::upflow::cann::\\1 == \\2)")
string(APPEND summary ", ${count} constants")

foreach(header IN LISTS function_headers)
  file(READ "${ours}/${header}.h" declarations)
  string(APPEND functions "${declarations}")
  string(APPEND redeclarations "#include \"backends/ascend/cann/${header}.h\"\n")
endforeach()
# The wheel has only part of each header. These two are left to functions.tsv.
string(REGEX REPLACE "aclrtSynchronizeEventWithTimeout|aclsysGetVersionNum" "" functions "${functions}")
check_each("${functions}" " (acl[A-Za-z0-9]+)\\(" "static_assert(std::is_function_v<decltype(::\\1)>)")

file(WRITE cann_headers.cc "${text}${redeclarations}")
execute_process(COMMAND "${COMPILER}" -std=c++20 -fsyntax-only -Wno-deprecated-declarations "-I${ROOT}"
                        -isystem "${wheel}/torch_npu/include/third_party/acl/inc" cann_headers.cc
                COMMAND_ERROR_IS_FATAL ANY)
message(STATUS "${summary} and ${count} functions agree with Huawei's headers")
