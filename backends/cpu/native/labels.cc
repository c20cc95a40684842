// The operators that look elements up in a list: encoders of categories and labels, and TfIdfVectorizer.

#include <algorithm>
#include <atomic>
#include <cstring>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "backends/cpu/native/key_table.h"
#include "graph/ops/ml/ml.h"
#include "graph/ops/text/text.h"

namespace upflow::cpu {
namespace {

using enum KeyTable::OfEqualKeys;

constexpr double kLookUpNanoseconds = 12;
constexpr double kZeroNanoseconds = 0.15;

class OneHotEncoder final : public NativeKernel {
 public:
  OneHotEncoder(const kit::KernelSpec& spec, const Codegen& codegen, const ops::OneHotEncoder& op)
      : NativeKernel(spec, codegen),
        categories_(op.categories, kLast),
        width_(op.categories.count()),
        allows_unknown_(op.allows_unknown) {}

  Status Run(const Call& call) const override {
    const auto find = [&, dtype = call.dtype(0), data = call.Input(0)](int64_t index) {
      return categories_.Find(dtype, data, index);
    };
    auto* result = call.Output<float>(0);
    std::atomic<bool> has_unknown = false;
    Shares(host(), call.count(0), kLookUpNanoseconds + kZeroNanoseconds * width_).ForEach([&](Interval rows, uint32_t) {
      std::fill_n(result + rows.begin * width_, rows.size() * width_, 0.0F);
      for (int64_t index = rows.begin; index < rows.end; ++index) {
        if (const int64_t category = find(index); category != kNotListed) {
          result[index * width_ + category] = 1;
        } else if (!allows_unknown_) {
          has_unknown.store(true, std::memory_order_relaxed);
        }
      }
    });
    if (!has_unknown) return Ok();
    int64_t index = 0;
    while (find(index) != kNotListed) ++index;
    const std::string shown = call.dtype(0) == DType::kString ? std::string(call.Input<StringRef>(0)[index].view())
                                                              : std::to_string(call.IntAt(0, index));
    return OutOfRange("element {} is \"{}\", which is none of the {} categories", index, shown, width_);
  }

 private:
  KeyTable categories_;
  int64_t width_;
  bool allows_unknown_;
};

class LabelMap final : public NativeKernel {
 public:
  LabelMap(const kit::KernelSpec& spec, const Codegen& codegen, ops::LabelMap map)
      : NativeKernel(spec, codegen), map_(std::move(map)), keys_(map_.keys, map_.first_key_wins ? kFirst : kLast) {}

  Status Run(const Call& call) const override {
    const DType dtype = call.dtype(0);
    const size_t size = SizeOf(map_.values.dtype());
    const std::byte* data = call.Input(0);
    std::byte* result = call.Output(0);
    Shares(host(), call.count(0), kLookUpNanoseconds).ForEach([&](Interval share, uint32_t) {
      for (int64_t index = share.begin; index < share.end; ++index) {
        const int64_t key = keys_.Find(dtype, data, index);
        std::memcpy(result + index * size, key == kNotListed ? map_.fallback.data() : map_.values.data() + key * size,
                    size);
      }
    });
    return Ok();
  }

 private:
  ops::LabelMap map_;
  KeyTable keys_;
};

// The n-grams form a trie. An item is known by its first position in the pool, and so is the prefix of only that item.
class TfIdfVectorizer final : public NativeKernel {
 public:
  TfIdfVectorizer(const kit::KernelSpec& spec, const Codegen& codegen, const ops::TfIdf& op)
      : NativeKernel(spec, codegen),
        accumulates_(op.mode != ops::TfIdf::Mode::kWeightIfPresent),
        most_skipped_(op.longest > 1 ? op.most_skipped : 0),
        items_(op.pool, kFirst),
        edges_(op.pool.count() - std::ssize(op.grams)),
        prefixes_(op.pool.count()) {
    for (const ops::TfIdf::Gram& gram : op.grams) {
      if (gram.length < op.shortest || gram.length > op.longest) continue;
      const auto item = [&](int64_t at) { return items_.Find(op.pool.dtype(), op.pool.data(), gram.first + at); };
      int64_t prefix = item(0);
      for (int64_t at = 1; at < gram.length; ++at) {
        prefixes_[prefix].continues = true;
        prefix = edges_.Insert(Edge(prefix, item(at)), CodeTable::AnyPosition, std::ssize(prefixes_));
        if (prefix == std::ssize(prefixes_)) prefixes_.emplace_back();
      }
      if (prefixes_[prefix].column != kNotListed) continue;
      prefixes_[prefix].column = gram.column;
      prefixes_[prefix].weight = op.mode == ops::TfIdf::Mode::kCount ? 1 : gram.weight;
    }
  }

