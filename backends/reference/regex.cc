// The operators that take regular expressions, whose syntax ONNX defines as RE2's.

#include <re2/re2.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "backends/reference/families.h"
#include "backends/reference/scratch.h"
#include "backends/reference/stop.h"
#include "graph/ops/text/text.h"
#include "graph/ops/text/utf8.h"

namespace upflow::reference {
namespace {

using ops::NextCharacter;
using ops::StartsCharacter;
using Regex = std::shared_ptr<const RE2>;
using Tokens = Scratch<std::string_view>;

// Of the matches that start first, the longest wins, as in ONNX Runtime's Tokenizer.
Result<Regex> Compile(const std::string& pattern) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(true);
  Regex regex = std::make_shared<const RE2>(pattern, options);
  if (!regex->ok()) return InvalidModel("\"{}\" is no regular expression in RE2's syntax: {}", pattern, regex->error());
  return regex;
}

Result<Run> PrepareFullMatch(const Node& node, DType /*input*/) {
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::RegexFullMatch>(node));
  UF_ASSIGN_OR_RETURN(const Regex regex, Compile(op.pattern));
  return [regex](Call& call) {
    for (int64_t index = 0, count = call.input(0).count(); index < count; ++index) {
      const std::string_view text = call.input(0).data<StringRef>()[index].view();
      CountWork(std::ssize(text));
      call.output(0).mutable_data<bool>()[index] = RE2::FullMatch(text, *regex);
    }
    return Ok();
  };
}

struct Match {
  size_t begin;
  size_t end;
};

std::optional<Match> Search(const RE2& regex, std::string_view text, size_t from) {
  re2::StringPiece found;
  if (from > text.size() || !regex.Match(text, from, text.size(), RE2::UNANCHORED, &found, 1)) return std::nullopt;
  const auto begin = static_cast<size_t>(found.data() - text.data());
  CountWork(static_cast<int64_t>(text.size() - from));  // It may have read to the end to rule out a longer match.
  return Match{begin, begin + found.size()};
}

struct Tokenizer {
  ops::Tokenizer op;
  std::vector<Regex> separators;
  Regex token_pattern;

  // Says whether the token is long enough.
  bool Offer(std::string_view token, Tokens& tokens) const {
    if (std::ranges::count_if(token, StartsCharacter) < op.fewest_characters) return false;
    tokens.push_back(token);
    return true;
  }

  void Split(const RE2& separator, std::string_view text, Tokens& tokens) const {
    size_t at = 0;
    while (const std::optional<Match> match = Search(separator, text, at)) {
      Offer(text.substr(at, match->begin - at), tokens);
      at = match->end > match->begin ? match->end : NextCharacter(text, match->begin);
    }
    if (at < text.size()) Offer(text.substr(at), tokens);
  }

  Tokens TokensOf(std::string_view text) const {
    Tokens tokens;
    if (token_pattern != nullptr) {
      size_t at = 0;
      while (const std::optional<Match> match = Search(*token_pattern, text, at)) {
        const bool is_token = Offer(text.substr(match->begin, match->end - match->begin), tokens);
        at = is_token ? match->end : NextCharacter(text, match->begin);
      }
    } else if (!separators.empty()) {
      tokens = {text};
      for (const Regex& separator : separators) {
        for (const std::string_view piece : std::exchange(tokens, {})) Split(*separator, piece, tokens);
      }
    } else {
      for (size_t at = 0; at < text.size(); at += tokens.back().size())
        tokens.push_back(text.substr(at, NextCharacter(text, at) - at));
    }
    return tokens;
  }

  Status operator()(Call& call) const {
    const Tensor& input = call.input(0);
    Scratch<Tokens> rows(input.count());
    size_t width = 0;
    for (size_t index = 0; index < rows.size(); ++index) {
      const std::string_view text = input.data<StringRef>()[index].view();
      UF_RETURN_IF_ERROR(ops::DecodeUtf8(text).status().In("element {}", index));
      rows[index] = TokensOf(text);
      width = std::max(width, rows[index].size());
    }
    // Without any token there are no marks either.
    const bool marks_ends = op.marks_ends && width != 0;
    if (marks_ends) width += 2;
    Extents dims = input.dims();
    dims.push_back(static_cast<int64_t>(width));
    UF_RETURN_IF_ERROR(call.AllocateOutput(0, dims));
    auto* next = call.output(0).mutable_data<StringRef>();
    for (Tokens& tokens : rows) {
      if (marks_ends) {
        tokens.insert(tokens.begin(), "\x02");
        tokens.emplace_back("\x03");
      }
      for (size_t at = 0; at < width; ++at) {
        const std::string_view token = at < tokens.size() ? tokens[at] : std::string_view(op.padding);
        *next++ = {token.data(), token.size()};
      }
    }
    return Ok();
  }
};

Result<Run> PrepareTokenizer(const Node& node, DType /*input*/) {
  Tokenizer tokenizer;
  UF_ASSIGN_OR_RETURN(tokenizer.op, ops::Parse<ops::Tokenizer>(node));
  for (const std::string& separator : tokenizer.op.separators) {
    UF_ASSIGN_OR_RETURN(tokenizer.separators.emplace_back(), Compile(separator));
  }
  if (!tokenizer.op.token_pattern.empty()) {
    UF_ASSIGN_OR_RETURN(tokenizer.token_pattern, Compile(tokenizer.op.token_pattern));
  }
  return tokenizer;
}

constexpr KernelDef kKernels[] = {{"RegexFullMatch", PrepareFullMatch},
                                  {"Tokenizer", PrepareTokenizer, "com.microsoft"}};

}  // namespace

std::span<const KernelDef> RegexKernels() { return kKernels; }

}  // namespace upflow::reference
