#pragma once

// The byte encoding of all that Upflow stores or sends. Equal values give equal bytes, so an encoding can be a key.
//
// Numbers and enums are little-endian. A string or a list is its count, in 32 bits, and its items. An optional or a
// shared pointer is a bool and perhaps its value, and a variant its index and its value. Any other type lists its
// fields, once for both directions, in a member or in a function beside it:
//
//   void Fields(auto& visit) { visit(lanes, steps); }
//   void Fields(auto& visit, Example& example) { visit(example.lanes, example.steps); }

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

namespace upflow {

static_assert(std::endian::native == std::endian::little, "numbers are stored as they lie in memory");

template <bool kReading>
class Archive {
 public:
  static constexpr bool kReads = kReading;

  Archive() = default;
  explicit Archive(std::string_view unread) : bytes_(unread) {}

  // Writing leaves the fields alone.
  template <class... T>
  void operator()(T&&... fields) {
    (Visit(const_cast<std::remove_cvref_t<T>&>(fields)), ...);
  }

  void Bytes(void* data, size_t size) {
    if constexpr (kReads) {
      if (Holds(size)) bytes_.remove_prefix(bytes_.copy(static_cast<char*>(data), size));
    } else if (ok_) {
      bytes_.append(static_cast<const char*>(data), size);
    }
  }

  // Ask before making room for what is to be read. If fewer bytes are left, the archive fails.
  bool Holds(size_t size) {
    if (kReads && size > bytes_.size()) Fail();
    return ok_;
  }

  // For what cannot be written, or makes no sense when read. Nothing more is moved.
  void Fail() { ok_ = false; }
  bool ok() const { return ok_; }
  // Those that have been written, or are left to read.
  auto& bytes() { return bytes_; }

 private:
  template <class T>
  static constexpr bool kIsNumber = (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) || std::is_enum_v<T>;

  template <class T>
  void Visit(T& field) {
    if constexpr (kIsNumber<T>) {
      Bytes(&field, sizeof field);
    } else if constexpr (requires { field.Fields(*this); }) {
      field.Fields(*this);
    } else if constexpr (requires { field.begin(); }) {
      VisitList(field);
    } else {
      Fields(*this, field);
    }
  }

  void Visit(bool& field) {
    uint8_t byte = field ? 1 : 0;
    Visit(byte);
    if constexpr (kReads) field = byte != 0;
  }

  template <class List>
  void VisitList(List& list) {
    auto count = static_cast<uint32_t>(list.size());
    if (count != list.size()) Fail();
    Visit(count);
    if (!Holds(count)) return;
    if constexpr (kReads && requires { list.resize(count); }) list.resize(count);
    using Item = std::remove_cvref_t<decltype(*list.begin())>;
    if constexpr (kIsNumber<Item>) {
      if (!list.empty()) Bytes(const_cast<Item*>(list.data()), list.size() * sizeof(Item));
    } else {
      for (auto& item : list) (*this)(item);
    }
  }

  template <class T>
  void Visit(std::optional<T>& field) {
    bool is_present = field.has_value();
    Visit(is_present);
    if (kReads && is_present) field = T();
    if (is_present) Visit(*field);
  }

  template <class T>
  void Visit(std::shared_ptr<const T>& field) {
    bool is_present = field != nullptr;
    Visit(is_present);
    if (kReads && is_present) field = std::make_shared<T>();
    if (is_present) (*this)(*field);
  }

  template <class... T>
  void Visit(std::variant<T...>& field) {
    auto index = static_cast<uint8_t>(field.index());
    Visit(index);
    if (index >= sizeof...(T)) return Fail();
    if constexpr (kReads) {
      uint8_t candidate = 0;
      ((candidate++ == index ? void(field.template emplace<T>()) : void()), ...);
    }
    std::visit(*this, field);
  }

  std::conditional_t<kReads, std::string_view, std::string> bytes_;
  bool ok_ = true;
};

using ArchiveWriter = Archive<false>;
using ArchiveReader = Archive<true>;

// Empty if one of the values cannot be written.
std::string Serialize(const auto&... values) {
  ArchiveWriter writer;
  writer(values...);
  return writer.ok() ? std::move(writer.bytes()) : std::string();
}

// Nothing unless `bytes` is exactly one T.
template <class T>
std::optional<T> Deserialize(std::string_view bytes) {
  std::optional<T> value = T();
  ArchiveReader reader(bytes);
  reader(*value);
  if (!reader.ok() || !reader.bytes().empty()) value.reset();
  return value;
}

}  // namespace upflow
