// ONNX Runtime's plain operators on tensors, most of which it had before ONNX did.

#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/axes.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

void TranslateCopy(BodyWriter& b) { b.Output(0, b.Op("Identity", {b.Input(0)})); }

void TranslateExpandDims(BodyWriter& b) { b.Output(0, b.Op("Unsqueeze", {b.Input(0), Int64s(b, b.Input(1))})); }

void TranslateGatherNd(BodyWriter& b) {
  b.Output(0, b.Op("GatherND", {b.Input(0), b.Cast(b.Input(1), DType::kInt64)}));
}

void TranslateMatMulInteger16(BodyWriter& b) {
  b.Output(0, b.Op("MatMul", {b.Cast(b.Input(0), DType::kInt32), b.Cast(b.Input(1), DType::kInt32)}));
}

void TranslatePad(BodyWriter& b) {
  b.Output(0, b.Op("Pad", {b.Input(0), Int64s(b, b.Input(1)), b.OptionalInput(2)}, b.PassOn({"mode"})));
}

void TranslateRange(BodyWriter& b) {
  b.Output(0, b.Op("Range", {b.Input(0), b.Input(1), b.has_input(2) ? b.Input(2) : Like(b, b.Input(0), 1)}));
}

void TranslateTrilu(BodyWriter& b) {
  b.Output(0, b.Op("Trilu", {b.Input(0), b.OptionalInput(1)}, b.PassOn({"upper"})));
}

// The windows along one axis, with their elements along a new last one.
void TranslateUnfoldTensor(BodyWriter& b) {
  const Expr x = b.Input(0);
  const int64_t rank = b.RankOf(x);
  const Result<size_t> resolved = ops::Axis{b.read().Int("dim", -1)}.Resolve(rank);
  if (!resolved.ok()) return b.Fail(resolved.status());
  const auto axis = static_cast<int64_t>(*resolved);
  const int64_t size = b.read().Count("size");
  const Expr limit = b.Reshape(Plus(b, b.Extent(x, axis), static_cast<double>(1 - size)), {});
  const Expr starts = b.Op("Range", {b.Int(0), limit, b.Int(b.read().Count("step", 1))});
  const Expr places = b.Op("Add", {AlongAxis(b, starts, 0, 2), UpTo(b, b.Int(size))});
  Extents order = ops::AxesBetween(0, rank + 1);
  order.erase(order.begin() + axis + 1);
  order.push_back(axis + 1);
  b.Output(0, b.Transpose(b.Op("Gather", {x, places}, {{"axis", axis}}), order));
}

void TranslateUnique(BodyWriter& b) {
  const std::vector<Expr> results = b.OpWithOutputs("Unique", {b.Input(0)}, 4, {{"sorted", 0}});
  b.Output(0, results[0]);
  b.Output(1, results[2]);
  b.Output(2, results[3]);
}

constexpr Translation kOps[] = {
    {"ExpandDims", TranslateExpandDims},
    {"GatherND", TranslateGatherNd},
    {"MatMulInteger16", TranslateMatMulInteger16},
    {"MemcpyFromHost", TranslateCopy, ""},
    {"MemcpyToHost", TranslateCopy, ""},
    {"Pad", TranslatePad},
    {"Range", TranslateRange},
    {"SampleOp", TranslateCopy},
    {"Trilu", TranslateTrilu},
    {"UnfoldTensor", TranslateUnfoldTensor},
    {"Unique", TranslateUnique},
};

}  // namespace

std::span<const Translation> TensorTranslations() { return kOps; }

}  // namespace upflow::onnx
