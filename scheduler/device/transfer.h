#pragma once

// Moves elements between buffers and plain host tensors. Each call blocks until it is complete.

#include "scheduler/memory/buffer.h"

namespace upflow {

// Floats round to nearest even and overflow to infinity. A value that an integer type cannot hold is an error.
Result<Tensor> Converted(const Tensor& source, DType dtype);

// Converts the type, then the layout. The extents must agree.
Status Upload(const Tensor& source, const Buffer& destination);
// Undoes the layout, then converts the type, into the elements of `destination`.
Status Download(const Buffer& source, const Tensor& destination);
// The bytes of the storage as they are.
Status DownloadStorage(const Storage& source, void* destination);

// The same value as a host tensor, which shares the buffer's elements if it can.
Result<Tensor> OnHost(const Buffer& source);
// A dense copy in `memory`.
Result<Buffer> Duplicate(const Buffer& source, const Memory& memory);
// Between buffers of one type and shape, on any devices.
Status CopyInto(const Buffer& source, const Buffer& destination);

}  // namespace upflow
