#include "graph/ops/text/text.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "backends/reference/key_index.h"
#include "backends/reference/stop.h"
#include "graph/ops/text/case_mapper.h"

namespace upflow::reference {
namespace {

using ops::CaseMapper;
using Strings = Scratch<std::string>;

std::string_view TextAt(const Tensor& tensor, int64_t index) { return tensor.data<StringRef>()[index].view(); }

void SetText(Call& call, int64_t index, std::string text) {
  call.output(0).mutable_data<StringRef>()[index] = call.Keep(std::move(text));
}

Status StringConcat(Call& call) {
  const Ints left = BroadcastOffsets(call.input(0).dims(), call.output(0).dims());
  const Ints right = BroadcastOffsets(call.input(1).dims(), call.output(0).dims());
  for (size_t index = 0; index < left.size(); ++index) {
    SetText(call, index, std::string(TextAt(call.input(0), left[index])).append(TextAt(call.input(1), right[index])));
  }
  return Ok();
}

// Without a delimiter, runs of white space separate the pieces, and there are no empty ones.
Strings Split(std::string_view text, std::string_view delimiter, int64_t most_splits) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  Strings pieces;
  while (true) {
    if (delimiter.empty()) {
      text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
      if (text.empty()) return pieces;
    }
    size_t end = delimiter.empty() ? text.find_first_of(kSpace) : text.find(delimiter);
    if (std::ssize(pieces) == most_splits) end = std::string_view::npos;
    pieces.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + delimiter.size());
  }
}

Status StringSplit(const ops::StringSplit& op, Call& call) {
  Scratch<Strings> rows;
  Ints counts;
  for (int64_t index = 0; index < call.input(0).count(); ++index) {
    counts.push_back(std::ssize(rows.emplace_back(Split(TextAt(call.input(0), index), op.delimiter, op.most_splits))));
  }
  Extents dims = call.input(0).dims();
  UF_RETURN_IF_ERROR(call.AllocateOutput(1, dims));
  call.StoreOutput(1, counts);
  dims.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  UF_RETURN_IF_ERROR(call.AllocateOutput(0, dims));
  if (!call.has_output(0)) return Ok();
  int64_t next = 0;
  for (Strings& pieces : rows) {
    pieces.resize(dims.back());
    for (std::string& piece : pieces) SetText(call, next++, std::move(piece));
  }
  return Ok();
}

Result<Run> PrepareStringNormalizer(const Node& node, DType /*input*/) {
  using enum CaseMapper::Change;
  UF_ASSIGN_OR_RETURN(const auto op, ops::StringNormalizer::Read(node));
  UF_ASSIGN_OR_RETURN(const CaseMapper mapper, CaseMapper::For(op.alphabet));
  const CaseMapper::Change to_compare = op.is_case_sensitive || op.stop_words.empty() ? kNone : kLower;
  std::unordered_set<std::string> stop_words;
  for (const std::string& word : op.stop_words) {
    UF_ASSIGN_OR_RETURN(std::string key, mapper.Apply(to_compare, word));
    stop_words.insert(std::move(key));
  }
  return [mapper, to_compare, change = op.change, stop_words = std::move(stop_words)](Call& call) -> Status {
    Strings kept;
    for (int64_t index = 0; index < call.input(0).count(); ++index) {
      const std::string_view word = TextAt(call.input(0), index);
      UF_ASSIGN_OR_RETURN(const std::string key, mapper.Apply(to_compare, word));
      if (stop_words.contains(key)) continue;
      UF_ASSIGN_OR_RETURN(kept.emplace_back(), mapper.Apply(change, word));
    }
    if (kept.empty()) kept.emplace_back();
    Extents dims = call.input(0).dims();
    dims.back() = std::ssize(kept);
    UF_RETURN_IF_ERROR(call.AllocateOutput(0, dims));
    for (size_t index = 0; index < kept.size(); ++index) SetText(call, index, std::move(kept[index]));
    return Ok();
  };
}

// The n-grams as a trie, whose edges are the positions at which the pool first has their items.
class TfIdfVectorizer {
 public:
  explicit TfIdfVectorizer(ops::TfIdf op) : op_(std::move(op)), items_(op_.pool, KeyIndex::OfEqualKeys::kFirst) {
    for (int64_t index = 0; index < std::ssize(op_.grams); ++index) {
      const ops::TfIdf::Gram& gram = op_.grams[index];
      if (gram.length < op_.shortest || gram.length > op_.longest) continue;
      int64_t prefix = kRoot;
      for (int64_t at = gram.first; at < gram.first + gram.length; ++at) {
        const auto [edge, is_new] = edges_.try_emplace(Edge(prefix, items_.Find(op_.pool, at)), gram_of_prefix_.size());
        if (is_new) gram_of_prefix_.push_back(kNoGram);
        prefix = edge->second;
      }
      if (gram_of_prefix_[prefix] == kNoGram) gram_of_prefix_[prefix] = index;
    }
  }

  Status operator()(Call& call) const {
    const Tensor& out = call.output(0);
    const int64_t width = out.dims().back();
    FillWithZeros(out);
    Ints items(call.input(0).dims().back());
    for (int64_t row = 0; row < out.count() / width; ++row) {
      for (size_t at = 0; at < items.size(); ++at) items[at] = items_.Find(call.input(0), row * items.size() + at);
      CountGrams(items, out.mutable_data<float>() + row * width);
    }
    return Ok();
  }

 private:
  static constexpr int64_t kRoot = 0;
  static constexpr int64_t kNoGram = -1;

  static int64_t Edge(int64_t prefix, int64_t item) { return prefix << 32 | item; }

  void CountGrams(const Ints& items, float* row) const {
    using enum ops::TfIdf::Mode;
    const int64_t size = std::ssize(items);
    const int64_t most_skipped = op_.longest > 1 ? std::min(op_.most_skipped, size) : 0;
    for (int64_t skip = 0; skip <= most_skipped; ++skip) {
      for (int64_t first = 0; first < size; ++first) {
        int64_t prefix = kRoot;
        for (int64_t at = first; at < size && items[at] != KeyIndex::kAbsent; at += skip + 1) {
          const auto edge = edges_.find(Edge(prefix, items[at]));
          if (edge == edges_.end()) break;
          prefix = edge->second;
          // A single item is the same whatever is skipped, and counts once.
          if (gram_of_prefix_[prefix] == kNoGram || (at == first && skip > 0)) continue;
          const ops::TfIdf::Gram& gram = op_.grams[gram_of_prefix_[prefix]];
          float& total = row[gram.column];
          if (op_.mode == kWeightIfPresent) total = 0;
          total += op_.mode == kCount ? 1 : gram.weight;
        }
      }
      CountWork(size * op_.longest);
    }
  }

  ops::TfIdf op_;
  KeyIndex items_;
  std::unordered_map<int64_t, int64_t> edges_;
  Ints gram_of_prefix_ = {kNoGram};
};

Result<Run> PrepareTfIdfVectorizer(const Node& node, DType /*input*/) {
  UF_ASSIGN_OR_RETURN(ops::TfIdf op, ops::TfIdf::Read(node));
  return TfIdfVectorizer(std::move(op));
}

constexpr KernelDef kKernels[] = {
    {"StringConcat", StringConcat},
    {"StringSplit", Parsed<StringSplit>},
    {"StringNormalizer", PrepareStringNormalizer},
    {"TfIdfVectorizer", PrepareTfIdfVectorizer},
};

}  // namespace

std::span<const KernelDef> TextKernels() { return kKernels; }

}  // namespace upflow::reference
