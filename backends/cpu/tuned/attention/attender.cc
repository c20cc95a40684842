#include "backends/cpu/tuned/attention/attender.h"

#include <algorithm>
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

bool IsEmpty(const HeadView& view) { return view.items() * view.heads() * view.rows() * view.columns() == 0; }

}  // namespace

Attender::Attender(Codegen& codegen, const AttentionTraits& traits, const Dim& queries, bool broadcasts_over_keys)
    : host_(codegen.host()) {
  const bool may_be_few = !queries.is_static() || queries.value() <= kFewQueries;
  if (may_be_few || traits.hides_keys || broadcasts_over_keys) rows_.emplace(codegen, traits);
  if (!queries.is_static() || !may_be_few) panels_.emplace(codegen, traits);
}

int64_t Attender::WorkspaceFloats(const AttentionOperands& in) const {
  return IsEmpty(in.result) ? 0 : Threads(in, in.keys()) * ScratchFloats(in);
}

Status Attender::Run(const AttentionOperands& in, float* workspace) const {
  int64_t longest = 0;
  for (int64_t item = 0; item < in.result.items(); ++item) {
    const int64_t length = in.lengths.At(item, in.keys());
    UF_RETURN_IF_ERROR(ops::CheckValidLength(item, length, in.keys()));
    longest = std::max(longest, length);
  }
  if (IsEmpty(in.result)) return Ok();
  if (GoesByRows(in)) {
    RunRows(in, Threads(in, longest), workspace);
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

void Attender::RunRows(const AttentionOperands& in, int64_t threads, float* workspace) const {
  const int64_t scratch = ScratchFloats(in);
  const int64_t heads = in.result.heads();
  const int64_t parts = PiecesOf(in.query.rows(), kFewQueries);
  // Each part of a group fetches the keys again, so groups are cut only if they do not go round.
  const int64_t groups = in.result.items() * heads / GroupOf(in);
  const int64_t together = groups * parts % threads == 0 || groups >= 4 * threads ? GroupOf(in) : 1;
  ForEachTask(host_, threads, in.result.items() * heads / together * parts, [&](int64_t task, uint32_t worker) {
    const int64_t first = task / parts * together;
    const RowAttention::Block block{.item = first / heads,
                                    .heads = {first % heads, first % heads + together},
                                    .queries = ShareOf(in.query.rows(), task % parts, parts, kFewQueries)};
    rows_->Run(in, block, workspace + worker * scratch);
  });
}

void Attender::RunPanels(const AttentionOperands& in, int64_t threads, float* workspace) const {
  const int64_t scratch = ScratchFloats(in);
  const int64_t heads = in.result.heads();
  const int64_t all_heads = in.result.items() * heads;
  // Each part packs the values again, so heads are cut only if they do not go round.
  const int64_t wanted_parts = all_heads % threads == 0 ? 1 : PiecesOf(4 * threads, all_heads);
  const int64_t parts = std::min(wanted_parts, PiecesOf(in.query.rows(), panels_->width()));
  ForEachTask(host_, threads, all_heads * parts, [&](int64_t task, uint32_t worker) {
    const PanelAttention::Block block{.item = task / parts / heads,
                                      .head = task / parts % heads,
                                      .queries = ShareOf(in.query.rows(), task % parts, parts, panels_->width())};
    panels_->Run(in, block, rows_ ? &*rows_ : nullptr, workspace + worker * scratch);
  });
}

}  // namespace upflow::cpu
