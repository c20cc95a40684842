// TopK. Selecting is all branches, so nothing is generated. Most elements of a slice are turned away, a block at a
// time, by comparing them with the worst that can still be chosen. Threads take whole slices, or parts of long ones.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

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
      : float_sign_(IsFloat(dtype) ? kTopBit : 0),
        zero_(IsUnsignedInteger(dtype) ? 0 : kTopBit),
        flip_(largest ? kAllBits : 0) {
    if (IsFloat(dtype)) StoreDouble(dtype, &infinity_, 0, INFINITY, /*saturate=*/false);
  }

  // Without a branch, so that a loop of these can be vectorised.
  Bits operator()(Bits bits) const {
    const Bits magnitude = bits & ~float_sign_;
    const Bits negation = -static_cast<Bits>(bits != magnitude);
    const Bits ordered = zero_ + ((magnitude ^ negation) - negation);
    return (ordered | -static_cast<Bits>(magnitude > infinity_)) ^ flip_;
  }

 private:
  static constexpr Bits kAllBits = std::numeric_limits<Bits>::max();
  static constexpr Bits kTopBit = std::bit_floor(kAllBits);

  Bits float_sign_;
  Bits zero_;
  Bits flip_;
  Bits infinity_ = kAllBits;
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
    const int64_t threads = kernel.host.thread_count();
    const int64_t least_part = std::max(4 * kElementsPerTask, 16 * k_);
    parts_ = std::max<int64_t>(std::min(threads / slices_, length_ / least_part), 1);
    tasks_ = std::clamp<int64_t>(CountOf(dims) / kElementsPerTask, 1, std::min<int64_t>(slices_ * parts_, 256));
    capacity_ = std::min(length_, 2 * k_ + 2 * kBlock);
  }

  // Each part of a long slice has candidates of its own. Otherwise each thread has.
  size_t workspace_size() const override {
    const int64_t lists = parts_ > 1 ? slices_ * parts_ : tasks_ == 1 ? 1 : kernel_.host.thread_count();
    return lists * capacity_ * sizeof(Candidate);
  }

  Status Launch(const kit::LaunchArgs& args) override {
    const kit::Tensors tensors = args.tensors();
    auto* lists = static_cast<Candidate*>(args.workspace());
    const auto run = [&](int64_t task, uint32_t worker) {
      const int64_t pieces = slices_ * parts_;
      for (int64_t piece = pieces * task / tasks_; piece < pieces * (task + 1) / tasks_; ++piece) {
        const int64_t part = piece % parts_;
        Candidate* best = lists + (parts_ > 1 ? piece : worker) * capacity_;
        Select(DataOf(tensors, piece / parts_), length_ * part / parts_, length_ * (part + 1) / parts_, best);
        if (parts_ == 1) Write(tensors, piece, best);
      }
    };
    if (tasks_ == 1) {
      run(0, 0);
    } else {
      kernel_.host.ParallelFor(tasks_, run);
    }
    if (parts_ == 1) return Ok();
    UF_RETURN_IF_ERROR(kit::CheckStop());
    for (int64_t slice = 0; slice < slices_; ++slice) {
      Candidate* best = lists + slice * parts_ * capacity_;
      for (int64_t part = 1; part < parts_; ++part) std::copy_n(best + part * capacity_, k_, best + part * k_);
      std::nth_element(best, best + k_ - 1, best + parts_ * k_);
      Write(tensors, slice, best);
    }
    return Ok();
  }

 private:
  // Its rank above its index, so that the earlier of equals wins.
  using Candidate = std::conditional_t<sizeof(Bits) < sizeof(uint64_t), uint64_t, __uint128_t>;
  using Index = std::conditional_t<sizeof(Bits) < sizeof(uint64_t), uint32_t, uint64_t>;
  static constexpr int kIndexBits = 8 * sizeof(Index);
  static constexpr int64_t kBlock = 16;

  int64_t StartOf(int64_t slice, int64_t length) const { return slice / stride_ * length * stride_ + slice % stride_; }
  const Bits* DataOf(kit::Tensors tensors, int64_t slice) const {
    return static_cast<const Bits*>(tensors[kernel_.node.input(0)].data) + StartOf(slice, length_);
  }

  // Puts the k best of the elements from `index` to `end` at the front of `best`, in any order.
  void Select(const Bits* data, int64_t index, int64_t end, Candidate* best) const {
    const Ranking<Bits> rank_of = rank_of_;
    const auto candidate = [&](int64_t at) { return Candidate{rank_of(data[at * stride_])} << kIndexBits | at; };
    int64_t count = 0;
    while (count < capacity_ && index < end) best[count++] = candidate(index++);
    for (;;) {
      std::nth_element(best, best + k_ - 1, best + count);
      if (index == end) return;
      const auto worst = static_cast<Bits>(best[k_ - 1] >> kIndexBits);
      for (count = k_; index < end && count + kBlock <= capacity_;) {
        const int64_t block_end = std::min(index + kBlock, end);
        if (stride_ == 1 && block_end < end) {
          Bits any_better = 0;
          for (int64_t at = 0; at < kBlock; ++at) any_better |= rank_of(data[index + at]) < worst ? 1 : 0;
          if (any_better == 0) index = block_end;
        }
        for (; index < block_end; ++index) {
          best[count] = candidate(index);
          count += best[count] >> kIndexBits < worst ? 1 : 0;
        }
      }
    }
  }

  void Write(kit::Tensors tensors, int64_t slice, Candidate* best) const {
    std::sort(best, best + k_);
    const Bits* data = DataOf(tensors, slice);
    const ValueId values = kernel_.node.output(0);
    const ValueId indices = kernel_.node.output(1);
    for (int64_t i = 0, to = StartOf(slice, k_); i < k_; ++i, to += stride_) {
      const int64_t index = static_cast<Index>(best[i]);
      if (values != kNoValue) static_cast<Bits*>(tensors[values].data)[to] = data[index * stride_];
      if (indices != kNoValue) static_cast<int64_t*>(tensors[indices].data)[to] = index;
    }
  }

  const TopK& kernel_;
  Ranking<Bits> rank_of_;
  int64_t length_;
  int64_t k_;
  int64_t stride_;
  int64_t slices_;
  int64_t parts_;  // Of each slice.
  int64_t tasks_;
  int64_t capacity_;  // Of a list of candidates.
};

InstanceResult TopK::Resize(kit::Tensors tensors) const {
  const ExtentsView dims = kit::DimsOf(tensors[node.input(0)]);
  if (const int64_t length = dims[op.axis.In(dims.size())]; length > UINT32_MAX) {
    return Unsupported("its axis has {} elements, which 32 bits cannot number", length);
  }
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
