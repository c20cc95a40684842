#include "plugin/triton/stacking.h"

#include <algorithm>

namespace upflow::triton {

uf::Tensor Unstack(const uf::Tensor& tensor) {
  const uf_tensor_info whole = tensor.Describe();
  if (whole.rank == 0) Refuse("a sequence needs an axis that counts its items");
  const uf::Dims dims(whole.dims + 1, whole.dims + whole.rank);
  // Empty items take no bytes of a request, which could otherwise ask for any number of them.
  constexpr int64_t kMostEmptyItems = 1 << 16;
  if (whole.size == 0 && whole.dims[0] > kMostEmptyItems) {
    Refuse("a sequence has {} empty items, but at most {} are served", whole.dims[0], kMostEmptyItems);
  }
  uf::Tensors items(whole.dims[0]);
  for (size_t index = 0; index < items.size(); ++index) {
    const size_t size = whole.size / items.size();
    items[index] = uf::Tensor::Zeros(whole.dtype, dims);
    uf::Check(uf_tensor_upload(items[index].get(), whole.dtype,
                               static_cast<const char*>(whole.host_data) + index * size, size));
  }
  return uf::MakeSequence(whole.dtype, items);
}

uf::Tensor Stack(const Output& output, const uf::Tensor& sequence) {
  const int32_t dtype = output.type->dtype;
  uf::Tensors items(sequence.dims()[0]);
  if (items.empty()) {
    uf::Dims dims = output.dims;
    std::ranges::replace(dims, -1, 0);
    if (dims.empty()) dims.emplace_back();
    dims.front() = 0;
    return uf::Tensor::Zeros(dtype, dims);
  }
  for (size_t index = 0; index < items.size(); ++index) {
    items[index] = sequence.SequenceAt(index);
    if (items[index].dims() == items[0].dims()) continue;
    Refuse("the output \"{}\" has the items {} and {}, which do not stack into one of Triton's tensors", output.name,
           FormatDims(items[0].dims()), FormatDims(items[index].dims()));
  }
  const size_t size = items[0].Describe().size;
  std::vector<char> elements(items.size() * size);
  for (size_t index = 0; index < items.size(); ++index) {
    uf::Check(uf_tensor_download(items[index].get(), dtype, elements.data() + index * size, size));
  }
  uf::Dims dims = items[0].dims();
  dims.insert(dims.begin(), std::ssize(items));
  uf::Tensor stacked = uf::Tensor::Zeros(dtype, dims);
  uf::Check(uf_tensor_upload(stacked.get(), dtype, elements.data(), elements.size()));  // It copies strings too.
  return stacked;
}

}  // namespace upflow::triton
