// The kernel of upflow.CachedAttention. Starts and lengths are read at launch, so one instance serves every step of a
// generation. Given one buffer as past and present, it touches only the rows that are valid.

#include "graph/ops/attention/cached_attention.h"

#include <algorithm>
#include <memory>

#include "backends/cpu/compiler/tuned/rotation.h"
#include "backends/cpu/tuned/attention/attender.h"
#include "backends/cpu/tuned/wide_copies.h"
#include "backends/kit/aliases.h"

namespace upflow::cpu {
namespace {

using ops::CachedAttention;
using enum CachedAttention::Input;
using enum CachedAttention::Output;

// Copying an element takes about as long as this many multiply-adds.
constexpr double kCopyWork = 8;

// The tensors of one launch.
struct LaunchTensors {
  AttentionOperands attention;  // Its keys and values are the present caches.
  HeadView new_keys, new_values, past_keys, past_values, cos, sin;
  IndexList positions;

  int64_t items() const { return attention.query.items(); }
  int64_t tokens() const { return attention.query.rows(); }
  int64_t Position(int64_t item, int64_t token) const {
    return positions.At(item * tokens() + token, attention.starts.At(item) + token);
  }
};

Status CheckValues(const LaunchTensors& launch) {
  const AttentionOperands& in = launch.attention;
  for (int64_t item = 0; item < launch.items(); ++item) {
    const int64_t length = in.lengths.At(item);
    UF_RETURN_IF_ERROR(ops::CheckValidLength(item, length, in.keys()));
    if (const int64_t start = in.starts.At(item); start < 0 || start > in.keys() - launch.new_keys.rows()) {
      return OutOfRange("item {} has {} new tokens from position {}, but its cache holds {}", item,
                        launch.new_keys.rows(), start, in.keys());
    }
    for (const HeadView* view : {&in.bias, &in.mask}) {
      if (!*view || view->columns() >= length) continue;
      return OutOfRange("item {} has {} valid keys, but the bias or mask covers {}", item, length, view->columns());
    }
    for (int64_t token = 0; launch.cos && token < launch.tokens(); ++token) {
      if (const int64_t position = launch.Position(item, token); position < 0 || position >= launch.cos.rows()) {
        return OutOfRange("token {} of item {} has position {}, but the rotary tables have {} rows", token, item,
                          position, launch.cos.rows());
      }
    }
  }
  return Ok();
}

class CachedAttentionKernel final : public kit::Kernel {
 public:
  CachedAttentionKernel(const Graph& graph, const CachedAttention& op, Codegen& codegen)
      : host_(codegen.host()),
        node_(graph.nodes.front()),
        key_heads_(op.key_heads),
        attender_(codegen,
                  {.op = op.attention(),
                   .dtype = graph.type(node_.input(kQuery)).dtype,
                   .has_bias = node_.input(kBias) != kNoValue,
                   .has_mask = node_.input(kMask) != kNoValue,
                   .hides_keys = true},
                  graph.type(node_.input(kQuery))[1], /*broadcasts_over_keys=*/false) {
    if (node_.input(kCos) == kNoValue) return;
    rotate_ = codegen.Code(RotationCode{FloatScalarOf(graph.type(node_.input(kQuery)).dtype), op.interleaved, false});
  }

  InstanceResult Resize(kit::Tensors tensors) const override {
    const LaunchTensors launch = TensorsOf(tensors);
    return std::make_unique<Instance>(*this, QueryFloats(launch) + attender_.WorkspaceFloats(launch.attention));
  }

 private:
  class Instance final : public kit::Instance {
   public:
    Instance(const CachedAttentionKernel& kernel, int64_t floats) : kernel_(kernel), floats_(floats) {}
    size_t workspace_size() const override { return floats_ * sizeof(float); }
    Status Update(kit::Tensors /*tensors*/) override { return Ok(); }
    Status Launch(const kit::LaunchArgs& args) override {
      return kernel_.Run(args.tensors(), static_cast<float*>(args.workspace()));
    }

   private:
    const CachedAttentionKernel& kernel_;
    int64_t floats_;
  };

  LaunchTensors TensorsOf(kit::Tensors tensors) const {
    const auto input = [&](size_t index, bool heads_inner = false) {
      return HeadView::Of(tensors, node_.input(index), heads_inner);
    };
    const HeadView all = input(kQuery, true);
    const HeadView result = HeadView::Of(tensors, node_.output(kResult), true);
    const bool is_packed = node_.input(kKey) == kNoValue;
    return {.attention = {.query = all.Heads(0, result.heads()),
                          .key = HeadView::Of(tensors, node_.output(kPresentKey)),
                          .value = HeadView::Of(tensors, node_.output(kPresentValue)),
                          .bias = input(kBias),
                          .mask = input(kMask),
                          .sinks = input(kSinks),
                          .result = result,
                          .starts = {tensors, node_.input(kStarts)},
                          .lengths = {tensors, node_.input(kLengths)}},
            .new_keys = is_packed ? all.Heads(result.heads(), key_heads_) : input(kKey, true),
            .new_values = is_packed ? all.Heads(result.heads() + key_heads_, key_heads_) : input(kValue, true),
            .past_keys = input(kPastKey),
            .past_values = input(kPastValue),
            .cos = input(kCos),
            .sin = input(kSin),
            .positions = {tensors, node_.input(kPositions)}};
  }

