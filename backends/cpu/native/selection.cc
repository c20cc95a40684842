// NonZero, and the operators that pick slices along an axis and have no generated kernel: Compress,
// ArrayFeatureExtractor, and Gather of strings.

#include "backends/cpu/native/selection.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/movement/filter.h"
#include "graph/ops/movement/indexing.h"

namespace upflow::cpu {
namespace {

// Finds the elements that are not zero in two passes, so that each task knows where its own offsets go.
class NonZeroScan {
 public:
  NonZeroScan(kit::Host host, const Operands& operands, size_t input)
      : dtype_(operands.dtype(input)), data_(operands.Input(input)), shares_(host, operands.count(input), 0.5) {}

  static bool Takes(DType dtype) {
    return IsFloat(dtype) ? SizeOf(dtype) > 1 : IsInteger(dtype) || dtype == DType::kBool;
  }

  // The room that `starts` needs.
  int64_t starts_size() const { return shares_.tasks() + 1; }

  Result<int64_t> Count(int64_t* starts) const {
    starts[0] = 0;
    WithTest([&](const auto& is_set) {
      shares_.ForEachTask([&](int64_t task, uint32_t) {
        const auto [begin, end] = shares_.Of(task);
        uint32_t count = 0;
        for (int64_t at = begin; at < end; ++at) count += is_set(at);
        starts[task + 1] = count;
      });
    });
    UF_RETURN_IF_ERROR(kit::CheckStop());
    return *(std::partial_sum(starts, starts + starts_size(), starts) - 1);
  }

  Status List(const int64_t* starts, int64_t* offsets) const {
    WithTest([&](const auto& is_set) {
      shares_.ForEachTask([&](int64_t task, uint32_t) {
        const auto [begin, end] = shares_.Of(task);
        const int64_t last = starts[task + 1];
        // Writing every offset, and moving on only after some, needs no branch.
        for (int64_t at = begin, next = starts[task]; next < last && at < end; next += is_set(at++)) offsets[next] = at;
      });
    });
    return kit::CheckStop();
  }

 private:
  void WithTest(const auto& use) const {
    const auto as = [&]<class Bits>(Bits all) {
      const Bits significant = IsFloat(dtype_) ? all >> 1 : all;
      use([significant, bits = reinterpret_cast<const Bits*>(data_)](int64_t at) -> uint32_t {
        return static_cast<Bits>(bits[at] & significant) != 0;
      });
    };
    if (SizeOf(dtype_) == 1) return as(uint8_t{UINT8_MAX});
    if (SizeOf(dtype_) == 2) return as(uint16_t{UINT16_MAX});
    if (SizeOf(dtype_) == 4) return as(uint32_t{UINT32_MAX});
    as(uint64_t{UINT64_MAX});
  }

  DType dtype_;
  const std::byte* data_;
  Shares shares_;
};

class NonZero final : public NativeKernel {
 public:
  using NativeKernel::NativeKernel;

  Result<size_t> Prepare(const Operands& operands) const override {
    return NonZeroScan(host(), operands, 0).starts_size() * sizeof(int64_t);
  }

  Status Run(const Call& call) const override {
    const ExtentsView dims = call.dims(0);
    const int64_t rank = std::ssize(dims);
    const NonZeroScan scan(host(), call, 0);
    UF_ASSIGN_OR_RETURN(const int64_t found, scan.Count(call.workspace<int64_t>()));
    UF_ASSIGN_OR_RETURN(void* result, call.Allocate(0, {{rank, found}}));
    if (rank == 0) return Ok();
    // The first row holds the offsets, and gives up one axis after another.
    auto* rest = static_cast<int64_t*>(result);
    UF_RETURN_IF_ERROR(scan.List(call.workspace<int64_t>(), rest));
    Shares(host(), found, 2.0 * (rank - 1)).ForEach([&](Interval share, uint32_t) {
      for (int64_t axis = rank - 1; axis > 0; --axis) {
        const int64_t extent = dims[axis];
        for (int64_t at = share.begin, row = 0; at < share.end; ++at) {
          if (rest[at] - row * extent >= extent) row = rest[at] / extent;
          rest[axis * found + at] = rest[at] - row * extent;
          rest[at] = row;
        }
      }
    });
    return Ok();
  }
};

class Compress final : public NativeKernel {
 public:
  Compress(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), axis_(ops::As<ops::Compress>(NodeOf(spec)).axis) {}

