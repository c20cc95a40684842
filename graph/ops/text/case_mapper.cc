#include "graph/ops/text/case_mapper.h"

#include <cwctype>

#include "graph/ops/text/utf8.h"

namespace upflow::ops {

Result<CaseMapper> CaseMapper::For(Alphabet alphabet) {
  const locale_t locale = newlocale(LC_CTYPE_MASK, alphabet == Alphabet::kAscii ? "C" : "C.UTF-8", nullptr);
  if (locale == nullptr) return Unsupported("changing case needs the locale C.UTF-8, which this system lacks");
  return CaseMapper(locale, alphabet);
}

CaseMapper::CaseMapper(locale_t locale, Alphabet alphabet)
    : locale_(locale, freelocale), is_turkic_(alphabet == Alphabet::kTurkic) {}

Result<std::string> CaseMapper::Apply(Change change, std::string_view text) const {
  if (change == Change::kNone) return std::string(text);
  if (!is_turkic_ && IsAscii(text)) {
    const char first = change == Change::kUpper ? 'a' : 'A';
    std::string changed(text);
    for (char& letter : changed) letter ^= letter >= first && letter < first + 26 ? 'a' ^ 'A' : 0;
    return changed;
  }
  UF_ASSIGN_OR_RETURN(std::u32string codes, DecodeUtf8(text));
  for (char32_t& code : codes) {
    if (change == Change::kUpper) code = is_turkic_ && code == U'i' ? U'İ' : towupper_l(code, locale_.get());
    if (change == Change::kLower) code = is_turkic_ && code == U'I' ? U'ı' : towlower_l(code, locale_.get());
  }
  return EncodeUtf8(codes);
}

}  // namespace upflow::ops
