#include "backends/cpu/compiler/llvm_module.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <array>
#include <iterator>
#include <vector>

namespace upflow::cpu {
namespace {

// Generators write their loops and vectors as they want them, so there is only tidying to do.
constexpr const char* kPasses = "function(mem2reg,early-cse,simplifycfg,loop-mssa(licm))";

std::string TakeMessage(char* message) {
  std::string text = message == nullptr ? "" : message;
  LLVMDisposeMessage(message);
  return text;
}

Result<LLVMTargetMachineRef> NewMachine(Isa isa) {
  const char* triple = "x86_64-unknown-linux-gnu";
  if (isa == Isa::kNeon) {
    triple = "aarch64-unknown-linux-gnu";
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  } else {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  }
  LLVMTargetRef target = nullptr;
  char* error = nullptr;
  if (LLVMGetTargetFromTriple(triple, &target, &error)) return BuildFailure("{}", TakeMessage(error));
  constexpr const char* kProcessors[] = {"x86-64", "x86-64-v3", "x86-64-v4", "generic"};  // In the order of Isa.
  return LLVMCreateTargetMachine(target, triple, kProcessors[static_cast<int>(isa)], "", LLVMCodeGenLevelDefault,
                                 LLVMRelocPIC, LLVMCodeModelSmall);
}

// Loop strength reduction gives each address in a loop its own counter. In a loop with many, that takes most of the
// compile time and leaves the counters spilled; generators keep their inner addresses simple instead. An innermost loop
// that starts a cache line takes the fewest entries of the decoded-instruction cache.
void SetGlobalOptions() {
  constexpr const char* kCommandLine[] = {"upflow-cpu-compiler", "-disable-lsr",
                                          "-x86-experimental-pref-innermost-loop-alignment=6"};
  LLVMParseCommandLineOptions(std::size(kCommandLine), kCommandLine, "");
}

// Setting a machine up takes longer than compiling a small kernel, so the worker, which has one thread, keeps them.
Result<LLVMTargetMachineRef> MachineFor(Isa isa) {
  static std::array<LLVMTargetMachineRef, 4> machines;
  if (machines == decltype(machines){}) SetGlobalOptions();
  LLVMTargetMachineRef& machine = machines[static_cast<int>(isa)];
  if (machine == nullptr) {
    UF_ASSIGN_OR_RETURN(machine, NewMachine(isa));
  }
  return machine;
}

// What a target with byte dot products has beyond its processor level.
std::string ExtensionsOf(const Target& target) {
  if (target.isa == Isa::kNeon) return "+neon,+dotprod";
  // Or LLVM splits vpdpwssd in two for a shorter latency, which loops with many sums do not need.
  std::string features = target.isa == Isa::kAvx2 ? "+fast-dpwssd,+avxvnni" : "+fast-dpwssd,+avx512vnni";
  if (target.has_bf16_dot) features += ",+avx512bf16,+avx512vbmi";
  if (target.has_tiles) features += ",+amx-tile,+amx-int8,+amx-bf16";
  return features;
}

Status Optimize(LLVMModuleRef module, LLVMTargetMachineRef machine) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(module, kPasses, machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (error == nullptr) return Ok();
  char* message = LLVMGetErrorMessage(error);
  const Status status = BuildFailure("{}", message);
  LLVMDisposeErrorMessage(message);
  return status;
}

}  // namespace

LlvmModule::LlvmModule()
    : context(LLVMContextCreate()),
      module(LLVMModuleCreateWithNameInContext("kernel", context)),
      code(LLVMCreateBuilderInContext(context)) {
  LLVMTypeRef parameters[] = {pointer_type(), TypeOf({Scalar::kI64}), TypeOf({Scalar::kI64})};
  function = LLVMAddFunction(module, "entry",
                             LLVMFunctionType(LLVMVoidTypeInContext(context), parameters, std::size(parameters), 0));
  const auto add_attribute = [&](LLVMAttributeIndex where, std::string_view name) {
    const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
    LLVMAddAttributeAtIndex(function, where, LLVMCreateEnumAttribute(context, kind, 0));
  };
  add_attribute(LLVMAttributeFunctionIndex, "nounwind");
  add_attribute(1, "noalias");  // No store changes the arguments, so loads of them can leave loops.
  LLVMPositionBuilderAtEnd(code, NewBlock());
}

LlvmModule::~LlvmModule() {
  LLVMDisposeBuilder(code);
  LLVMDisposeModule(module);
  LLVMContextDispose(context);
}

LLVMTypeRef LlvmModule::TypeOf(Type type) const {
  if (type.scalar == Scalar::kF32) return VectorOf(LLVMFloatTypeInContext(context), type.lanes);
  if (type.scalar == Scalar::kF64) return VectorOf(LLVMDoubleTypeInContext(context), type.lanes);
  return VectorOf(LLVMIntTypeInContext(context, type.scalar == Scalar::kBool ? 1 : 8 * SizeOf(type.scalar)),
                  type.lanes);
}

LLVMTypeRef LlvmModule::VectorOf(LLVMTypeRef element, int lanes) const {
  return lanes == 1 ? element : LLVMVectorType(element, lanes);
}

LLVMValueRef LlvmModule::Int32(int number) const { return LLVMConstInt(TypeOf({Scalar::kI32}), number, 1); }

LLVMValueRef LlvmModule::Intrinsic(std::string_view name, std::initializer_list<LLVMTypeRef> overloads,
                                   std::initializer_list<LLVMValueRef> operands) const {
  std::vector<LLVMTypeRef> types = overloads;
  std::vector<LLVMValueRef> values = operands;
  LLVMValueRef callee =
      LLVMGetIntrinsicDeclaration(module, LLVMLookupIntrinsicID(name.data(), name.size()), types.data(), types.size());
  return LLVMBuildCall2(code, LLVMGlobalGetValueType(callee), callee, values.data(), values.size(), "");
}

void LlvmModule::MarkAsPure(LLVMValueRef call) const {
  for (const std::string_view name : {"memory", "nounwind", "willreturn"}) {
    const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
    LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, LLVMCreateEnumAttribute(context, kind, 0));
  }
}

LLVMValueRef LlvmModule::Allocate(LLVMTypeRef type) const {
  LLVMBasicBlockRef current = LLVMGetInsertBlock(code);
  LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(function);
  LLVMPositionBuilder(code, entry, LLVMGetFirstInstruction(entry));
  LLVMValueRef address = LLVMBuildAlloca(code, type, "");
  LLVMPositionBuilderAtEnd(code, current);
  return address;
}

Result<std::string> LlvmModule::Compile(const Target& target) const {
  UF_ASSIGN_OR_RETURN(LLVMTargetMachineRef machine, MachineFor(target.isa));
  LLVMSetTarget(module, TakeMessage(LLVMGetTargetMachineTriple(machine)).c_str());
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
  LLVMSetModuleDataLayout(module, layout);
  LLVMDisposeTargetData(layout);
  if (target.has_byte_dot)
    LLVMAddTargetDependentFunctionAttr(function, "target-features", ExtensionsOf(target).c_str());

  char* message = nullptr;
  const bool invalid = LLVMVerifyModule(module, LLVMReturnStatusAction, &message);
  const std::string findings = TakeMessage(message);
  if (invalid) return BuildFailure("the generated code is invalid: {}", findings);
  UF_RETURN_IF_ERROR(Optimize(module, machine));

  LLVMMemoryBufferRef buffer = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &message, &buffer)) {
    return BuildFailure("{}", TakeMessage(message));
  }
  std::string object(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
  LLVMDisposeMemoryBuffer(buffer);
  return object;
}

}  // namespace upflow::cpu
