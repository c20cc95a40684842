#include "backends/cpu/compiler/stock_maker.h"

#include <map>

#include "backends/cpu/compiler/build_id.h"
#include "backends/cpu/compiler/families.h"
#include "backends/cpu/compiler/generic/parameters.h"
#include "backends/cpu/compiler/native/tree_sweep.h"
#include "backends/cpu/compiler/stock.h"
#include "backends/cpu/compiler/tuned/attention_steps.h"
#include "backends/cpu/compiler/tuned/depthwise.h"
#include "backends/cpu/compiler/tuned/matrix.h"
#include "backends/cpu/compiler/tuned/staging.h"
#include "backends/cpu/compiler/tuned/winograd.h"

namespace upflow::cpu {
namespace {

using enum Access;
using enum Activation;

Instruction Apply(const char* op, DType dtype, std::vector<int32_t> inputs) { return {op, dtype, std::move(inputs)}; }
Instruction Cast(DType to, int32_t value) { return {"Cast", to, {value}, /*alpha=*/1}; }
Instruction Number() { return {.op = "Position", .dtype = DType::kInt64, .access = kRepeated}; }

Instruction Read(DType dtype, Access access, std::vector<int32_t> offset = {}) {
  return {.op = "Read", .dtype = dtype, .inputs = std::move(offset), .access = access};
}

Instruction Write(DType dtype, int32_t value, Access access = kDense) {
  return {.op = "Write", .dtype = dtype, .inputs = {value}, .access = access};
}

// What is worth the build's time: code that is slow to compile, or that whole families of models ask for.
class CommonRequests {
 public:
  explicit CommonRequests(const Target& target) : target_(target) {
    AddProducts();
    AddConvolutions();
    AddAttention();
    AddNorms();
    Add(TreeSweepCode{});
    AddMoves();
    AddArithmetic();
  }

  const std::vector<CompileRequest>& all() const { return all_; }

 private:
  void Add(const auto& parameters) { all_.push_back(RequestFor(target_, parameters)); }
  int most_vectors() const { return target_.vector_registers / 8; }

  void AddProducts() {
    for (int vectors = 1; vectors <= most_vectors(); ++vectors) {
      for (const Activation activation : {kClamp, kHardSwish, kSigmoid, kSilu, kGelu, kGeluTanh}) {
        Add(MatrixCode{vectors, activation});
        if (vectors > most_vectors() / 2) Add(MatrixRowCode{vectors, activation});
        if (vectors != kBalancedVectors || !target_.has_spare_adders) continue;
        Add(MatrixCode{.vectors = vectors, .activation = activation, .terms = Terms::kBalanced});
        Add(MatrixRowCode{.vectors = vectors, .activation = activation, .terms = Terms::kBalanced});
      }
    }
    if (target_.has_spare_adders) Add(BalanceRowsCode{});
  }

  void AddConvolutions() {
    for (const Activation activation : {kClamp, kHardSwish, kSilu}) {
      for (const int kernel : {3, 5}) {
        for (const int stride : {1, 2}) Add(DepthwiseCode{kernel, stride, 1, /*ragged=*/false, activation});
      }
    }
    for (const int tile : {2, 4}) {
      Add(WinogradInputCode{tile, /*ragged=*/false});
      for (const Activation activation : {kClamp, kSilu}) Add(WinogradOutputCode{tile, /*ragged=*/false, activation});
    }
    for (const bool normalizes : {false, true}) Add(ScaleColumnsCode{normalizes});
    Add(AverageLinesCode{});
    Add(Transposition{});
  }

  void AddAttention() {
    for (const ZeroWeights zeroes : {ZeroWeights::kNone, ZeroWeights::kEmptyRows, ZeroWeights::kAllNans}) {
      for (int vectors = 1; vectors <= PanelVectors(target_); ++vectors) Add(PanelSoftmaxCode{vectors, zeroes});
      Add(RowSoftmaxCode{zeroes});
    }
    for (int vectors = 2; vectors <= most_vectors(); vectors += 2) {
      Add(MatrixCode{
          .vectors = vectors, .activation = kClamp, .a_step = PanelVectors(target_) * target_.float_lanes()});
    }
    Add(TransposeToPanelCode{});
    Add(RowScoresCode{Scalar::kF32});
    Add(RowValuesCode{Scalar::kF32});
  }