  // The workspace starts with the rotated queries.
  int64_t QueryFloats(const LaunchTensors& launch) const {
    const HeadView& query = launch.attention.query;
    return launch.cos ? RoundedUp(query.items() * query.heads() * query.rows() * query.columns(), kLineFloats) : 0;
  }

  Status Run(kit::Tensors tensors, float* workspace) const {
    LaunchTensors launch = TensorsOf(tensors);
    UF_RETURN_IF_ERROR(CheckValues(launch));
    AttentionOperands& in = launch.attention;
    CarryOver(launch.past_keys, in.key);
    CarryOver(launch.past_values, in.value);

    const int64_t dims[] = {launch.items(), launch.tokens(), in.query.heads(), in.query.columns()};
    const HeadView rotated({.data = workspace, .dims = dims, .rank = 4, .dtype = tensors[node_.input(kQuery)].dtype},
                           true);
    const int64_t tokens = launch.items() * launch.tokens();
    const int64_t threads = ThreadsFor(host_, kCopyWork * tokens * in.query.heads() * in.query.columns());
    ForEachTask(host_, threads, threads, [&](int64_t task, uint32_t) {
      const Interval share = ShareOf(tokens, task, threads);
      for (int64_t at = share.begin; at < share.end; ++at)
        Admit(launch, at / launch.tokens(), at % launch.tokens(), rotated);
    });
    if (launch.cos) in.query = rotated;
    return attender_.Run(in, workspace + QueryFloats(launch));
  }

  void CarryOver(const HeadView& past, const HeadView& present) const {
    if (past.rows() == present.rows() && past.At(0, 0, 0) == present.At(0, 0, 0)) return;
    const int64_t heads = present.items() * present.heads();
    const int64_t kept = past.rows() * past.row_bytes();
    const int64_t threads = ThreadsFor(host_, kCopyWork * heads * present.rows() * present.columns());
    ForEachTask(host_, threads, heads, [&](int64_t head, uint32_t) {
      std::byte* to = present.At(head / present.heads(), head % present.heads(), 0);
      std::copy_n(past.At(head / present.heads(), head % present.heads(), 0), kept, to);
      std::fill(to + kept, to + present.rows() * present.row_bytes(), std::byte{0});
    });
  }

  // Writes one token into the cache, and rotates its queries.
  void Admit(const LaunchTensors& launch, int64_t item, int64_t token, const HeadView& rotated) const {
    const auto copy = [&](const HeadView& from, const HeadView& to, int64_t row) {
      for (int64_t head = 0; head < from.heads(); ++head) {
        std::copy_n(from.At(item, head, token), from.row_bytes(), to.At(item, head, row));
      }
    };
    const auto rotate = [&](const HeadView& from, const HeadView& to, int64_t row) {
      const int64_t position = launch.Position(item, token);
      const RotationArguments arguments{.from = from.At(item, 0, token),
                                        .from_stride = from.head_stride(),
                                        .to = to.At(item, 0, row),
                                        .to_stride = to.head_stride(),
                                        .cos = launch.cos.At(0, 0, position),
                                        .sin = launch.sin.At(0, 0, position),
                                        .pairs = launch.cos.columns(),
                                        .size = from.columns()};
      rotate_(&arguments, 0, from.heads());
    };
    const AttentionOperands& in = launch.attention;
    if (launch.cos) rotate(in.query, rotated, token);
    if (launch.new_keys.rows() == 0) return;
    const int64_t row = in.starts.At(item) + token;
    if (launch.cos) {
      rotate(launch.new_keys, in.key, row);
    } else {
      copy(launch.new_keys, in.key, row);
    }
    copy(launch.new_values, in.value, row);
  }

  kit::Host host_;
  Node node_;
  int64_t key_heads_;
  Attender attender_;
  EntryPoint rotate_ = nullptr;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  UF_RETURN_IF_ERROR(RequireAtMostFloat32(planner.graph(), node));
  for (const size_t output : {kResult, kPresentKey, kPresentValue}) {
    if (node.output(output) == kNoValue) return Unsupported("the kernel needs all three outputs");
  }
  kit::Claim claim{.nodes = {id}, .aliases = kit::AliasesOf(node)};
  // The capacity only decides the caches' shape, and a launch reads the lengths itself, so an instance takes any
  // update. Saying so of the lengths lets the runtime repeat its launches while the mask behind them grows.
  const auto varies = [&](ValueId value) { return value != kNoValue && planner.graph().constant(value) == nullptr; };
  for (const ValueId value : {node.input(kCapacity), node.input(kLengths)}) {
    if (varies(node.input(kCapacity)) && varies(value))
      claim.Bind(value, UFB_USE_DEVICE | UFB_USE_HOST | UFB_USE_UPDATED);
  }
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<CachedAttention>(spec.graph.nodes.front()));
  return std::make_unique<CachedAttentionKernel>(spec.graph, op, codegen);
}

}  // namespace

extern const Family kTunedCachedAttention = {
    .name = "cached-attention", .ops = "upflow.CachedAttention", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
