#include "backends/kit/backend.h"

#include "backends/kit/decode.h"

namespace upflow::kit {

Partition::Partition(const ufb_partition_args& args) : args_(args), graph_(DecodeGraph(*args.graph)), use_def_(graph_) {
  for (const ufb_node* node : std::span(args.graph->nodes, args.graph->node_count)) {
    available_.push_back((node->flags & UFB_NODE_IS_OFFERED) != 0);
  }
}

void Partition::Take(const Claim& claim) {
  for (const NodeId node : claim.nodes) available_[node] = false;
  const ufb_claim encoded{.struct_size = sizeof(ufb_claim),
                          .nodes = claim.nodes.data(),
                          .node_count = claim.nodes.size(),
                          .bindings = claim.bindings.data(),
                          .binding_count = claim.bindings.size(),
                          .recipe = claim.recipe.c_str(),
                          .flags = claim.prebuilt ? uint32_t{UFB_CLAIM_IS_PREBUILT} : 0,
                          .aliases = claim.aliases.data(),
                          .alias_count = claim.aliases.size()};
  args_.claim(args_.context, &encoded);
}

void Partition::Decline(NodeId node, const std::string& reason) const {
  args_.decline(args_.context, node, reason.c_str());
}

Status Stream::BeginCapture() { return Unsupported("this device cannot capture launches"); }
Result<std::unique_ptr<Capture>> Stream::EndCapture() { return Internal("no capture has begun"); }
Status Stream::Replay(Capture& /*capture*/) { return Internal("this device cannot replay a capture"); }

Status Instance::Update(Tensors /*tensors*/) { return Unsupported("the instance takes no updates"); }

Status Kernel::Pack(ValueId /*value*/, const Tensor& /*constant*/, const Reserve& /*reserve*/) const {
  return Internal("the kernel asked for a packed constant, but cannot pack one");
}

Result<std::string> Device::Build(const KernelSpec& /*spec*/) { return Internal("this device builds no kernels"); }
Result<void*> Device::Allocate(size_t /*size*/) { return Internal("this device has no memory of its own"); }
void Device::Deallocate(void* /*data*/) {}
Result<std::unique_ptr<Stream>> Device::CreateStream() { return Internal("this device has no streams"); }
Result<std::unique_ptr<Event>> Device::CreateEvent() { return Internal("this device has no events"); }
void Device::ReadActivity(ufb_activity& /*activity*/) const {}

}  // namespace upflow::kit