  // With the epsilons that the frameworks default to, alone and after a residual sum.
  void AddNorms() {
    using enum RowNorm::Kind;
    Add(RowNorm{.kind = kSoftmax, .dtype = DType::kFloat32});
    for (const auto& [kind, epsilon] : {std::pair(kLayer, 1e-5F), std::pair(kLayer, 1e-6F), std::pair(kLayer, 1e-12F),
                                        std::pair(kRootMeanSquare, 1e-5F), std::pair(kRootMeanSquare, 1e-6F)}) {
      RowNorm norm{kind, DType::kFloat32, epsilon, /*addends=*/0, /*has_scale=*/true, /*has_bias=*/kind == kLayer};
      Add(norm);
      norm.addends = 1;
      Add(norm);
      norm.writes_sum = true;
      Add(norm);
    }
  }

  // Copies and gathers, as generic/movers.cc and generic/indexing.cc write them.
  void AddMoves() {
    constexpr DType kIndex = DType::kInt64;
    for (const DType bits : {DType::kUint8, DType::kUint32, DType::kUint64}) {
      Add(Formula{{Read(bits, kAny), Write(bits, 0)}});
      Add(Formula{{Read(kIndex, kRepeated), Read(bits, kDense, {0}), Write(bits, 1)}});
      Add(Formula{{Read(kIndex, kDense), Read(bits, kAny, {0}), Write(bits, 1)}});
    }
    Add(Formula{{Read(kIndex, kAny), Read(kIndex, kAny), Number(), Number(), Apply("CheckedIndex", kIndex, {1, 2}),
                 Apply("Mul", kIndex, {4, 3}), Apply("Add", kIndex, {0, 5}), Write(kIndex, 6)}});
  }

  // Lone sums and products, means, max pools, and the steps from a tokeniser's mask to attention's.
  void AddArithmetic() {
    constexpr DType kFloat = DType::kFloat32;
    constexpr DType kWide = DType::kFloat64;
    for (const char* op : {"Add", "Mul"}) {
      for (const Access second : {kDense, kRepeated}) {
        Add(Formula{{Read(kFloat, kDense), Read(kFloat, second), Apply(op, kFloat, {0, 1}), Write(kFloat, 2)}});
      }
    }
    for (const bool folds_columns : {false, true}) {
      Add(Formula{
          .instructions = {Read(kFloat, kDense), Cast(kWide, 0), Apply("Fold", kWide, {1}), Number(), Cast(kWide, 3),
                           Apply("Div", kWide, {2, 4}), Cast(kFloat, 5), Write(kFloat, 6, kAny)},
          .folds_columns = folds_columns});
    }
    Add(Formula{{Read(kFloat, kDense), Apply("Fold", kFloat, {0}), Number(), Write(kFloat, 1, kAny)},
                Formula::Combine::kMax});
    Add(Formula{{Read(DType::kInt64, kDense), Cast(DType::kBool, 0), Write(DType::kBool, 1)}});
    Add(Formula{{Read(DType::kBool, kDense), Read(kFloat, kRepeated), Read(kFloat, kRepeated),
                 Apply("Where", kFloat, {0, 1, 2}), Write(kFloat, 3)}});
  }

  const Target& target_;
  std::vector<CompileRequest> all_;
};

// Each plain target comes before those that extend it. One that is missing here only compiles at load.
#if defined(__aarch64__)
constexpr std::string_view kStockedTargets[] = {"neon", "neon-dot"};
#else
constexpr std::string_view kStockedTargets[] = {"avx2",        "avx2-zen",    "avx2-vnni", "avx512",
                                                "avx512-vnni", "avx512-bf16", "avx512-amx"};
#endif

}  // namespace

Result<std::string> MakeStock() {
  StockIndex index{.compiler_id = OwnBuildId()};
  std::string pieces;
  // A target with extensions takes the plain target's code wherever the generator writes the same for both.
  std::map<std::pair<Isa, Digest>, StockIndex::Entry> plain_by_source;
  for (const std::string_view name : kStockedTargets) {
    UF_ASSIGN_OR_RETURN(const Target target, TargetNamed(name));
    const CommonRequests requests(target);
    for (const CompileRequest& request : requests.all()) {
      UF_ASSIGN_OR_RETURN(const Digest source, DigestOfSource(request));
      StockIndex::Entry& entry = index.entries.emplace_back();
      if (const auto plain = plain_by_source.find({target.isa, source}); plain != plain_by_source.end()) {
        entry = plain->second;
      } else {
        UF_ASSIGN_OR_RETURN(const std::string code, Compile(request).In("{} for {}", request.family, request.target));
        entry = {.offset = uint32_t(pieces.size()), .size = uint32_t(code.size()), .code = DigestOf(code)};
        pieces += code;
        if (name.find('-') == std::string_view::npos) plain_by_source[{target.isa, source}] = entry;
      }
      entry.request = DigestOf(Serialize(request));
    }
  }
  return Serialize(Serialize(index)) + pieces;
}

}  // namespace upflow::cpu
