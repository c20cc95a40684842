// Unique sorts the slices by keys that order as their elements do, and then reads off the runs of equal ones.

#include <algorithm>
#include <cmath>
#include <compare>
#include <string_view>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/numbers.h"
#include "backends/cpu/native/selection.h"
#include "graph/ops/movement/filter.h"

namespace upflow::cpu {
namespace {

// NaNs equal each other, and come last.
int64_t KeyOf(DType dtype, const void* data, int64_t index) {
  if (!IsFloat(dtype)) return LoadInt(dtype, data, index) ^ (dtype == DType::kUint64 ? INT64_MIN : 0);
  const double x = LoadDouble(dtype, data, index);
  return std::isnan(x) ? INT64_MAX : OrderKeyOf(x);
}

// A slice, behind the key of its first element, which settles most comparisons.
struct Entry {
  int64_t key;
  int64_t slice;
};

// Equal slices, which are neighbours among the sorted entries.
struct Group {
  int64_t begin;
  int64_t count;
};

class Unique final : public NativeKernel {
 public:
  Unique(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), op_(ops::As<ops::Unique>(NodeOf(spec))) {}

  Result<size_t> Prepare(const Operands& operands) const override {
    constexpr int64_t kWordsPerSlice = (sizeof(Entry) + sizeof(Group)) / sizeof(int64_t) + 1;
    return ByteSize(DType::kInt64, {{SplitOf(operands).extent, kWordsPerSlice}});
  }

  Status Run(const Call& call) const override {
    const ops::AxisSplit split = SplitOf(call);
    const std::span entries(call.workspace<Entry>(), split.extent);
    auto* const all_groups = reinterpret_cast<Group*>(entries.data() + split.extent);
    const std::span groups(all_groups, FindGroups(call, split, entries, all_groups));
    UF_RETURN_IF_ERROR(kit::CheckStop());
    const auto first_of = [&](const Group& group) { return entries[group.begin].slice; };
    if (!op_.sorted) std::ranges::sort(groups, {}, first_of);

    const int64_t count = std::ssize(groups);
    const std::span picks(reinterpret_cast<int64_t*>(all_groups + split.extent), count);
    std::ranges::transform(groups, picks.begin(), first_of);
    UF_ASSIGN_OR_RETURN(void* firsts, call.Allocate(1, {{count}}));
    UF_ASSIGN_OR_RETURN(void* inverse, call.Allocate(2, {{split.extent}}));
    UF_ASSIGN_OR_RETURN(void* counts, call.Allocate(3, {{count}}));
    if (firsts != nullptr) std::ranges::copy(picks, static_cast<int64_t*>(firsts));
    if (counts != nullptr) std::ranges::transform(groups, static_cast<int64_t*>(counts), &Group::count);
    for (int64_t index = 0; index < count && inverse != nullptr; ++index) {
      for (const Entry& entry : entries.subspan(groups[index].begin, groups[index].count))
        static_cast<int64_t*>(inverse)[entry.slice] = index;
    }

    Extents dims = op_.axis ? Extents(call.dims(0).begin(), call.dims(0).end()) : Extents(1);
    dims[op_.axis ? op_.axis->In(dims.size()) : 0] = count;
    UF_ASSIGN_OR_RETURN(void* result, call.Allocate(0, dims));
    if (CountOf(dims) != 0) PickSlices(host(), call, split, picks, result);
    return Ok();
  }

 private:
  ops::AxisSplit SplitOf(const Operands& operands) const {
    if (!op_.axis) return {1, operands.count(0), 1};
    return ops::SplitAt(operands.dims(0), op_.axis->In(operands.dims(0).size()));
  }

  // Sorts the entries, equal ones by position, and gives the number of groups.
  static int64_t FindGroups(const Call& call, const ops::AxisSplit& split, std::span<Entry> entries, Group* groups) {
    const DType dtype = call.dtype(0);
    const std::byte* data = call.Input(0);
    const int64_t size = split.outer * split.inner;
    const int64_t keyed = dtype != DType::kString && size > 0 ? 1 : 0;
    for (int64_t slice = 0; slice < split.extent; ++slice)
      entries[slice] = {keyed != 0 ? KeyOf(dtype, data, slice * split.inner) : 0, slice};
    const auto compare = [&](const Entry& a, const Entry& b) {
      std::strong_ordering order = a.key <=> b.key;
      for (int64_t element = keyed; element < size && std::is_eq(order); ++element) {
        const int64_t base = element / split.inner * split.extent * split.inner + element % split.inner;
        const int64_t left = base + a.slice * split.inner;
        const int64_t right = base + b.slice * split.inner;
        const auto* texts = call.Input<StringRef>(0);
        order = dtype == DType::kString ? texts[left].view() <=> texts[right].view()
                                        : KeyOf(dtype, data, left) <=> KeyOf(dtype, data, right);
      }
      return order;
    };
    std::sort(entries.begin(), entries.end(), [&](const Entry& a, const Entry& b) {
      const std::strong_ordering order = compare(a, b);
      return std::is_eq(order) ? a.slice < b.slice : std::is_lt(order);
    });
    int64_t count = 0;
    for (int64_t at = 0; at < split.extent; ++at) {
      if (at == 0 || std::is_neq(compare(entries[at - 1], entries[at]))) groups[count++] = {at, 0};
      ++groups[count - 1].count;
    }
    return count;
  }

  ops::Unique op_;
};

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) { return std::make_unique<Unique>(spec, codegen); }

}  // namespace

const Family kUnique = {.name = "unique", .ops = "Unique", .claim = ClaimAlone, .make = Make};

}  // namespace upflow::cpu