  Result<size_t> Prepare(const Operands& operands) const override {
    return SharesOf(operands).threads() * operands.dims(0).back() * sizeof(int64_t);
  }

  Status Run(const Call& call) const override {
    const DType dtype = call.dtype(0);
    const int64_t length = call.dims(0).back();
    const int64_t width = call.output_dims(0).back();
    const std::byte* data = call.Input(0);
    SharesOf(call).ForEach([&](Interval rows, uint32_t worker) {
      const std::span items(call.workspace<int64_t>() + worker * length, length);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t at = 0; at < length; ++at) items[at] = items_.Find(dtype, data, row * length + at);
        float* totals = call.Output<float>(0) + row * width;
        std::fill_n(totals, width, 0.0F);
        CountGrams(items, totals);
      }
    });
    return Ok();
  }

 private:
  struct Prefix {
    int64_t column = kNotListed;  // If it is a whole n-gram.
    float weight = 0;
    bool continues = false;
  };

  static uint64_t Edge(int64_t prefix, int64_t item) { return prefix << 32 | item; }

  Shares SharesOf(const Operands& operands) const {
    const int64_t width = operands.output_dims(0).back();
    return {host(), CountOf(operands.output_dims(0)) / width,
            2 * kLookUpNanoseconds * operands.dims(0).back() + kZeroNanoseconds * width};
  }

  void CountGrams(std::span<const int64_t> items, float* totals) const {
    const auto count = [&](int64_t prefix) {
      const auto& [column, weight, continues] = prefixes_[prefix];
      if (column != kNotListed) totals[column] = accumulates_ ? totals[column] + weight : weight;
    };
    const int64_t size = std::ssize(items);
    for (int64_t skip = 0; skip <= std::min(most_skipped_, size) && (skip == 0 || !kit::ShouldStop()); ++skip) {
      for (int64_t first = 0; first < size; ++first) {
        int64_t prefix = items[first];
        // A single item is the same whatever is skipped, and counts once.
        if (prefix != kNotListed && skip == 0) count(prefix);
        for (int64_t at = first + skip + 1; at < size && prefix != kNotListed; at += skip + 1) {
          if (items[at] == kNotListed || !prefixes_[prefix].continues) break;
          prefix = edges_.Find(Edge(prefix, items[at]), CodeTable::AnyPosition);
          if (prefix != kNotListed) count(prefix);
        }
      }
    }
  }

  bool accumulates_;
  int64_t most_skipped_;
  KeyTable items_;
  CodeTable edges_;
  std::vector<Prefix> prefixes_;
};

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = NodeOf(spec);
  if (node.op == "TfIdfVectorizer") {
    UF_ASSIGN_OR_RETURN(const ops::TfIdf op, ops::TfIdf::Read(node));
    return std::make_unique<TfIdfVectorizer>(spec, codegen, op);
  }
  if (node.op == "OneHotEncoder") {
    UF_ASSIGN_OR_RETURN(const ops::OneHotEncoder op, ops::OneHotEncoder::Read(node, InputTypeOf(spec)));
    return std::make_unique<OneHotEncoder>(spec, codegen, op);
  }
  UF_ASSIGN_OR_RETURN(ops::LabelMap map, ops::LabelMap::Read(node, InputTypeOf(spec)));
  return std::make_unique<LabelMap>(spec, codegen, std::move(map));
}

}  // namespace

const Family kLabels = {
    .name = "labels",
    .ops = "TfIdfVectorizer ai.onnx.ml.CategoryMapper ai.onnx.ml.LabelEncoder ai.onnx.ml.OneHotEncoder",
    .claim = ClaimAlone,
    .make = Make};

}  // namespace upflow::cpu
