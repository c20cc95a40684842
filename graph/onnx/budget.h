#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "graph/base/status.h"

namespace upflow::onnx {

// Functions, bodies, sparse tensors and shared data let a few bytes stand for many. This keeps what one load makes of
// them in proportion to its files.
class Budget {
 public:
  // The model, or a file of external data. Each counts once.
  void AddFile(const std::string& path, uint64_t size) {
    if (files_.insert(path).second) most_bytes_ += kBytesPerFileByte * size;
  }

  // Of a body or a function, each time that it is read.
  Status SpendNodes(uint64_t count) {
    nodes_ += count;
    if (nodes_ <= kMostNodes) return Ok();
    return Unsupported("bodies and functions expand to more than {} nodes", kMostNodes);
  }
  // Of weights that are read, and of messages and names that are copied.
  Status SpendBytes(uint64_t size) {
    bytes_ += size;
    if (bytes_ <= most_bytes_) return Ok();
    return Unsupported("the model repeats its functions or its data so often that they take more than {} bytes",
                       most_bytes_);
  }
  Status SpendDenseBytes(uint64_t size) {
    dense_bytes_ += size;
    if (dense_bytes_ <= kMostDenseBytes) return Ok();
    return Unsupported("the sparse tensors take {} bytes when dense, but the limit is {}", dense_bytes_,
                       kMostDenseBytes);
  }

 private:
  static constexpr uint64_t kMostNodes = 500'000;
  static constexpr uint64_t kMostDenseBytes = uint64_t{2} << 30;
  static constexpr uint64_t kBytesOfAnyModel = uint64_t{256} << 20;
  // Nested loops read their bodies several times over, until the types of what they carry settle.
  static constexpr uint64_t kBytesPerFileByte = 16;

  std::set<std::string> files_;
  uint64_t nodes_ = 0;
  uint64_t bytes_ = 0;
  uint64_t dense_bytes_ = 0;
  uint64_t most_bytes_ = kBytesOfAnyModel;
};

}  // namespace upflow::onnx
