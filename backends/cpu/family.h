#pragma once

// A family is the backend's half of one sort of kernel: it claims nodes, asks for generated code, and drives that code.
// The other half, which writes the code, is in compiler/.

#include <memory>
#include <string_view>

#include "backends/cpu/compiler/protocol.h"
#include "backends/cpu/planner.h"
#include "backends/kit/backend.h"

namespace upflow::cpu {

// The type to which products with weights round their operands. Sums are float32 in both.
enum class Precision : uint8_t { kFloat32, kBfloat16 };

// What a kernel is made with. A kernel is made twice from one spec: first only to learn which code it needs, and again
// when that code is at hand. So making one should be cheap, and must ask for the same code in the same order.
class Codegen {
 public:
  Codegen(kit::Host host, const Target& target, Precision precision)
      : host_(host), target_(target), precision_(precision) {}
  virtual ~Codegen() = default;

  kit::Host host() const { return host_; }
  const Target& target() const { return target_; }
  // Never one that the target has no instructions for.
  Precision precision() const { return precision_; }

  // Equal parameters are compiled and mapped once per device, whichever kernels ask. The code outlives the kernel.
  template <class Parameters>
  EntryPoint Code(const Parameters& parameters) {
    return Provide(RequestFor(target_, parameters));
  }

 private:
  virtual EntryPoint Provide(CompileRequest request) = 0;

  kit::Host host_;
  Target target_;
  Precision precision_;
};

using KernelResult = Result<std::unique_ptr<kit::Kernel>>;
using InstanceResult = Result<std::unique_ptr<kit::Instance>>;

struct Family {
  std::string_view name;
  // The operators that a claim can start from, separated by spaces. One outside ONNX's own domain is "domain.Op".
  std::string_view ops;
  // The layout in which the family would write the node's outputs; row-major if null. Of the Planner's layouts,
  // only those of earlier nodes are settled.
  Layout (*layout)(const Planner& planner, const Node& node) = nullptr;
  // A claim with `node` in it, or the reason why there is none; then later families are asked. Only the last of its
  // nodes may have results that others read. Its recipe may hold a note, which NoteOf() gives back.
  Result<kit::Claim> (*claim)(const Planner& planner, NodeId node) = nullptr;
  KernelResult (*make)(const kit::KernelSpec& spec, Codegen& codegen) = nullptr;
  bool claims_last_node_first = false;  // For a family that fuses a node with its producers.

  bool StartsFrom(const Node& node) const;
};

// In the order in which they choose: each sees the whole graph before the next.
std::span<const Family* const> AllFamilies();

// A spec's recipe is "<family>" or "<family> <note>".
Result<const Family*> FamilyOf(const kit::KernelSpec& spec);
std::string_view NoteOf(const kit::KernelSpec& spec);

}  // namespace upflow::cpu
