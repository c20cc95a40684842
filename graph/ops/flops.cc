// The operators whose work is not in proportion to their results. Constant folding relies on this not being far too
// low, and a profile shows it.

#include <algorithm>
#include <cmath>

#include "graph/ops/einsum.h"
#include "graph/ops/op.h"

namespace upflow {
namespace {

double Count(ExtentsView dims) {
  double count = 1;
  for (const int64_t extent : dims) count *= static_cast<double>(extent);
  return count;
}

struct Job {
  const Node& node;
  std::span<const ExtentsView> inputs;
  ExtentsView output;
  double results;

  double Int(std::string_view attribute) const {
    const Result<int64_t> value = node.attributes.Int(attribute, 0);
    return value.ok() ? static_cast<double>(*value) : 0;
  }
  // The elements that interpolation reads around one point of input 0.
  double Neighbours(double per_axis) const { return std::pow(per_axis, inputs[0].size() - 2); }
};

double OfMatMul(const Job& work) { return 2 * work.results * Count(work.inputs[0].last(1)); }
double OfGemm(const Job& work) { return 2 * Count(work.inputs[0]) * Count(work.output.last(1)); }

template <size_t kWeights>
double OfConv(const Job& work) {
  return 2 * work.results * Count(work.inputs[kWeights].subspan(1));
}

double OfConvTranspose(const Job& work) { return 2 * Count(work.inputs[0]) * Count(work.inputs[1].subspan(1)); }
double OfDeformConv(const Job& work) { return OfConv<1>(work) * work.Neighbours(2); }
double OfPool(const Job& work) { return work.results * Count(*work.node.attributes.Ints("kernel_shape")); }
double OfLrn(const Job& work) { return work.results * std::min<double>(work.Int("size"), work.inputs[0][1]); }
double OfVariadic(const Job& work) { return work.results * std::max<double>(work.inputs.size() - 1, 1); }
// Each element of the last axis meets each other one.
template <size_t kInput>
double OfPairs(const Job& work) {
  return Count(work.inputs[kInput]) * Count(work.inputs[kInput].last(1));
}

double OfEinsum(const Job& work) {
  std::vector<size_t> ranks;
  for (const ExtentsView dims : work.inputs) ranks.push_back(dims.size());
  const ops::Einsum op = *ops::Einsum::Parse(work.node.attributes, ranks);
  Extents extents(op.label_count, 1);
  for (size_t input = 0; input < ranks.size(); ++input) {
    for (size_t axis = 0; axis < ranks[input]; ++axis) {
      if (work.inputs[input][axis] != 1) extents[op.operands[input][axis]] = work.inputs[input][axis];
    }
  }
  return Count(extents) * ranks.size();
}

double OfRecurrent(const Job& work) {
  return 2 * Count(work.inputs[0].first(2)) * (Count(work.inputs[1]) + Count(work.inputs[2]));
}

// By the definition, which is all that a prime length allows.
double OfFourier(const Job& work) {
  return work.results * std::ranges::max(work.node.Is("STFT") ? work.output.last(2) : work.output);
}

// One axis at a time, so the axes that grow may all come before those that shrink.
double OfResize(const Job& work) {
  Extents largest(work.output.begin(), work.output.end());
  for (size_t axis = 0; axis < largest.size(); ++axis) largest[axis] = std::max(largest[axis], work.inputs[0][axis]);
  return Count(largest);
}

double OfGridSample(const Job& work) {
  return work.results * work.Neighbours(work.node.attributes.String("mode", "")->ends_with("cubic") ? 4 : 2);
}

// Unless the node fixes the samples of a bin, a region may cover the image.
double OfRegions(const Job& work) {
  return 4 * work.results * std::pow(work.Int("sampling_ratio"), 2) + work.results +
         Count(work.output.first(2)) * Count(work.inputs[0].last(2));
}

constexpr std::pair<std::string_view, double (*)(const Job&)> kEstimates[] = {
    {"AveragePool", OfPool},      {"Conv", OfConv<1>},
    {"ConvInteger", OfConv<1>},   {"ConvTranspose", OfConvTranspose},
    {"DFT", OfFourier},           {"DeformConv", OfDeformConv},
    {"Det", OfPairs<0>},          {"Einsum", OfEinsum},
    {"GRU", OfRecurrent},         {"Gemm", OfGemm},
    {"GridSample", OfGridSample}, {"LRN", OfLrn},
    {"LSTM", OfRecurrent},        {"LpPool", OfPool},
    {"MatMul", OfMatMul},         {"MatMulInteger", OfMatMul},
    {"Max", OfVariadic},          {"MaxPool", OfPool},
    {"MaxRoiPool", OfRegions},    {"Mean", OfVariadic},
    {"Min", OfVariadic},          {"NonMaxSuppression", OfPairs<1>},
    {"QLinearConv", OfConv<3>},   {"QLinearMatMul", OfMatMul},
    {"RNN", OfRecurrent},         {"Resize", OfResize},
    {"RoiAlign", OfRegions},      {"STFT", OfFourier},
    {"Sum", OfVariadic},          {"TfIdfVectorizer", OfPairs<0>},
    {"Upsample", OfResize},
};

}  // namespace

double Work::Count(ExtentsView dims) { return upflow::Count(dims); }

double EstimateFlops(const Node& node, std::span<const ExtentsView> inputs, ExtentsView output) {
  if (const auto flops = FindOp(node)->flops; flops != nullptr && Count(output) > 0)
    return flops({node, inputs, output});
  const Job work{node, inputs, output, Count(output)};
  const auto* found = std::ranges::find(kEstimates, node.op, [](const auto& entry) { return entry.first; });
  return work.results == 0 || found == std::end(kEstimates) ? work.results : found->second(work);
}

}  // namespace upflow
