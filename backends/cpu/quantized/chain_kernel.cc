#include "backends/cpu/quantized/chain_kernel.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/quantized/tables.h"

namespace upflow::cpu {

PanelCode::PanelCode(const Target& target, int most_vectors, std::optional<int64_t> columns,
                     const std::function<EntryPoint(PanelShape)>& code_for)
    : width_(most_vectors * target.float_lanes()) {
  if (!columns || *columns >= width_) whole_ = code_for({.vectors = most_vectors});
  const int64_t rest = columns ? *columns % width_ : width_ - 1;
  if (rest == 0) return;
  last_ = code_for({static_cast<int>(PiecesOf(rest, target.float_lanes())), rest % target.float_lanes() != 0});
}

PanelCode PanelCode::ForMap(Codegen& codegen, const Program& program, std::optional<int64_t> columns) {
  return {codegen.target(), /*most_vectors=*/4, columns,
          [&](PanelShape panel) { return codegen.Code(ByteMapCode{program, panel}); }};
}

void PanelCode::Run(ProgramArguments& program, Interval rows, Interval columns) const {
  program.first_row = rows.begin;
  ForParts(columns, [&](EntryPoint code, Interval part) {
    program.first_column = part.begin;
    program.end_column = part.end;
    code(&program, 0, rows.size());
  });
}

ChainKernel::ChainKernel(Codegen& codegen, Chain chain)
    : host_(codegen.host()), target_(codegen.target()), chain_(std::move(chain)) {
  if (target_.has_bf16_dot) {  // Elsewhere a look-up is no faster than the steps.
    for (const BoundProgram& table : Tabulate(chain_.program)) {
      tables_.push_back({table, PanelCode::ForMap(codegen, table.code, 256)});
    }
  }
  if (!chain_.dynamic_quantizer) return;
  using enum Step::Op;
  const Program quantize{.steps = {{.op = kLoad, .reach = Reach::kElements}, {.op = kDivide}, {.op = kRound, .x = 1}},
                         .result = Scalar::kU8};
  quantize_ = PanelCode::ForMap(codegen, quantize);
}

ChainInstance::ChainInstance(const ChainKernel& kernel, kit::Tensors tensors)
    : kernel_(kernel),
      held_floats_(kernel.quantize_ && kernel.program().result == Scalar::kF32
                       ? CountOf(kit::DimsOf(tensors[kernel.chain().result]))
                       : 0),
      steps_(kernel.chain().program.arguments),
      tables_(kernel.tables_.size()),
      ranges_(kernel.quantize_ ? kernel.host().thread_count() : 0) {
  for (size_t step = 0, index = 0; index < tables_.size(); ++step) {
    if (kernel.program().steps[step].op != Step::Op::kLookUp) continue;
    std::array<uint8_t, 256>& table = tables_[index];
    std::iota(table.begin(), table.end(), 0);
    std::vector<StepArguments> steps = kernel.tables_[index].program.arguments;
    steps_[step].operand = steps[0].operand = table.data();
    ProgramArguments fill{.steps = steps.data(), .result = table.data()};
    kernel.tables_[index++].code.Run(fill, {0, 1}, {0, std::ssize(table)});
  }
}

size_t ChainInstance::workspace_size() const {
  const int64_t bytes = RoundedUp(scratch_bytes_, kLineBytes) + held_floats_ * sizeof(float);
  return bytes == 0 ? 0 : bytes + kLineBytes;
}

Status ChainInstance::Launch(const kit::LaunchArgs& args) {
  const kit::Tensors tensors = args.tensors();
  const Chain& chain = kernel_.chain();
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (const ValueId operand = chain.program.operands[i]; operand != kNoValue)
      steps_[i].operand = tensors[operand].data;
  }
  auto* scratch = reinterpret_cast<uint8_t*>(RoundedUp(reinterpret_cast<intptr_t>(args.workspace()), kLineBytes));
  ProgramArguments program{
      .steps = steps_.data(),
      .result = held_floats_ > 0 ? scratch + RoundedUp(scratch_bytes_, kLineBytes) : tensors[chain.result].data,
      .result_stride = row_length_,
      .operand_stride = row_length_};
  std::ranges::fill(ranges_, Range{});
  if (tasks_ > 0) Start(tensors, scratch, program);
  ForEachTask(kernel_.host(), threads_, tasks_, [&](int64_t task, uint32_t worker) {
    ProgramArguments own = program;
    if (!ranges_.empty()) own.range = ranges_[worker].bounds;
    Compute(task, worker, own);
  });
  if (chain.dynamic_quantizer) QuantizeDynamically(tensors, held_floats_ > 0 ? program.result : steps_[0].operand);
  return Ok();
}

// The blocks are those of the first pass, so each thread finds its own in its cache.
void ChainInstance::QuantizeDynamically(kit::Tensors tensors, const void* reals) const {
  float lowest = 0;
  float highest = 0;
  for (const Range& range : ranges_) {
    lowest = std::min(lowest, range.bounds[0]);
    highest = std::max(highest, range.bounds[1]);
  }
  const float scale = highest == lowest ? 1 : (highest - lowest) / UINT8_MAX;
  const float zero_point = std::fmin(std::fmax(std::nearbyint(-lowest / scale), 0.0F), float{UINT8_MAX});
  const std::vector<ValueId>& outputs = kernel_.chain().dynamic_quantizer->outputs;
  *static_cast<float*>(tensors[outputs[1]].data) = scale;
  *static_cast<uint8_t*>(tensors[outputs[2]].data) = static_cast<uint8_t>(zero_point);

  const StepArguments steps[] = {{.operand = reals}, {.a = scale}, {.c = zero_point}};
  ForEachTask(kernel_.host(), threads_, tasks_, [&](int64_t task, uint32_t) {
    const Block block = BlockOf(task);
    ProgramArguments program{.steps = steps,
                             .result = tensors[outputs[0]].data,
                             .result_stride = row_length_,
                             .operand_stride = row_length_};
    kernel_.quantize_->Run(program, block.rows, block.columns);
  });
}

}  // namespace upflow::cpu