  Result<size_t> Prepare(const Operands& operands) const override {
    return (operands.count(1) + NonZeroScan(host(), operands, 1).starts_size()) * sizeof(int64_t);
  }

  Status Run(const Call& call) const override {
    Extents dims = axis_ ? Extents(call.dims(0).begin(), call.dims(0).end()) : Extents{call.count(0)};
    const size_t axis = axis_ ? axis_->In(dims.size()) : 0;
    const ops::AxisSplit split = ops::SplitAt(dims, axis);
    const NonZeroScan scan(host(), call, 1);
    int64_t* starts = call.workspace<int64_t>() + call.count(1);
    UF_ASSIGN_OR_RETURN(dims[axis], scan.Count(starts));
    const std::span kept(call.workspace<int64_t>(), dims[axis]);
    UF_RETURN_IF_ERROR(scan.List(starts, kept.data()));
    if (const auto beyond = std::ranges::lower_bound(kept, split.extent); beyond != kept.end()) {
      return OutOfRange("condition[{}] is true, but data {} has only {} slices", *beyond, FormatExtents(call.dims(0)),
                        split.extent);
    }
    UF_ASSIGN_OR_RETURN(void* result, call.Allocate(0, dims));
    PickSlices(host(), call, split, kept, result);
    return Ok();
  }

 private:
  std::optional<ops::Axis> axis_;
};

class Gather final : public NativeKernel {
 public:
  Gather(const kit::KernelSpec& spec, const Codegen& codegen, ops::Axis axis)
      : NativeKernel(spec, codegen), axis_(axis) {}

  Result<size_t> Prepare(const Operands& operands) const override { return operands.count(1) * sizeof(int64_t); }

  Status Run(const Call& call) const override {
    const size_t axis = axis_.In(call.dims(0).size());
    const ops::AxisSplit split = ops::SplitAt(call.dims(0), axis);
    const std::span picks(call.workspace<int64_t>(), call.count(1));
    for (int64_t at = 0; at < std::ssize(picks); ++at) {
      const int64_t index = call.IntAt(1, at);
      if (index < -split.extent || index >= split.extent) {
        return OutOfRange(
            "indices[{}] is {}, but axis {} of data {} {}", at, index, axis, FormatExtents(call.dims(0)),
            split.extent == 0 ? "is empty" : fmt::format("accepts {} to {}", -split.extent, split.extent - 1));
      }
      picks[at] = index < 0 ? index + split.extent : index;
    }
    PickSlices(host(), call, split, picks, call.Output(0));
    return Ok();
  }

 private:
  ops::Axis axis_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  const DType dtype = planner.type(node.inputs[0]).dtype;
  if (node.Is("NonZero") && !NonZeroScan::Takes(dtype)) return Unsupported("it does not search {} elements", dtype);
  return ClaimAlone(planner, id);
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = NodeOf(spec);
  if (node.Is("NonZero")) return std::make_unique<NonZero>(spec, codegen);
  if (node.Is("Compress")) return std::make_unique<Compress>(spec, codegen);
  return std::make_unique<Gather>(spec, codegen, node.Is("Gather") ? ops::As<ops::Gather>(node).axis : ops::Axis{-1});
}

}  // namespace

void PickSlices(kit::Host host, const Call& call, const ops::AxisSplit& split, std::span<const int64_t> picks,
                void* result) {
  const int64_t count = std::ssize(picks);
  const auto copy_slices = [&](auto size) {
    Shares(host, split.outer * count, 1 + 0.1 * size).ForEach([&](Interval share, uint32_t) {
      const std::byte* from = call.Input(0) + share.begin / count * split.extent * size;
      for (int64_t at = share.begin, pick = at % count; at < share.end; ++at) {
        std::memcpy(static_cast<std::byte*>(result) + at * size, from + picks[pick] * size, size);
        if (++pick < count) continue;
        pick = 0;
        from += split.extent * size;
      }
    });
  };
  const size_t size = split.inner * SizeOf(call.dtype(0));
  if (size == 4) return copy_slices(std::integral_constant<size_t, 4>());
  if (size != 0) copy_slices(size);
}

const Family kSelection = {.name = "selection",
                           .ops = "Compress Gather NonZero ai.onnx.ml.ArrayFeatureExtractor",
                           .claim = Claim,
                           .make = Make};

}  // namespace upflow::cpu
