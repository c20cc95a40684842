#pragma once

// The stock is a file beside the compiler with that compiler's own answers to the requests that most models make. The
// build writes it. It only saves time: without it, or beside another compiler, every request goes to a worker.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/base/digest.h"

namespace upflow::cpu {

// The file is the archive of this as a string, and then the code.
struct StockIndex {
  struct Entry {
    Digest request;   // Of its archive.
    uint32_t offset;  // From the end of the index.
    uint32_t size;
    Digest code;
    void Fields(auto& visit) { visit(request, offset, size, code); }
  };

  std::string compiler_id;
  std::vector<Entry> entries;
  void Fields(auto& visit) { visit(compiler_id, entries); }
};

// `request` is an encoded CompileRequest. This reads only the index and that one piece, and keeps neither.
std::optional<std::string> FindInStock(const std::string& compiler_path, std::string_view request);

}  // namespace upflow::cpu
