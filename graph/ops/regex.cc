#include "graph/ops/regex.h"

#include <algorithm>
#include <charconv>

#include "graph/ops/utf8.h"

namespace upflow::ops {
namespace {

using Program = std::vector<Regex::Step>;
using Ranges = decltype(Regex::Step::ranges);
using enum Regex::Step::Kind;

constexpr char32_t kLastCode = 0x1FFFFF;
constexpr int kMostRepeats = 1000;
constexpr int kDeepestGroup = 100;
constexpr size_t kMostSteps = 100'000;
constexpr size_t kMostCopied = 1'000'000;

// Each class is spelled as the two ends of each of its ranges.
constexpr std::u32string_view kWord = U"09AZ__az";
constexpr std::pair<std::u32string_view, std::u32string_view> kNamedClasses[] = {
    {U"\\d", U"09"},           {U"\\s", U"\t\n\f\r  "},     {U"\\w", kWord},
    {U"[:alnum:]", U"09AZaz"}, {U"[:alpha:]", U"AZaz"},     {U"[:blank:]", U"\t\t  "},
    {U"[:digit:]", U"09"},     {U"[:graph:]", U"!~"},       {U"[:lower:]", U"az"},
    {U"[:print:]", U" ~"},     {U"[:punct:]", U"!/:@[`{~"}, {U"[:space:]", U"\t\r  "},
    {U"[:upper:]", U"AZ"},     {U"[:word:]", kWord},        {U"[:xdigit:]", U"09AFaf"},
};

Ranges RangesOf(std::u32string_view ends) {
  Ranges ranges;
  for (size_t at = 0; at < ends.size(); at += 2) ranges.emplace_back(ends[at], ends[at + 1]);
  return ranges;
}

bool Includes(const Ranges& ranges, char32_t code) {
  return std::ranges::any_of(ranges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

Ranges Complement(Ranges ranges) {
  std::ranges::sort(ranges);
  Ranges others;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  others.emplace_back(next, kLastCode);
  return others;
}

template <class List>
void Append(List& list, const List& more) {
  list.insert(list.end(), more.begin(), more.end());
}

// Jumps are relative, so that the program of each part is simply copied into that of the whole.
class Parser {
 public:
  explicit Parser(std::u32string_view pattern) : rest_(pattern) {}

  Result<Program> Whole() {
    UF_ASSIGN_OR_RETURN(Program program, Alternatives(0));
    if (!rest_.empty()) return InvalidModel("a ')' closes nothing");
    return program;
  }

 private:
  bool Take(std::u32string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  std::optional<int> TakeNumber(int base, size_t most_digits) {
    const std::string digits = EncodeUtf8(rest_.substr(0, most_digits));
    unsigned number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - digits.data());
    return number;
  }

  Result<Program> Alternatives(int depth) {
    if (depth > kDeepestGroup) return Unsupported("groups may be nested {} deep at most", kDeepestGroup);
    Program program;
    std::vector<ptrdiff_t> exits;
    while (true) {
      Program sequence;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        UF_ASSIGN_OR_RETURN(const Program atom, Atom(depth));
        UF_RETURN_IF_ERROR(AppendRepeated(atom, sequence));
        if (program.size() + sequence.size() > kMostSteps) return Unsupported("it needs over {} states", kMostSteps);
      }
      const bool is_last = !Take(U"|");
      if (!is_last) program.push_back({kFork, std::ssize(sequence) + 2});
      Append(program, sequence);
      if (is_last) break;
      exits.push_back(std::ssize(program));
      program.push_back({kJump});
    }
    for (const ptrdiff_t exit : exits) program[exit].distance = std::ssize(program) - exit;
    return program;
  }

  // The least and most repeats; -1 for no limit. A brace that starts no count is a literal.
  std::pair<int, int> TakeCount() {
    if (Take(U"*")) return {0, -1};
    if (Take(U"+")) return {1, -1};
    if (Take(U"?")) return {0, 1};
    const std::u32string_view before = rest_;
    if (const std::optional<int> least = Take(U"{") ? TakeNumber(10, 9) : std::nullopt) {
      const int most = Take(U",") ? TakeNumber(10, 9).value_or(-1) : *least;
      if (Take(U"}")) return {*least, most};
    }
    rest_ = before;
    return {1, 1};
  }

  Status AppendRepeated(const Program& atom, Program& program) {
    const auto [least, most] = TakeCount();
    Take(U"?");  // Laziness changes what groups capture, not whether the text matches.
    if (std::max(least, most) > kMostRepeats || (most >= 0 && most < least)) {
      return InvalidModel("the counts of a repeat must ascend, and be {} at most", kMostRepeats);
    }
    const int copies = most < 0 ? least + 1 : most;
    for (const Regex::Step& step : atom) copied_ += copies * (1 + step.ranges.size());
    if (copied_ > kMostCopied) return Unsupported("its repeats expand to over {} states and ranges", kMostCopied);
    for (int done = 0; done < copies && program.size() <= kMostSteps; ++done) {
      const bool loops = most < 0 && done == least;
      if (done >= least) program.push_back({kFork, std::ssize(atom) + (loops ? 2 : 1)});
      Append(program, atom);
      if (loops) program.push_back({kJump, -std::ssize(atom) - 1});
    }
    return Ok();
  }

  Result<Program> Group(int depth) {
    const std::pair outside(ignores_case_, dot_takes_newline_);
    if (Take(U"?P<") || (!rest_.starts_with(U"?<=") && !rest_.starts_with(U"?<!") && Take(U"?<"))) {
      while (!rest_.empty() && !Take(U">")) rest_.remove_prefix(1);
    } else if (Take(U"?")) {
      for (bool turns_on = true; !Take(U":");) {
        if (Take(U")")) return Program();
        if (Take(U"-")) {
          turns_on = false;
        } else if (Take(U"i")) {
          ignores_case_ = turns_on;
        } else if (Take(U"s")) {
          dot_takes_newline_ = turns_on;
        } else {
          return Unsupported("\"(?\" may be followed only by a name, or by the flags i and s");
        }
      }
    }
    UF_ASSIGN_OR_RETURN(Program program, Alternatives(depth + 1));
    if (!Take(U")")) return InvalidModel("a '(' is not closed");
    std::tie(ignores_case_, dot_takes_newline_) = outside;
    return program;
  }

  Result<Program> Atom(int depth) {
    if (Take(U"(")) return Group(depth);
    if (Take(U"^") || Take(U"\\A")) return Program{{kTextStart}};
    if (Take(U"$") || Take(U"\\z")) return Program{{kTextEnd}};
    if (Take(U"\\b")) return Program{{kWordEdge}};
    if (Take(U"\\B")) return Program{{kNoWordEdge}};
    if (Take(U".")) return Program{{kCharacter, 0, Complement(RangesOf(dot_takes_newline_ ? U"" : U"\n\n"))}};
    if (Take(U"*") || Take(U"+") || Take(U"?")) return InvalidModel("a '*', '+' or '?' has nothing to repeat");
    const bool is_set = Take(U"[");
    const bool is_negated = is_set && Take(U"^");
    Ranges ranges;
    do {
      UF_RETURN_IF_ERROR(AddMember(is_set, ranges));
    } while (is_set && !Take(U"]"));
    for (char32_t lower = 'a'; ignores_case_ && lower <= 'z'; ++lower) {
      const char32_t upper = lower - 'a' + 'A';
      if (Includes(ranges, lower) || Includes(ranges, upper)) Append(ranges, {{lower, lower}, {upper, upper}});
    }
    return Program{{kCharacter, 0, is_negated ? Complement(ranges) : ranges}};
  }

  Status AddMember(bool in_set, Ranges& ranges) {
    for (const auto& [name, ends] : kNamedClasses) {
      const bool is_opposite = name[0] == '\\' && Take(std::u32string{'\\', name[1] - 'a' + 'A'});
      if (!is_opposite && !Take(name)) continue;
      Append(ranges, is_opposite ? Complement(RangesOf(ends)) : RangesOf(ends));
      return Ok();
    }
    if (rest_.starts_with(U"[:")) return Unsupported("a class that starts with \"[:\" is unknown");
    UF_ASSIGN_OR_RETURN(const char32_t first, Character());
    char32_t last = first;
    if (in_set && !rest_.starts_with(U"-]") && Take(U"-")) {
      UF_ASSIGN_OR_RETURN(last, Character());
    }
    if (last < first) return InvalidModel("a range must ascend");
    ranges.emplace_back(first, last);
    return Ok();
  }

  Result<char32_t> Character() {
    if (Take(U"\\x")) {
      const bool is_braced = Take(U"{");
      const std::optional<int> code = TakeNumber(16, is_braced ? 6 : 2);
      if (code && (!is_braced || Take(U"}"))) return *code;
      return InvalidModel(R"(\x must be followed by a code, as in \x41 or \x{{20AC}})");
    }
    const bool is_escaped = Take(U"\\");
    if (rest_.empty()) return InvalidModel("it ends in the middle of a set or an escape");
    const char32_t code = rest_[0];
    rest_.remove_prefix(1);
    if (!is_escaped || code == '_' || !Includes(RangesOf(kWord), code)) return code;
    if (const size_t at = std::u32string_view(U"afnrtv").find(code); at != std::u32string_view::npos)
      return U"\a\f\n\r\t\v"[at];
    return Unsupported("the escape \\{} is not supported", static_cast<char>(code));
  }

  std::u32string_view rest_;
  size_t copied_ = 0;
  bool ignores_case_ = false;
  bool dot_takes_newline_ = false;
};

// Whether a step that reads nothing lets a match go on to the next at this place in the text.
bool LetsThrough(Regex::Step::Kind kind, std::u32string_view text, size_t at) {
  if (kind == kTextStart) return at == 0;
  if (kind == kTextEnd) return at == text.size();
  if (kind != kWordEdge && kind != kNoWordEdge) return kind == kFork;
  const auto is_word = [&](size_t index) { return index < text.size() && Includes(RangesOf(kWord), text[index]); };
  return (is_word(at - 1) != is_word(at)) == (kind == kWordEdge);
}

}  // namespace

Result<Regex> Regex::Compile(std::string_view pattern) {
  UF_ASSIGN_OR_RETURN(const std::u32string codes, DecodeUtf8(pattern));
  Regex regex;
  UF_ASSIGN_OR_RETURN(regex.steps_, Parser(codes).Whole().In("pattern \"{}\"", pattern));
  return regex;
}

bool Regex::MatchesAll(std::u32string_view text) const {
  std::vector<size_t> reached_at(steps_.size() + 1, SIZE_MAX);
  std::vector<size_t> states = {0};
  for (size_t at = 0; !states.empty(); ++at) {
    std::vector<size_t> next;
    while (!states.empty()) {
      const size_t state = states.back();
      states.pop_back();
      if (std::exchange(reached_at[state], at) == at || state == steps_.size()) continue;
      const Step& step = steps_[state];
      if (at < text.size() && Includes(step.ranges, text[at])) next.push_back(state + 1);
      if (step.kind == kFork || step.kind == kJump) states.push_back(state + step.distance);
      if (LetsThrough(step.kind, text, at)) states.push_back(state + 1);
    }
    states = std::move(next);
  }
  return reached_at.back() == text.size();
}

}  // namespace upflow::ops
