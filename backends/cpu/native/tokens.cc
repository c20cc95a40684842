// StringSplit and Tokenizer. Tokens point into their text. Each text is read twice: for the longest row, and to fill
// its own.

#include <algorithm>
#include <optional>

#include "backends/cpu/native/byte_class.h"
#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/text/text.h"
#include "graph/ops/text/utf8.h"

namespace upflow::cpu {
namespace {

// Counts the tokens of one text, and writes them if it has somewhere to.
struct TokenSink {
  StringRef* tokens = nullptr;
  int64_t count = 0;

  void Add(std::string_view token) {
    if (tokens != nullptr) tokens[count] = {token.data(), token.size()};
    ++count;
  }
};

class Splitter : public NativeKernel {
 public:
  using NativeKernel::NativeKernel;

  Result<size_t> Prepare(const Operands& operands) const final { return operands.count(0) * sizeof(int64_t); }

  Status Run(const Call& call) const final {
    const std::span texts(call.Input<StringRef>(0), call.count(0));
    const std::span counts(call.workspace<int64_t>(), texts.size());
    double bytes = 0;
    for (const StringRef& text : texts) bytes += text.size;
    const Shares shares(host(), std::ssize(texts), 10 + 2 * bytes / std::max<size_t>(texts.size(), 1));
    shares.ForEach([&](Interval share, uint32_t) {
      for (int64_t index = share.begin; index < share.end; ++index) {
        TokenSink sink;
        Split(texts[index].view(), sink);
        counts[index] = sink.count;
      }
    });
    UF_RETURN_IF_ERROR(kit::CheckStop());
    UF_ASSIGN_OR_RETURN(const int64_t width, WidthFor(call, counts));
    Extents dims(call.dims(0).begin(), call.dims(0).end());
    dims.push_back(width);
    UF_ASSIGN_OR_RETURN(void* result, call.Allocate(0, dims));
    if (result == nullptr || width == 0) return Ok();
    shares.ForEach([&](Interval share, uint32_t) {
      for (int64_t index = share.begin; index < share.end; ++index)
        Fill(texts[index].view(), std::span(static_cast<StringRef*>(result) + index * width, width));
    });
    return Ok();
  }

 protected:
  static int64_t Longest(std::span<const int64_t> counts) { return counts.empty() ? 0 : std::ranges::max(counts); }

 private:
  virtual void Split(std::string_view text, TokenSink& sink) const = 0;
  virtual Result<int64_t> WidthFor(const Call& call, std::span<const int64_t> counts) const = 0;
  virtual void Fill(std::string_view text, std::span<StringRef> row) const = 0;
};

// The first position from `at` on whose byte is, or is not, in the class.
size_t Find(std::string_view text, size_t at, const ByteClass& bytes, bool is_in) {
  while (at < text.size() && bytes[static_cast<unsigned char>(text[at])] != is_in) ++at;
  return at;
}

class StringSplit final : public Splitter {
 public:
  StringSplit(const kit::KernelSpec& spec, const Codegen& codegen)
      : Splitter(spec, codegen), op_(ops::As<ops::StringSplit>(NodeOf(spec))) {
    for (const unsigned char space : std::string_view(" \t\n\v\f\r")) spaces_[space] = true;
  }

 private:
  void Split(std::string_view text, TokenSink& sink) const override {
    const bool at_spaces = op_.delimiter.empty();
    for (size_t at = 0;;) {
      if (at_spaces) at = Find(text, at, spaces_, /*is_in=*/false);
      if (at_spaces && at == text.size()) return;
      const size_t end = sink.count == op_.most_splits ? text.size()
                         : at_spaces                   ? Find(text, at, spaces_, /*is_in=*/true)
                                                       : std::min(text.find(op_.delimiter, at), text.size());
      sink.Add(text.substr(at, end - at));
      if (end == text.size()) return;
      at = end + op_.delimiter.size();
    }
  }

  Result<int64_t> WidthFor(const Call& call, std::span<const int64_t> counts) const override {
    UF_ASSIGN_OR_RETURN(void* given, call.Allocate(1, call.dims(0)));
    if (given != nullptr) std::ranges::copy(counts, static_cast<int64_t*>(given));
    return Longest(counts);
  }

