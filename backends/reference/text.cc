#include "graph/ops/text.h"

#include <algorithm>
#include <clocale>
#include <cwctype>
#include <map>
#include <memory>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "graph/ops/attribute_tensor.h"
#include "graph/ops/regex.h"
#include "graph/ops/utf8.h"

namespace upflow::reference {
namespace {

using Strings = std::vector<std::string>;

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

Status StringSplit(Call& call) {
  UF_ASSIGN_OR_RETURN(const std::string delimiter, call.attributes().String("delimiter", ""));
  UF_ASSIGN_OR_RETURN(const int64_t most_splits, call.attributes().Int("maxsplit", -1));
  std::vector<Strings> rows;
  Ints counts;
  for (int64_t index = 0; index < call.input(0).count(); ++index) {
    counts.push_back(std::ssize(rows.emplace_back(Split(TextAt(call.input(0), index), delimiter, most_splits))));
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

// By Unicode's own mapping of each character, whatever the host's locale or the node's.
Result<std::string> ChangeCase(std::string_view text, bool to_upper) {
  const std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> unicode(
      newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr), freelocale);
  if (!unicode) return Unsupported("changing case needs the locale C.UTF-8, which this system lacks");
  UF_ASSIGN_OR_RETURN(std::u32string codes, ops::DecodeUtf8(text));
  for (char32_t& code : codes) code = (to_upper ? towupper_l : towlower_l)(code, unicode.get());
  return ops::EncodeUtf8(codes);
}

Status StringNormalizer(Call& call) {
  UF_ASSIGN_OR_RETURN(const std::string action, call.attributes().String("case_change_action", "NONE"));
  UF_ASSIGN_OR_RETURN(const bool is_case_sensitive, call.attributes().Flag("is_case_sensitive", false));
  UF_ASSIGN_OR_RETURN(Strings stop_words, call.attributes().Strings("stopwords"));
  const auto comparable = [&](const std::string& word) -> Result<std::string> {
    if (is_case_sensitive || stop_words.empty()) return word;
    return ChangeCase(word, /*to_upper=*/false);
  };
  for (std::string& word : stop_words) {
    UF_ASSIGN_OR_RETURN(word, comparable(word));
  }
  Strings kept;
  for (int64_t index = 0; index < call.input(0).count(); ++index) {
    std::string word(TextAt(call.input(0), index));
    UF_ASSIGN_OR_RETURN(const std::string key, comparable(word));
    if (std::ranges::count(stop_words, key) != 0) continue;
    if (action != "NONE") {
      UF_ASSIGN_OR_RETURN(word, ChangeCase(word, action == "UPPER"));
    }
    kept.push_back(std::move(word));
  }
  if (kept.empty()) kept.emplace_back();
  Extents dims = call.input(0).dims();
  dims.back() = std::ssize(kept);
  UF_RETURN_IF_ERROR(call.AllocateOutput(0, dims));
  for (size_t index = 0; index < kept.size(); ++index) SetText(call, index, std::move(kept[index]));
  return Ok();
}

Status RegexFullMatch(Call& call) {
  UF_ASSIGN_OR_RETURN(const std::string pattern, call.attributes().String("pattern", ""));
  UF_ASSIGN_OR_RETURN(const ops::Regex regex, ops::Regex::Compile(pattern));
  for (int64_t index = 0; index < call.input(0).count(); ++index) {
    UF_ASSIGN_OR_RETURN(const std::u32string text,
                        ops::DecodeUtf8(TextAt(call.input(0), index)).In("element {}", index));
    call.output(0).mutable_data<bool>()[index] = regex.MatchesAll(text);
  }
  return Ok();
}

using Vocabulary = std::map<Strings, const ops::TfIdf::Gram*>;

void CountGrams(const ops::TfIdf& op, const Vocabulary& vocabulary, const Strings& items, double* row) {
  const int64_t size = std::ssize(items);
  for (int64_t skip = 0; skip <= std::min(op.most_skipped, size); ++skip) {
    for (int64_t first = 0; first < size; ++first) {
      Strings gram;
      for (int64_t at = first; at < size && std::ssize(gram) < op.longest; at += skip + 1) {
        gram.push_back(items[at]);
        // A single item is the same whatever is skipped, and counts once.
        if (std::ssize(gram) < op.shortest || (gram.size() == 1 && skip > 0)) continue;
        const auto found = vocabulary.find(gram);
        if (found == vocabulary.end()) continue;
        double& total = row[found->second->column];
        if (op.mode == ops::TfIdf::Mode::kWeightIfPresent) total = 0;
        total += op.mode == ops::TfIdf::Mode::kCount ? 1 : found->second->weight;
      }
    }
  }
}

Strings Keys(const Tensor& tensor, int64_t first, int64_t count) {
  Strings keys(count);
  for (int64_t index = 0; index < count; ++index) keys[index] = ops::KeyAt(tensor, first + index);
  return keys;
}

Status TfIdfVectorizer(Call& call) {
  UF_ASSIGN_OR_RETURN(const ops::TfIdf op, ops::TfIdf::Parse(call.attributes()));
  Vocabulary vocabulary;
  for (const ops::TfIdf::Gram& gram : op.grams) vocabulary.emplace(Keys(op.pool, gram.first, gram.length), &gram);
  const int64_t length = call.input(0).dims().back();
  Doubles result(call.output(0).count());
  for (int64_t row = 0; row * op.columns < std::ssize(result); ++row) {
    CountGrams(op, vocabulary, Keys(call.input(0), row * length, length), &result[row * op.columns]);
  }
  call.StoreOutput(0, result);
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"StringConcat", StringConcat},     {"StringSplit", StringSplit},         {"StringNormalizer", StringNormalizer},
    {"RegexFullMatch", RegexFullMatch}, {"TfIdfVectorizer", TfIdfVectorizer},
};

}  // namespace

std::span<const KernelDef> TextKernels() { return kKernels; }

}  // namespace upflow::reference
