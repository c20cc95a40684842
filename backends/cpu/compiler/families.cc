// The table of kernel families. A family is a struct of parameters, in a header that the backend shares, and a
// function `void Generate(Builder&, const Parameters&)` that only the compiler links.

#include "backends/cpu/compiler/families.h"

#include <initializer_list>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/generic/parameters.h"
#include "backends/cpu/compiler/native/sampling.h"
#include "backends/cpu/compiler/native/similarity.h"
#include "backends/cpu/compiler/native/tree_sweep.h"
#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/compiler/tuned/attention_steps.h"
#include "backends/cpu/compiler/tuned/block_bytes.h"
#include "backends/cpu/compiler/tuned/block_quantized.h"
#include "backends/cpu/compiler/tuned/block_tiles.h"
#include "backends/cpu/compiler/tuned/depthwise.h"
#include "backends/cpu/compiler/tuned/matrix.h"
#include "backends/cpu/compiler/tuned/recurrent_gates.h"
#include "backends/cpu/compiler/tuned/rotation.h"
#include "backends/cpu/compiler/tuned/staging.h"
#include "backends/cpu/compiler/tuned/winograd.h"

namespace upflow::cpu {
namespace {

struct Family {
  std::string_view name;
  Status (*generate)(Builder& builder, std::string_view parameters);
};

template <class Parameters>
constexpr Family FamilyOf() {
  return {Parameters::kFamily, [](Builder& builder, std::string_view encoded) -> Status {
            UF_ASSIGN_OR_RETURN(const Parameters parameters, Decode<Parameters>(encoded));
            Generate(builder, parameters);
            return Ok();
          }};
}

constexpr std::initializer_list<Family> kFamilies = {
    FamilyOf<MatrixCode>(),
    FamilyOf<MatrixRowCode>(),
    FamilyOf<MatrixTilesCode>(),
    FamilyOf<RoundRowsCode>(),
    FamilyOf<BalanceRowsCode>(),
    FamilyOf<AverageLinesCode>(),
    FamilyOf<ByteMatrixCode>(),
    FamilyOf<CastCode>(),
    FamilyOf<ScaleColumnsCode>(),
    FamilyOf<TransposeToPanelCode>(),
    FamilyOf<PanelSoftmaxCode>(),
    FamilyOf<DepthwiseCode>(),
    FamilyOf<WinogradInputCode>(),
    FamilyOf<WinogradOutputCode>(),
    FamilyOf<Formula>(),
    FamilyOf<RowNorm>(),
    FamilyOf<Transposition>(),
    FamilyOf<BlockRowCode>(),
    FamilyOf<BlockExpansionCode>(),
    FamilyOf<SoftCapCode>(),
    FamilyOf<RowScoresCode>(),
    FamilyOf<RowSoftmaxCode>(),
    FamilyOf<RowValuesCode>(),
    FamilyOf<RotationCode>(),
    FamilyOf<StageBytesCode>(),
    FamilyOf<RowSumsCode>(),
    FamilyOf<ByteSoftmaxCode>(),
    FamilyOf<NarrowRowsCode>(),
    FamilyOf<WinogradLineCode>(),
    FamilyOf<InterleaveLinesCode>(),
    FamilyOf<ByteDepthwiseCode>(),
    FamilyOf<ByteMapCode>(),
    FamilyOf<GatesCode>(),
    FamilyOf<BlockEpilogueCode>(),
    FamilyOf<ByteRoundingCode>(),
    FamilyOf<ByteProductCode>(),
    FamilyOf<TileRoundingCode>(),
    FamilyOf<TileProductCode>(),
    FamilyOf<GridSampleCode>(),
    FamilyOf<PoolBinCode>(),
    FamilyOf<SimilarityCode>(),
    FamilyOf<WeightedSumCode>(),
    FamilyOf<TreeSweepCode>(),
    FamilyOf<StateProductCode>(),
};

Result<std::unique_ptr<Builder>> Generated(const CompileRequest& request) {
  UF_ASSIGN_OR_RETURN(const Target target, TargetNamed(request.target));
  for (const Family& family : kFamilies) {
    if (family.name != request.family) continue;
    auto builder = std::make_unique<Builder>(target);
    UF_RETURN_IF_ERROR(family.generate(*builder, request.parameters));
    return builder;
  }
  return NotFound("there is no kernel family \"{}\"; is the compiler from the same build as the backend?",
                  request.family);
}

}  // namespace

Result<std::string> Compile(const CompileRequest& request) {
  UF_ASSIGN_OR_RETURN(const std::unique_ptr<Builder> builder, Generated(request));
  return builder->Finish();
}

Result<Digest> DigestOfSource(const CompileRequest& request) {
  UF_ASSIGN_OR_RETURN(const std::unique_ptr<Builder> builder, Generated(request));
  return DigestOf(builder->Listing());
}

}  // namespace upflow::cpu
