#pragma once

// Products with integer weights. Constant ones are packed at load, in the form that the chip's call reads.

#include <optional>
#include <span>

#include "backends/ascend/operators/operator.h"
#include "backends/kit/backend.h"

namespace upflow::ascend {

// upflow.BlockQuantizedMatMul, which is MatMulNBits.
std::optional<kit::Claim> MatchBlockWeights(const kit::Partition& partition, NodeId first);
Array BlockProduct(std::span<const Op> ops);
Status PackBlockWeights(const Graph& kernel, const Chip& chip, ValueId value, const Tensor& constant,
                        const kit::Reserve& reserve);

// The products and convolutions of bytes.
std::optional<kit::Claim> MatchByteWeights(const kit::Partition& partition, NodeId first);
Array PackedByteProduct(std::span<const Op> ops);
Status PackByteWeights(const Graph& kernel, const Chip& chip, ValueId value, const Tensor& constant,
                       const kit::Reserve& reserve);
// The same operators, for weights that only a run knows.
Result<Array> ByteProduct(const Op& op);

}  // namespace upflow::ascend
