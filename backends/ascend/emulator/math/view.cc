#include "backends/ascend/emulator/math/view.h"

#include <algorithm>

#include "graph/base/format.h"

namespace upflow::emulator {
namespace {

// Calls body(address, stride, done, length) for each run of [first, first + count) along the last axis.
template <class Body>
void ForEachRun(const View& view, int64_t first, int64_t count, const Body& body) {
  const auto size = static_cast<int64_t>(SizeOf(view.storage));
  const int64_t row = view.dims.empty() ? 1 : view.dims.back();
  for (int64_t done = 0; done < count;) {
    int64_t rest = first + done;
    const int64_t length = std::min(count - done, row - rest % row);
    int64_t offset = 0;
    for (size_t axis = view.dims.size(); axis-- > 0; rest /= view.dims[axis]) {
      offset += rest % view.dims[axis] * view.strides[axis];
    }
    body(view.data + offset * size, view.dims.empty() ? 0 : view.strides.back(), done, length);
    done += length;
  }
}

}  // namespace

int64_t CountOf(const Dims& dims) {
  int64_t count = 1;
  for (const int64_t dim : dims) count *= dim;
  return count;
}

Dims ContiguousStrides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

Dims Part(const Dims& dims, int64_t begin, int64_t end) {
  end = std::clamp<int64_t>(end, 0, std::ssize(dims));
  return {dims.begin() + std::clamp<int64_t>(begin, 0, end), dims.begin() + end};
}

Dims Join(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string Show(const Dims& dims) { return "[" + Joined(dims) + "]"; }

View View::New(aclDataType type, const Dims& dims) {
  std::shared_ptr<Cell[]> cells(new Cell[CountOf(dims)]);
  auto* data = reinterpret_cast<std::byte*>(cells.get());
  return {IsFloat(type) ? ACL_DOUBLE : ACL_INT64, data, dims, ContiguousStrides(dims), std::move(cells)};
}

bool View::IsContiguous() const {
  const View merged = Merged();
  return CountOf(dims) <= 1 || merged.strides == Dims{1};
}

View View::Merged() const {
  View merged{storage, data, {}, {}, owner};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    if (!merged.dims.empty() && merged.strides.back() == strides[axis] * dims[axis]) {
      merged.dims.back() *= dims[axis];
      merged.strides.back() = strides[axis];
    } else {
      merged.dims.push_back(dims[axis]);
      merged.strides.push_back(strides[axis]);
    }
  }
  return merged;
}

void View::Read(int64_t first, int64_t count, Cell* to) const {
  ForEachRun(*this, first, count, [&](const std::byte* address, int64_t stride, int64_t done, int64_t length) {
    Load(storage, address, stride, length, to + done);
  });
}

void View::Write(int64_t first, int64_t count, const Cell* from) const {
  ForEachRun(*this, first, count, [&](std::byte* address, int64_t stride, int64_t done, int64_t length) {
    Store(storage, from + done, length, address, stride);
  });
}

Cells View::ReadAll() const {
  Cells cells(CountOf(dims));
  Merged().Read(0, std::ssize(cells), cells.data());
  return cells;
}

}  // namespace upflow::emulator