  void Fill(std::string_view text, std::span<StringRef> row) const override {
    TokenSink sink{row.data()};
    Split(text, sink);
    std::ranges::fill(row.subspan(sink.count), StringRef{"", 0});
  }

  ops::StringSplit op_;
  ByteClass spaces_{};
};

// The bytes whose runs are the tokens, if the node's patterns say no more than that.
std::optional<ByteClass> TokenBytes(const ops::Tokenizer& op) {
  if (op.separators.empty()) {
    const std::string_view pattern = op.token_pattern;
    return pattern.ends_with('+') ? ParseByteClass(pattern.substr(0, pattern.size() - 1)) : std::nullopt;
  }
  ByteClass inside;
  inside.fill(true);
  for (const std::string_view pattern : op.separators) {
    std::optional<ByteClass> separator = ParseByteClass(pattern);
    if (!separator && pattern.ends_with('+')) separator = ParseByteClass(pattern.substr(0, pattern.size() - 1));
    if (!separator) return std::nullopt;
    for (size_t byte = 0; byte < inside.size(); ++byte) inside[byte] = inside[byte] && !(*separator)[byte];
  }
  return inside;
}

bool TakesEachCharacter(const ops::Tokenizer& op) { return op.separators.empty() && op.token_pattern.empty(); }

class Tokenizer final : public Splitter {
 public:
  Tokenizer(const kit::KernelSpec& spec, const Codegen& codegen)
      : Splitter(spec, codegen), op_(ops::As<ops::Tokenizer>(NodeOf(spec))), inside_(TokenBytes(op_)) {}

 private:
  void Split(std::string_view text, TokenSink& sink) const override {
    for (size_t at = 0, end = 0; end < text.size(); at = end) {
      if (inside_) at = Find(text, at, *inside_, /*is_in=*/true);
      end = inside_ ? Find(text, at, *inside_, /*is_in=*/false) : ops::NextCharacter(text, at);
      const std::string_view token = text.substr(at, end - at);
      const bool is_long_enough = op_.fewest_characters == 1
                                      ? !token.empty()
                                      : std::ranges::count_if(token, ops::StartsCharacter) >= op_.fewest_characters;
      if (is_long_enough) sink.Add(token);
    }
  }

  // Without any token there are no marks either.
  Result<int64_t> WidthFor(const Call& call, std::span<const int64_t> counts) const override {
    for (size_t index = 0; index < counts.size(); ++index) {
      const std::string_view text = call.Input<StringRef>(0)[index].view();
      if (!ops::IsAscii(text)) UF_RETURN_IF_ERROR(ops::DecodeUtf8(text).status().In("element {}", index));
    }
    const int64_t longest = Longest(counts);
    return op_.marks_ends && longest != 0 ? longest + 2 : longest;
  }

  void Fill(std::string_view text, std::span<StringRef> row) const override {
    TokenSink sink{row.data()};
    if (op_.marks_ends) sink.Add("\x02");
    Split(text, sink);
    if (op_.marks_ends) sink.Add("\x03");
    std::ranges::fill(row.subspan(sink.count), StringRef{op_.padding.data(), op_.padding.size()});
  }

  ops::Tokenizer op_;
  std::optional<ByteClass> inside_;  // Without it, each character is a token.
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  if (const Node& node = planner.node(id); node.op == "Tokenizer") {
    const auto op = ops::As<ops::Tokenizer>(node);
    if (!TakesEachCharacter(op) && !TokenBytes(op)) {
      return Unsupported("a pattern is more than a run of one class of ASCII characters, such as [a-z]+");
    }
  }
  return ClaimAlone(planner, id);
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  if (NodeOf(spec).op == "Tokenizer") return std::make_unique<Tokenizer>(spec, codegen);
  return std::make_unique<StringSplit>(spec, codegen);
}

}  // namespace

const Family kTokens = {.name = "tokens", .ops = "StringSplit com.microsoft.Tokenizer", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
