// TopK. Selecting is all branches, so nothing is generated. Threads take whole slices, and most elements of a slice are
// turned away by one comparison with the worst that can still be chosen.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/generic/families.h"
#include "graph/ops/reduction/reduce.h"

namespace upflow::cpu {
namespace {

// Maps the bits of an element to a number that is smaller the earlier the element is chosen. NaN is the largest
// float, and the two zeros are equal.
template <class Bits>
class Ranking {
 public:
  Ranking(DType dtype, bool largest)
      : is_float_(IsFloat(dtype)), sign_(IsUnsignedInteger(dtype) ? 0 : kTopBit), flip_(largest ? kAllBits : 0) {
    if (is_float_) StoreDouble(dtype, &infinity_, 0, INFINITY, /*saturate=*/false);
  }

  Bits operator()(Bits bits) const {
    if (!is_float_) return bits ^ sign_ ^ flip_;
    const Bits magnitude = bits & ~kTopBit;
    const Bits ordered = bits == magnitude ? kTopBit + magnitude : kTopBit - magnitude;
    return (magnitude > infinity_ ? kAllBits : ordered) ^ flip_;
  }

 private:
  static constexpr Bits kAllBits = std::numeric_limits<Bits>::max();
  static constexpr Bits kTopBit = std::bit_floor(kAllBits);

  bool is_float_;
  Bits sign_;
  Bits flip_;
  Bits infinity_ = 0;
};

struct TopK final : public kit::Kernel {
  TopK(kit::Host host, Node node, ops::TopK op) : host(host), node(std::move(node)), op(op) {}
  InstanceResult Resize(kit::Tensors tensors) const override;

  kit::Host host;
  Node node;
  ops::TopK op;
};

template <class Bits>
class TopKInstance final : public kit::Instance {
 public:
  TopKInstance(const TopK& kernel, kit::Tensors tensors)
      : kernel_(kernel), rank_of_(kit::DTypeOf(tensors[kernel.node.input(0)]), kernel.op.largest) {
    constexpr int64_t kElementsPerTask = 8192;
    const ExtentsView dims = kit::DimsOf(tensors[kernel.node.input(0)]);
    const ValueId result = kernel.node.output(kernel.node.output(0) != kNoValue ? 0 : 1);
    const size_t axis = kernel.op.axis.In(dims.size());
    length_ = dims[axis];
    k_ = kit::DimsOf(tensors[result])[axis];
    stride_ = CountOf(dims.subspan(axis + 1));
    slices_ = CountOf(dims) / length_;
    tasks_ = std::clamp<int64_t>(CountOf(dims) / kElementsPerTask, 1, std::min<int64_t>(slices_, 256));
    capacity_ = std::min(length_, 2 * k_ + 32);
  }

  size_t workspace_size() const override {
    return (tasks_ == 1 ? 1 : kernel_.host.thread_count()) * capacity_ * sizeof(Candidate);
  }

  Status Launch(const kit::LaunchArgs& args) override {
    const auto run = [&](int64_t task, uint32_t worker) {
      Candidate* candidates = static_cast<Candidate*>(args.workspace()) + worker * capacity_;
      for (int64_t slice = slices_ * task / tasks_; slice < slices_ * (task + 1) / tasks_; ++slice) {
        RunSlice(args.tensors(), slice, candidates);
      }
    };
    if (tasks_ == 1) {
      run(0, 0);
    } else {
      kernel_.host.ParallelFor(tasks_, run);
    }
    return Ok();
  }

 private:
  using Candidate = std::pair<Bits, int64_t>;  // Its rank and its index, so that the earlier of equals wins.

  void RunSlice(kit::Tensors tensors, int64_t slice, Candidate* best) const {
    const auto start = [&](int64_t length) { return slice / stride_ * length * stride_ + slice % stride_; };
    const Bits* data = static_cast<const Bits*>(tensors[kernel_.node.input(0)].data) + start(length_);
    int64_t index = 0;
    for (; index < capacity_; ++index) best[index] = {rank_of_(data[index * stride_]), index};
    for (int64_t count = capacity_;;) {
      std::nth_element(best, best + k_ - 1, best + count);
      if (index == length_) break;
      const Bits worst = best[k_ - 1].first;
      for (count = k_; index < length_ && count < capacity_; ++index) {
        if (const Bits rank = rank_of_(data[index * stride_]); rank < worst) best[count++] = {rank, index};
      }
    }
    std::sort(best, best + k_);

    const ValueId values = kernel_.node.output(0);
    const ValueId indices = kernel_.node.output(1);
    for (int64_t i = 0, to = start(k_); i < k_; ++i, to += stride_) {
      if (values != kNoValue) static_cast<Bits*>(tensors[values].data)[to] = data[best[i].second * stride_];
      if (indices != kNoValue) static_cast<int64_t*>(tensors[indices].data)[to] = best[i].second;
    }
  }

  const TopK& kernel_;
  Ranking<Bits> rank_of_;
  int64_t length_;
  int64_t k_;
  int64_t stride_;
  int64_t slices_;
  int64_t tasks_;
  int64_t capacity_;  // Of a thread's candidates.
};

InstanceResult TopK::Resize(kit::Tensors tensors) const {
  switch (SizeOf(kit::DTypeOf(tensors[node.input(0)]))) {
    case 1:
      return std::make_unique<TopKInstance<uint8_t>>(*this, tensors);
    case 2:
      return std::make_unique<TopKInstance<uint16_t>>(*this, tensors);
    case 4:
      return std::make_unique<TopKInstance<uint32_t>>(*this, tensors);
    default:
      return std::make_unique<TopKInstance<uint64_t>>(*this, tensors);
  }
}

Result<kit::Claim> Claim(const Planner& /*planner*/, NodeId id) { return kit::Claim{.nodes = {id}}; }

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = spec.graph.nodes.front();
  const auto op = ops::As<ops::TopK>(node);
  return std::make_unique<TopK>(codegen.host(), node, op);
}

}  // namespace

const Family kTopK = {.name = "top_k", .ops = "TopK", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
