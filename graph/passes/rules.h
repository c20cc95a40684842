#pragma once

// Each family of rules is one file with one table, and one line in simplify.cc.

#include <span>

#include "graph/passes/rewriter.h"

namespace upflow::passes {

std::span<const Rule> AttentionRules();
std::span<const Rule> ConvRules();
std::span<const Rule> DecoderRules();
std::span<const Rule> EinsumRules();
std::span<const Rule> ExpandRules();
std::span<const Rule> GeluRules();
std::span<const Rule> HeadRules();
std::span<const Rule> IdentityRules();
std::span<const Rule> MatMulRules();
std::span<const Rule> NormRules();
std::span<const Rule> PhaseRules();
std::span<const Rule> PointwiseRules();
std::span<const Rule> ViewRules();

}  // namespace upflow::passes
