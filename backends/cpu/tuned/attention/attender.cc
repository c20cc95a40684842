#include "backends/cpu/tuned/attention/attender.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace upflow::cpu {
namespace {

// With no more queries than this, packing the values costs more than a panel saves.
constexpr int64_t kFewQueries = 4;

bool GoesByRows(const AttentionOperands& in) {
  const auto broadcasts = [&](const HeadView& view) { return view && view.columns() == 1 && in.keys() > 1; };
  return in.query.rows() <= kFewQueries || broadcasts(in.bias) || broadcasts(in.mask);
}

// The heads in a row that share both keys and values.
int64_t GroupOf(const AttentionOperands& in) {
  return std::gcd(in.query.heads() / in.key.heads(), in.query.heads() / in.value.heads());
}

// The rows that read the same keys and values together.
int64_t BlocksOf(const AttentionOperands& in) {
  return in.result.items() * in.result.heads() / GroupOf(in) * PiecesOf(in.query.rows(), kFewQueries);
}

// Into how many parts the rows' keys are cut. The threads have no say, since that decides the order of sums.
int64_t KeyPartsFor(const AttentionOperands& in, int64_t keys) {
  constexpr int64_t kUsualPart = 256;
  constexpr int64_t kLeastPart = 24;
  constexpr int64_t kFewBlocks = 8;
  const int64_t wanted =
      std::max<int64_t>(keys / kUsualPart, BlocksOf(in) < kFewBlocks && keys >= 2 * kLeastPart ? 2 : 1);
  return std::bit_floor<uint64_t>(std::min(wanted, PiecesOf(RowAttention::kMostParts, BlocksOf(in))));
}

int64_t PartFloats(const AttentionOperands& in, int64_t keys) {
  const int64_t parts = GoesByRows(in) ? KeyPartsFor(in, keys) : 1;
  return parts == 1 ? 0 : RowAttention::PartFloats(in, parts);
}

bool IsEmpty(const HeadView& view) { return view.items() * view.heads() * view.rows() * view.columns() == 0; }

}  // namespace

Attender::Attender(Codegen& codegen, const AttentionTraits& traits, const Dim& queries, bool broadcasts_over_keys)
    : host_(codegen.host()), scoring_(traits.op.scoring) {
  const bool may_be_few = !queries.is_static() || queries.value() <= kFewQueries;
  if (may_be_few || traits.hides_keys || broadcasts_over_keys) rows_.emplace(codegen, traits);
  if (!queries.is_static() || !may_be_few) panels_.emplace(codegen, traits);
}

int64_t Attender::WorkspaceFloats(const AttentionOperands& in) const {
  return IsEmpty(in.result) ? 0 : PartFloats(in, in.keys()) + Threads(in, in.keys()) * ScratchFloats(in);
}

Status Attender::Run(const AttentionOperands& in, float* workspace) const {
  int64_t longest = 0;
  for (int64_t item = 0; item < in.result.items(); ++item) {
    UF_RETURN_IF_ERROR(ops::CheckValidLength(item, in.lengths.At(item, in.keys()), in.keys()));
    longest = std::max(longest, in.Window(scoring_, item, {0, in.query.rows()}).size());
  }
  if (IsEmpty(in.result)) return Ok();
  if (GoesByRows(in)) {
    RunRows(in, longest, workspace);
  } else {
    RunPanels(in, Threads(in, longest), workspace);
  }
  return Ok();
}

int64_t Attender::Threads(const AttentionOperands& in, int64_t keys) const {
  // A row waits for memory, and so takes as long as several in a panel.
  const int64_t queries = GoesByRows(in) ? kFewQueries * in.query.rows() : RoundedUp(in.query.rows(), panels_->width());
  const double scores = double(in.result.items()) * in.result.heads() * queries * keys;
  return ThreadsFor(host_, scores * (in.key.columns() + in.value.columns()));
}

int64_t Attender::ScratchFloats(const AttentionOperands& in) const {
  if (!GoesByRows(in)) return panels_->ScratchFloats(in);
  return RowAttention::ScratchFloats(in, GroupOf(in) * std::min(in.query.rows(), kFewQueries));
}

void Attender::RunRows(const AttentionOperands& in, int64_t keys, float* workspace) const {
  const int64_t threads = Threads(in, keys);
  const RowAttention::Parts parts{KeyPartsFor(in, keys), workspace};
  const int64_t heads = in.result.heads();
  const int64_t query_parts = PiecesOf(in.query.rows(), kFewQueries);
  // Each part of a group fetches the keys again, so groups are cut only if they do not go round.
  const int64_t tasks = BlocksOf(in) * parts.count;
  const int64_t together = tasks % threads == 0 || tasks >= 2 * threads ? GroupOf(in) : 1;
  const int64_t blocks = in.result.items() * heads / together * query_parts;
  const auto block_at = [&](int64_t index) {
    const int64_t first = index / query_parts * together;
    return RowAttention::Block{.item = first / heads,
                               .heads = {first % heads, first % heads + together},
                               .queries = ShareOf(in.query.rows(), index % query_parts, query_parts, kFewQueries)};
  };
  const auto scratch_of = [first = workspace + PartFloats(in, keys), floats = ScratchFloats(in)](uint32_t worker) {
    return first + worker * floats;
  };
  ForEachTask(host_, threads, blocks * parts.count, [&](int64_t task, uint32_t worker) {
    if (parts.count == 1) return rows_->Run(in, block_at(task), scratch_of(worker));
    rows_->RunPart(in, block_at(task / parts.count), parts, task % parts.count, scratch_of(worker));
  });
  if (parts.count == 1 || kit::ShouldStop()) return;
  // The parts lie in other cores' caches, so fetching an element takes as long as many multiply-adds.
  const int64_t merging_threads = std::min(ThreadsFor(host_, 32.0 * PartFloats(in, keys)), threads);
  ForEachTask(host_, merging_threads, blocks,
              [&](int64_t task, uint32_t worker) { rows_->Merge(in, block_at(task), parts, scratch_of(worker)); });
}

void Attender::RunPanels(const AttentionOperands& in, int64_t threads, float* workspace) const {
  const int64_t scratch = ScratchFloats(in);
  const int64_t heads = in.result.heads();
  const int64_t all_heads = in.result.items() * heads;
  // Each thread that takes a part of a head packs its values, so heads are cut only as far as it evens out the work.
  const int64_t wanted_parts = threads == 1 ? 1 : PiecesOf(12 * threads, all_heads);
  for (int64_t worker = 0; worker < threads; ++worker) PanelAttention::ClearScratch(workspace + worker * scratch);
  const int64_t parts = std::min(wanted_parts, PiecesOf(in.query.rows(), panels_->width()));
  ForEachTask(host_, threads, all_heads * parts, [&](int64_t task, uint32_t worker) {
    const PanelAttention::Block block{.item = task / parts / heads,
                                      .head = task / parts % heads,
                                      .queries = ShareOf(in.query.rows(), task % parts, parts, panels_->width())};
    panels_->Run(in, block, rows_ ? &*rows_ : nullptr, workspace + worker * scratch);
  });
}

}  // namespace upflow::cpu
