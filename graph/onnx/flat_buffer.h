#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/base/input_file.h"
#include "graph/onnx/budget.h"

namespace upflow::onnx {

class FlatTable;

// Reads an untrusted file of FlatBuffers' format. That library needs the whole file in memory, where this reads only
// what is asked for, and so not the weights. It keeps the first error, after which every field is absent.
class FlatBuffer {
 public:
  explicit FlatBuffer(InputFile& file);

  FlatTable Root();
  void Fail(Status error);
  const Status& status() const { return status_; }

 private:
  friend class FlatTable;

  bool Holds(uint64_t offset, uint64_t size);
  // Many offsets may lead to one object, so what is made of a file is counted.
  bool Spend(uint64_t bytes);
  void Read(uint64_t offset, std::span<std::byte> into);
  template <class T>
  T Read(uint64_t offset) {
    T value{};
    Read(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  uint64_t Follow(uint64_t offset) { return offset + Read<uint32_t>(offset); }

  InputFile& file_;
  std::unordered_map<uint64_t, std::vector<std::byte>> pages_;  // The offsets lead to and fro.
  Budget budget_;
  Status status_;
};

// A field is named by its position in the schema's table. An absent one is zero or empty.
class FlatTable {
 public:
  struct Vector {
    uint64_t offset = 0;
    size_t count = 0;
  };

  FlatTable(FlatBuffer& buffer, uint64_t offset, int depth);

  FlatBuffer& buffer() const { return *buffer_; }
  bool Has(int field) const { return Find(field) != 0; }

  template <class T>
  T Scalar(int field, T if_absent = {}) const {
    const uint64_t offset = Find(field);
    return offset != 0 ? buffer_->Read<T>(offset) : if_absent;
  }
  template <class T>
  std::vector<T> Scalars(int field) const {
    const Vector vector = Locate(field, sizeof(T));
    std::vector<T> items(buffer_->Spend(vector.count * sizeof(T)) ? vector.count : 0);
    buffer_->Read(vector.offset, std::as_writable_bytes(std::span(items)));
    return items;
  }
  std::string String(int field) const { return StringOf(Locate(field, 1)); }
  std::vector<std::string> Strings(int field) const;
  FlatTable Table(int field) const;
  std::vector<FlatTable> Tables(int field) const;
  // Where a vector's items lie in the file.
  Vector Locate(int field, size_t item_size) const;

 private:
  uint64_t Find(int field) const;  // 0 if it is absent.
  Vector VectorAt(uint64_t offset, size_t item_size) const;
  std::string StringOf(Vector characters) const;
  std::vector<uint64_t> Targets(int field) const;

  FlatBuffer* buffer_;
  uint64_t offset_;  // 0 for an absent table.
  uint64_t vtable_ = 0;
  uint16_t vtable_size_ = 0;
  int depth_;
};

}  // namespace upflow::onnx
