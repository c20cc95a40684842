#pragma once

#include <clocale>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "graph/ops/text/text.h"

namespace upflow::ops {

// What StringNormalizer means by case: it maps single characters as Unicode does, whatever the application's locale.
class CaseMapper {
 public:
  using Alphabet = StringNormalizer::Alphabet;
  using Change = StringNormalizer::CaseChange;

  static Result<CaseMapper> For(Alphabet alphabet);
  Result<std::string> Apply(Change change, std::string_view text) const;

 private:
  CaseMapper(locale_t locale, Alphabet alphabet);

  std::shared_ptr<std::remove_pointer_t<locale_t>> locale_;
  bool is_turkic_;
};

}  // namespace upflow::ops
