#include "graph/tensor/layout.h"

#include <cstring>
#include <vector>

namespace upflow {
namespace {

constexpr int64_t kFractalRows = 16;

int64_t ChannelBlock(DType dtype) { return SizeOf(dtype) == 1 ? 32 : 16; }
int64_t Blocks(int64_t extent, int64_t block) { return (extent + block - 1) / block; }

// In every layout an element's position is a sum of one term per axis, each of this form.
struct AxisMap {
  int64_t stride;  // Between blocks.
  int64_t block = 1;
  int64_t inner_stride = 0;

  int64_t operator()(int64_t index) const { return index / block * stride + index % block * inner_stride; }
};

std::vector<AxisMap> AxisMaps(Layout layout, DType dtype, ExtentsView dims) {
  const Extents strides = RowMajorStrides(*StoredExtents(layout, dtype, dims));
  const int64_t c0 = ChannelBlock(dtype);
  const size_t rank = dims.size();
  std::vector<AxisMap> maps(rank);
  for (size_t axis = 0; axis < rank; ++axis) maps[axis] = {strides[axis]};
  switch (layout) {
    case Layout::kRowMajor:
      break;
    case Layout::kNhwc:
      for (size_t axis = 2; axis < rank; ++axis) maps[axis] = {strides[axis - 1]};
      maps[1] = {1};
      break;
    case Layout::kNc1hwc0:
      maps[1] = {strides[1], c0, 1};
      break;
    case Layout::kFractalNz:
      maps[rank - 2] = {c0};
      maps[rank - 1] = {strides[rank - 2], c0, 1};
      break;
    case Layout::kFractalZ:
      maps = {{c0}, {dims[2] * dims[3] * strides[0], c0, 1}, {dims[3] * strides[0]}, {strides[0]}};
      break;
  }
  return maps;
}

// Calls visit(row-major position, stored position) for each element.
template <class Visit>
void ForEachElement(std::span<const AxisMap> maps, ExtentsView dims, int64_t plain, int64_t stored,
                    const Visit& visit) {
  for (int64_t index = 0; index < dims[0]; ++index) {
    if (dims.size() == 1) {
      visit(plain * dims[0] + index, stored + maps[0](index));
    } else {
      ForEachElement(maps.subspan(1), dims.subspan(1), plain * dims[0] + index, stored + maps[0](index), visit);
    }
  }
}

void Rearrange(Layout layout, DType dtype, ExtentsView dims, const void* source, void* destination, bool to_stored) {
  const size_t size = SizeOf(dtype);
  if (CountOf(dims) == 0) return;
  if (layout == Layout::kRowMajor) {
    std::memcpy(destination, source, CountOf(dims) * size);
    return;
  }
  if (to_stored) std::memset(destination, 0, *StoredSize(layout, dtype, dims));
  ForEachElement(AxisMaps(layout, dtype, dims), dims, 0, 0, [&](int64_t plain, int64_t stored) {
    std::memcpy(static_cast<char*>(destination) + (to_stored ? stored : plain) * size,
                static_cast<const char*>(source) + (to_stored ? plain : stored) * size, size);
  });
}

}  // namespace

Result<Layout> LayoutFromNumber(int64_t number) {
  if (number < 0 || number > static_cast<int64_t>(Layout::kFractalZ)) return InvalidArgument("{} is no layout", number);
  return static_cast<Layout>(number);
}

std::string_view ToString(Layout layout) {
  constexpr std::string_view kNames[] = {"row-major", "NHWC", "NC1HWC0", "FRACTAL_NZ", "FRACTAL_Z"};
  return kNames[static_cast<size_t>(layout)];
}

Result<Extents> StoredExtents(Layout layout, DType dtype, ExtentsView dims) {
  UF_RETURN_IF_ERROR(ByteSize(dtype, dims).status());
  const auto wrong_rank = [&](std::string_view needed) {
    return InvalidArgument("the layout {} needs rank {}, but the shape is {}", layout, needed, FormatExtents(dims));
  };
  const int64_t c0 = ChannelBlock(dtype);
  const size_t rank = dims.size();
  Extents stored(dims.begin(), dims.end());
  switch (layout) {
    case Layout::kRowMajor:
      break;
    case Layout::kNhwc:
      if (rank < 3) return wrong_rank("3 or more");
      stored.erase(stored.begin() + 1);
      stored.push_back(dims[1]);
      break;
    case Layout::kNc1hwc0:
      if (rank != 4) return wrong_rank("4");
      return Extents{dims[0], Blocks(dims[1], c0), dims[2], dims[3], c0};
    case Layout::kFractalNz:
      if (rank < 2) return wrong_rank("2 or more");
      stored.resize(rank - 2);
      stored.insert(stored.end(), {Blocks(dims[rank - 1], c0), Blocks(dims[rank - 2], kFractalRows), kFractalRows, c0});
      break;
    case Layout::kFractalZ:
      if (rank != 4) return wrong_rank("4");
      return Extents{Blocks(dims[1], c0) * dims[2] * dims[3], Blocks(dims[0], kFractalRows), kFractalRows, c0};
  }
  return stored;
}

Result<size_t> StoredSize(Layout layout, DType dtype, ExtentsView dims) {
  if (layout == Layout::kRowMajor) return ByteSize(dtype, dims);
  UF_ASSIGN_OR_RETURN(const Extents stored, StoredExtents(layout, dtype, dims));
  return ByteSize(dtype, stored);
}

void ToLayout(Layout layout, DType dtype, ExtentsView dims, const void* row_major, void* stored) {
  Rearrange(layout, dtype, dims, row_major, stored, /*to_stored=*/true);
}

void FromLayout(Layout layout, DType dtype, ExtentsView dims, const void* stored, void* row_major) {
  Rearrange(layout, dtype, dims, stored, row_major, /*to_stored=*/false);
}

}  // namespace upflow
