#pragma once

// A canonical byte encoding of small structs: equal values give equal bytes, so an encoding can be a cache key.
// It covers numbers, enums, strings, vectors, and structs that list their members:
//
//   struct Example {
//     int lanes;
//     std::vector<Step> steps;
//     void Fields(auto& visit) { visit(lanes, steps); }
//   };

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "graph/base/status.h"

namespace upflow::cpu {

class Encoder {
 public:
  void operator()(const auto&... fields) { (Put(fields), ...); }
  std::string Take() { return std::move(bytes_); }

 private:
  template <class T>
  void Put(const T& field) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&field), sizeof field);
    } else if constexpr (requires { field.size(); }) {
      Put(static_cast<uint32_t>(field.size()));
      for (const auto& item : field) Put(item);
    } else {
      const_cast<T&>(field).Fields(*this);  // One list of fields serves both directions.
    }
  }

  std::string bytes_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}
  void operator()(auto&... fields) { (Get(fields), ...); }
  bool ended_cleanly() const { return !cut_short_ && rest_.empty(); }

 private:
  template <class T>
  void Get(T& field) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      if (!Holds(sizeof field)) return;
      rest_.remove_prefix(rest_.copy(reinterpret_cast<char*>(&field), sizeof field));
    } else if constexpr (requires { field.size(); }) {
      uint32_t count = 0;
      Get(count);
      if (!Holds(count)) return;
      if constexpr (requires { field.resize(count); }) field.resize(count);
      for (auto& item : field) Get(item);
    } else {
      field.Fields(*this);
    }
  }
  bool Holds(size_t bytes) {
    cut_short_ |= rest_.size() < bytes;
    return !cut_short_;
  }

  std::string_view rest_;
  bool cut_short_ = false;
};

std::string Encode(const auto& value) {
  Encoder encoder;
  encoder(value);
  return encoder.Take();
}

template <class T>
Result<T> Decode(std::string_view bytes) {
  T value{};
  Decoder decoder(bytes);
  decoder(value);
  if (!decoder.ended_cleanly()) return Internal("{} bytes do not hold the expected fields", bytes.size());
  return value;
}

}  // namespace upflow::cpu
