#pragma once

// The LLVM objects behind a Builder. LLVM's C interface has all that we need, is stable from release to release, and
// compiles in a fraction of the time of the C++ one.

#include <llvm-c/Core.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "backends/cpu/compiler/target.h"
#include "backends/cpu/compiler/value.h"
#include "graph/base/status.h"

namespace upflow::cpu {

// A module that holds one function, an EntryPoint.
struct LlvmModule {
  LlvmModule();
  ~LlvmModule();
  LlvmModule(const LlvmModule&) = delete;
  LlvmModule& operator=(const LlvmModule&) = delete;

  // A bool is an i1, and a 16-bit float an i16.
  LLVMTypeRef TypeOf(Type type) const;
  LLVMTypeRef VectorOf(LLVMTypeRef element, int lanes) const;
  LLVMTypeRef pointer_type() const { return LLVMPointerTypeInContext(context, 0); }
  LLVMValueRef Int32(int number) const;
  LLVMValueRef Intrinsic(std::string_view name, std::initializer_list<LLVMTypeRef> overloads,
                         std::initializer_list<LLVMValueRef> operands) const;
  LLVMBasicBlockRef NewBlock() const { return LLVMAppendBasicBlockInContext(context, function, ""); }
  void MarkAsPure(LLVMValueRef call) const;  // It touches no memory, and returns.
  // Reserves stack memory once for the whole function, wherever `code` stands.
  LLVMValueRef Allocate(LLVMTypeRef type) const;

  // Verifies and optimises the finished function, and gives an ELF object file.
  Result<std::string> Compile(const Target& target) const;

  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef code;
  LLVMValueRef function;
};

}  // namespace upflow::cpu
