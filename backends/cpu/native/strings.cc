// The operators that join, compare and normalise strings.

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "backends/cpu/native/key_table.h"
#include "graph/base/machine_memory.h"
#include "graph/ops/axes.h"
#include "graph/ops/movement/rearrange.h"
#include "graph/ops/text/case_mapper.h"

namespace upflow::cpu {
namespace {

// Gives `texts`, whose sizes are set, the characters that lie one after another in `characters`.
void PointInto(const std::string& characters, std::span<StringRef> texts) {
  const char* next = characters.data();
  for (StringRef& text : texts) text.data = std::exchange(next, next + text.size);
}

// Calls visit(index, left, right) for each element of the result, in order.
void ForEachPair(const Call& call, const auto& visit) {
  const ExtentsView dims = call.output_dims(0);
  const Extents strides[] = {ops::BroadcastStrides(call.dims(0), dims), ops::BroadcastStrides(call.dims(1), dims)};
  const StringRef* inputs[] = {call.Input<StringRef>(0), call.Input<StringRef>(1)};
  Extents position(dims.size());
  int64_t offsets[] = {0, 0};
  for (int64_t index = 0, count = CountOf(dims); index < count; ++index) {
    visit(index, inputs[0][offsets[0]].view(), inputs[1][offsets[1]].view());
    for (size_t axis = dims.size(); axis-- > 0;) {
      const int64_t step = position[axis] + 1 < dims[axis] ? 1 : -position[axis];
      position[axis] += step;
      for (const int side : {0, 1}) offsets[side] += step * strides[side][axis];
      if (step == 1) break;
    }
  }
}

class StringConcat final : public NativeKernel {
 public:
  using NativeKernel::NativeKernel;

  Status Run(const Call& call) const override {
    const std::span results(call.Output<StringRef>(0), CountOf(call.output_dims(0)));
    size_t bytes = 0;
    ForEachPair(call, [&](int64_t index, std::string_view left, std::string_view right) {
      bytes += results[index].size = left.size() + right.size();
    });
    constexpr size_t kLeastChecked = size_t{1} << 20;
    if (bytes >= kLeastChecked) UF_RETURN_IF_ERROR(CheckRoomOnMachine(bytes));
    std::string& characters = call.characters();
    characters.reserve(bytes);
    ForEachPair(call,
                [&](int64_t, std::string_view left, std::string_view right) { characters.append(left).append(right); });
    PointInto(characters, results);
    return Ok();
  }
};

class Equal final : public NativeKernel {
 public:
  using NativeKernel::NativeKernel;

  Status Run(const Call& call) const override {
    auto* results = call.Output<bool>(0);
    ForEachPair(call,
                [&](int64_t index, std::string_view left, std::string_view right) { results[index] = left == right; });
    return Ok();
  }
};

class Concat final : public NativeKernel {
 public:
  Concat(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), axis_(ops::As<ops::Concat>(NodeOf(spec)).axis) {}

  Status Run(const Call& call) const override {
    const ExtentsView dims = call.output_dims(0);
    const auto [rows, extent, inner] = ops::SplitAt(dims, axis_.In(dims.size()));
    auto* columns = call.Output<StringRef>(0);
    for (size_t input = 0; input < call.input_count(); ++input) {
      const auto* data = call.Input<StringRef>(input);
      const int64_t width = call.count(input) / rows;
      for (int64_t row = 0; row < rows; ++row) std::copy_n(data + row * width, width, columns + row * extent * inner);
      columns += width;
    }
    return Ok();
  }

 private:
  ops::Axis axis_;
};

class StringNormalizer final : public NativeKernel {
 public:
  using Change = ops::StringNormalizer::CaseChange;

  static KernelResult Make(const kit::KernelSpec& spec, const Codegen& codegen) {
    UF_ASSIGN_OR_RETURN(auto op, ops::StringNormalizer::Read(NodeOf(spec)));
    UF_ASSIGN_OR_RETURN(ops::CaseMapper mapper, ops::CaseMapper::For(op.alphabet));
    const Change to_compare = op.is_case_sensitive ? Change::kNone : Change::kLower;
    for (std::string& word : op.stop_words) {
      UF_ASSIGN_OR_RETURN(word, mapper.Apply(to_compare, word));
    }
    return std::make_unique<StringNormalizer>(spec, codegen, op, std::move(mapper), to_compare);
  }

  StringNormalizer(const kit::KernelSpec& spec, const Codegen& codegen, const ops::StringNormalizer& op,
                   ops::CaseMapper mapper, Change to_compare)
      : NativeKernel(spec, codegen), mapper_(std::move(mapper)), change_(op.change), to_compare_(to_compare) {
    if (op.stop_words.empty()) return;
    stop_words_.emplace(Tensor::FromStrings({std::ssize(op.stop_words)}, op.stop_words), KeyTable::OfEqualKeys::kFirst);
  }

  Result<size_t> Prepare(const Operands& operands) const override {
    return (operands.count(0) + 1) * sizeof(StringRef);
  }

  Status Run(const Call& call) const override {
    auto* kept = call.workspace<StringRef>();
    int64_t count = 0;
    for (const StringRef& word : std::span(call.Input<StringRef>(0), call.count(0))) {
      if (stop_words_) {
        UF_ASSIGN_OR_RETURN(const std::string key, mapper_.Apply(to_compare_, word.view()));
        if (stop_words_->Find(key) != kNotListed) continue;
      }
      UF_ASSIGN_OR_RETURN(const std::string changed, mapper_.Apply(change_, word.view()));
      call.characters() += changed;
      kept[count++].size = changed.size();
    }
    if (count == 0) kept[count++].size = 0;
    PointInto(call.characters(), std::span(kept, count));
    Extents dims(call.dims(0).begin(), call.dims(0).end());
    dims.back() = count;
    UF_ASSIGN_OR_RETURN(void* result, call.Allocate(0, dims));
    std::copy_n(kept, count, static_cast<StringRef*>(result));
    return Ok();
  }

 private:
  ops::CaseMapper mapper_;
  Change change_;
  Change to_compare_;
  std::optional<KeyTable> stop_words_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const DType dtype = planner.type(planner.node(id).inputs[0]).dtype;
  if (dtype != DType::kString) return Unsupported("its elements are {}, not strings", dtype);
  return ClaimAlone(planner, id);
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = NodeOf(spec);
  if (node.Is("Concat")) return std::make_unique<Concat>(spec, codegen);
  if (node.Is("Equal")) return std::make_unique<Equal>(spec, codegen);
  if (node.Is("StringConcat")) return std::make_unique<StringConcat>(spec, codegen);
  return StringNormalizer::Make(spec, codegen);
}

}  // namespace

const Family kStrings = {
    .name = "strings", .ops = "Concat Equal StringConcat StringNormalizer", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
