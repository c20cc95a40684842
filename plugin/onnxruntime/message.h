#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <string_view>

namespace upflow::ort {

// A protobuf message that is being written. Protobuf's own classes would copy each weight at every level of nesting,
// and stop at 2 GB. This copies a weight once, and Upflow's loader has no such limit.
class Message {
 public:
  Message& Number(int field, int64_t value) {
    Varint(field << 3);
    Varint(value);
    return *this;
  }

  Message& Float(int field, float value) {
    Varint(field << 3 | 5);
    Append({reinterpret_cast<const char*>(&value), sizeof value});
    return *this;
  }

  Message& Text(int field, std::string_view text) {
    Open(field, text.size());
    Append(text);
    return *this;
  }

  // `bytes` must stay valid until Serialize().
  Message& Borrow(int field, std::string_view bytes) {
    Open(field, bytes.size());
    pieces_.back().borrowed = bytes;
    size_ += bytes.size();
    return *this;
  }

  // Leaves `child` empty.
  Message& Take(int field, Message& child) {
    Open(field, child.size_);
    pieces_.splice(pieces_.end(), child.pieces_);
    size_ += child.size_;
    child.size_ = 0;
    return *this;
  }
  Message& Take(int field, Message&& child) { return Take(field, child); }

  std::string Serialize() const {
    std::string bytes;
    bytes.reserve(size_);
    for (const Piece& piece : pieces_) bytes.append(piece.owned).append(piece.borrowed);
    return bytes;
  }

 private:
  struct Piece {
    std::string owned;
    std::string_view borrowed;  // Follows `owned`.
  };

  void Append(std::string_view bytes) {
    if (pieces_.empty() || !pieces_.back().borrowed.empty()) pieces_.emplace_back();
    pieces_.back().owned += bytes;
    size_ += bytes.size();
  }

  void Varint(uint64_t value) {
    do {
      const char byte = static_cast<char>(value < 0x80 ? value : value | 0x80);
      Append({&byte, 1});
    } while ((value >>= 7) != 0);
  }

  void Open(int field, size_t size) {
    Varint(field << 3 | 2);
    Varint(size);
  }

  std::list<Piece> pieces_;
  size_t size_ = 0;
};

}  // namespace upflow::ort
