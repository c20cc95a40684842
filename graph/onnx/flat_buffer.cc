#include "graph/onnx/flat_buffer.h"

#include <algorithm>
#include <utility>

namespace upflow::onnx {
namespace {

constexpr size_t kPage = 4096;
constexpr int kDeepestTable = 100;    // As for protobuf's messages.
constexpr size_t kObjectBytes = 128;  // About what a table or a string becomes, without its contents.
constexpr size_t kVtableHeader = 2 * sizeof(uint16_t);

}  // namespace

FlatBuffer::FlatBuffer(InputFile& file) : file_(file) { budget_.AddFile(file.path(), file.size()); }

FlatTable FlatBuffer::Root() { return {*this, Follow(0), 0}; }

void FlatBuffer::Fail(Status error) {
  if (status_.ok()) status_ = std::move(error);
}

bool FlatBuffer::Holds(uint64_t offset, uint64_t size) {
  if (status_.ok() && (offset > file_.size() || size > file_.size() - offset)) {
    Fail(InvalidModel("the file is cut short or damaged: it has {} bytes, but refers to {} from byte {} on",
                      file_.size(), size, offset));
  }
  return status_.ok();
}

bool FlatBuffer::Spend(uint64_t bytes) {
  Fail(budget_.SpendBytes(bytes));
  return status_.ok();
}

void FlatBuffer::Read(uint64_t offset, std::span<std::byte> into) {
  if (!Holds(offset, into.size())) return;
  if (into.size() >= kPage) return Fail(file_.Read(offset, into));
  while (!into.empty()) {
    const uint64_t start = offset / kPage * kPage;
    std::vector<std::byte>& page = pages_[start];
    if (page.empty()) {
      page.resize(std::min<uint64_t>(kPage, file_.size() - start));
      Fail(file_.Read(start, page));
    }
    const size_t count = std::min<uint64_t>(into.size(), start + page.size() - offset);
    std::copy_n(page.data() + (offset - start), count, into.data());
    offset += count;
    into = into.subspan(count);
  }
}

FlatTable::FlatTable(FlatBuffer& buffer, uint64_t offset, int depth)
    : buffer_(&buffer), offset_(offset), depth_(depth) {
  if (offset == 0) return;
  if (depth > kDeepestTable) buffer.Fail(Unsupported("its tables nest more than {} deep", kDeepestTable));
  vtable_ = offset - static_cast<int64_t>(buffer.Read<int32_t>(offset));
  vtable_size_ = buffer.Read<uint16_t>(vtable_);
}

uint64_t FlatTable::Find(int field) const {
  const size_t entry = kVtableHeader + field * sizeof(uint16_t);
  const uint16_t distance = entry + sizeof(uint16_t) <= vtable_size_ ? buffer_->Read<uint16_t>(vtable_ + entry) : 0;
  return distance != 0 ? offset_ + distance : 0;
}

FlatTable::Vector FlatTable::VectorAt(uint64_t offset, size_t item_size) const {
  const Vector vector{offset + sizeof(uint32_t), buffer_->Read<uint32_t>(offset)};
  return buffer_->Holds(vector.offset, vector.count * item_size) ? vector : Vector();
}

FlatTable::Vector FlatTable::Locate(int field, size_t item_size) const {
  const uint64_t offset = Find(field);
  return offset != 0 ? VectorAt(buffer_->Follow(offset), item_size) : Vector();
}

std::string FlatTable::StringOf(Vector characters) const {
  std::string text(buffer_->Spend(characters.count) ? characters.count : 0, '\0');
  buffer_->Read(characters.offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::vector<uint64_t> FlatTable::Targets(int field) const {
  const Vector vector = Locate(field, sizeof(uint32_t));
  std::vector<uint64_t> targets(buffer_->Spend(vector.count * kObjectBytes) ? vector.count : 0);
  for (size_t index = 0; index < targets.size(); ++index) {
    targets[index] = buffer_->Follow(vector.offset + index * sizeof(uint32_t));
  }
  return targets;
}

std::vector<std::string> FlatTable::Strings(int field) const {
  std::vector<std::string> texts;
  for (const uint64_t target : Targets(field)) texts.push_back(StringOf(VectorAt(target, 1)));
  return texts;
}

FlatTable FlatTable::Table(int field) const {
  const uint64_t offset = Find(field);
  return {*buffer_, offset != 0 && buffer_->Spend(kObjectBytes) ? buffer_->Follow(offset) : 0, depth_ + 1};
}

std::vector<FlatTable> FlatTable::Tables(int field) const {
  std::vector<FlatTable> tables;
  for (const uint64_t target : Targets(field)) tables.emplace_back(*buffer_, target, depth_ + 1);
  return tables;
}

}  // namespace upflow::onnx
