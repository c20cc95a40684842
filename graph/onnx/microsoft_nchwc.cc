#include "graph/onnx/microsoft_nchwc.h"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/node_order.h"

namespace upflow::onnx {
namespace {

constexpr std::string_view kDomain = "com.microsoft.nchwc";
constexpr std::string_view kBlock = "upflow_block";
constexpr int64_t kNarrow = 8, kWide = 16;

// Ordinary operators that are given blocked values, as the order of the elements makes no difference to them.
constexpr std::string_view kOrderBlind[] = {"Add",       "Clip",      "Concat", "Gelu",      "HardSigmoid",
                                            "HardSwish", "LeakyRelu", "Mul",    "QuickGelu", "Relu",
                                            "Sigmoid",   "Sum",       "Tanh"};

int64_t BlockOfThisProcessor() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512f") ? kWide : kNarrow;
#else
  return kWide;
#endif
}

class BlockFinder {
 public:
  Status Visit(proto::GraphProto& graph) {
    for (proto::NodeProto& node : *graph.mutable_node()) {
      for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) UF_RETURN_IF_ERROR(Visit(*attribute.mutable_g()));
      }
    }
    if (std::ranges::none_of(graph.node(), [](const auto& node) { return node.domain() == kDomain; })) return Ok();
    weights_.clear();
    blocked_.clear();
    for (const proto::TensorProto& tensor : graph.initializer()) weights_[tensor.name()] = &tensor;
    UF_ASSIGN_OR_RETURN(const std::vector<const proto::NodeProto*> sorted, SortNodes(graph.node()));
    for (const proto::NodeProto* node : sorted) {
      UF_RETURN_IF_ERROR(Follow(const_cast<proto::NodeProto&>(*node)).In("{}", Describe(*node)));
    }
    for (const proto::ValueInfoProto& output : graph.output()) {
      if (blocked_.contains(output.name())) return Unsupported("output \"{}\" is in NCHWc blocks", output.name());
    }
    return Ok();
  }

  Status Finish(const ImportOptions& options) {
    if (!may_be_narrow_ && !may_be_wide_) return InvalidModel("its NCHWc operators mix blocks of 8 and of 16 channels");
    int64_t block = may_be_narrow_ ? kNarrow : kWide;
    if (may_be_narrow_ && may_be_wide_ && !askers_.empty()) {
      block = BlockOfThisProcessor();
      if (options.warn) {
        options.warn(fmt::format(
            "the model was saved at ORT_ENABLE_ALL, for one kind of processor, and does not say which. As in ONNX "
            "Runtime, its results are wrong unless that had blocks of {} channels, like this one; save it at "
            "ORT_ENABLE_EXTENDED to be sure",
            block));
      }
    }
    for (proto::NodeProto* node : askers_) {
      proto::AttributeProto& attribute = *node->add_attribute();
      attribute.set_name(std::string(kBlock));
      attribute.set_type(proto::AttributeProto::INT);
      attribute.set_i(block);
    }
    return Ok();
  }

 private:
  Status Follow(proto::NodeProto& node) {
    if (node.input().empty() || node.output().empty()) return Ok();  // The importer says so.
    const auto is_blocked = [&](const std::string& name) { return blocked_.contains(name); };
    int64_t channels = 0;
    if (node.domain() != kDomain) {
      if (std::ranges::none_of(node.input(), is_blocked)) return Ok();
      UF_RETURN_IF_ERROR(AdaptOrdinary(node));
    } else if (node.op_type() == "ReorderOutput") {
      NotePadding(node);
      return Ok();
    } else if (node.op_type() == "Conv") {
      askers_.push_back(&node);
      channels = NoteFilters(node);
    } else if (node.op_type() == "ReorderInput") {
      askers_.push_back(&node);
    }
    blocked_[node.output(0)] = channels;
    return Ok();
  }

  Status AdaptOrdinary(proto::NodeProto& node) const {
    // Around an operator that broadcasts, which in ONNX's order needs no help.
    if (node.op_type() == "Reshape") {
      node.set_op_type("Identity");
      node.clear_attribute();
      node.mutable_input()->DeleteSubrange(1, node.input_size() - 1);
    } else if (std::ranges::count(kOrderBlind, node.op_type()) == 0) {
      return Unsupported("it reads channels in NCHWc blocks; save the model at ORT_ENABLE_EXTENDED");
    }
    return Ok();
  }

  // Gives their number, if it is known.
  int64_t NoteFilters(const proto::NodeProto& conv) {
    const auto found = conv.input_size() > 1 ? weights_.find(conv.input(1)) : weights_.end();
    if (found == weights_.end() || found->second->dims_size() != 4) return 0;
    const int64_t filters = found->second->dims(0), depth = found->second->dims(1);
    // Only an input of less than a block is read as it is.
    const bool reads_blocks = blocked_.contains(conv.input(0));
    if (filters % kWide != 0 || (reads_blocks && depth > 1 && depth % kWide != 0)) may_be_wide_ = false;
    if (!reads_blocks && depth >= kNarrow) may_be_narrow_ = false;
    return filters;
  }

  void NotePadding(const proto::NodeProto& reorder) {
    const auto padded = blocked_.find(reorder.input(0));
    if (padded == blocked_.end() || padded->second < kNarrow) return;
    for (const proto::AttributeProto& attribute : reorder.attribute()) {
      if (attribute.name() == "channels" && attribute.i() <= padded->second - kNarrow) may_be_narrow_ = false;
    }
  }

  std::unordered_map<std::string, const proto::TensorProto*> weights_;
  std::unordered_map<std::string, int64_t> blocked_;  // With their channels, or 0.
  std::vector<proto::NodeProto*> askers_;             // Those whose translations need the size.
  bool may_be_narrow_ = true;
  bool may_be_wide_ = true;
};

void TranslateReorderInput(BodyWriter& b) {
  const int64_t block = b.read().Count(kBlock);
  const Expr x = b.read().Flag("channels_last") ? b.Transpose(b.Input(0), {0, 3, 1, 2}) : b.Input(0);
  const Type type = b.type(x);
  if (type.shape && type.rank() == 4 && type[1].is_static()) {
    const int64_t known = (block - type[1].value() % block) % block;
    return b.Output(0, known == 0 ? b.Op("Identity", {x}) : b.Op("Pad", {x, b.Ints({0, 0, 0, 0, 0, known, 0, 0})}));
  }
  const Expr padding = b.Op("Mod", {b.Op("Neg", {b.Extent(x, 1)}), b.Ints({block})});
  b.Output(0, b.Op("Pad", {x, b.List({b.Ints({0, 0, 0, 0, 0}), padding, b.Ints({0, 0})})}));
}

void TranslateReorderOutput(BodyWriter& b) {
  const Expr x = b.Slice(b.Input(0), 1, b.Ints({0}), b.Ints({b.read().Count("channels")}));
  b.Output(0, b.read().Flag("channels_last") ? b.Transpose(x, {0, 2, 3, 1}) : x);
}

// They are declared as [O, I, H, W], but lie as [O/B, I/B, H, W, B of I, B of O]. An I of less than a block is whole.
Expr FiltersInOrder(BodyWriter& b, Expr blocked) {
  const int64_t block = b.read().Count(kBlock);
  const int64_t filters = b.FixedExtent(blocked, 0), depth = b.FixedExtent(blocked, 1);
  const int64_t height = b.FixedExtent(blocked, 2), width = b.FixedExtent(blocked, 3);
  const int64_t inner = depth < block ? 1 : block;
  const Expr parts = b.Reshape(blocked, {filters / block, depth / inner, height, width, inner, block});
  return b.Reshape(b.Transpose(parts, {0, 5, 1, 4, 2, 3}), {filters, depth, height, width});
}

void TranslateConv(BodyWriter& b) {
  const std::vector<Expr> inputs = {b.Input(0), FiltersInOrder(b, b.Input(1)), b.OptionalInput(2), b.OptionalInput(3)};
  const BodyWriter::Settings settings = b.PassOn(
      {"activation", "activation_params", "auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"});
  b.Output(0, b.Expand("com.microsoft.FusedConv", inputs, 1, settings).front());
}

void TranslatePool(BodyWriter& b) {
  b.Output(0, b.Op(b.node().op, {b.Input(0)},
                   b.PassOn({"auto_pad", "ceil_mode", "count_include_pad", "dilations", "kernel_shape", "pads",
                             "storage_order", "strides"})));
}

void TranslateUpsample(BodyWriter& b) {
  const std::string mode = b.read().String("mode", "nearest");
  const std::string coordinates = b.read().String("coordinate_transformation_mode", "asymmetric");
  const std::vector<int64_t> factors = b.read().Ints("scales");
  const Expr scales = b.Constant(Tensor::FromInts(DType::kFloat32, {std::ssize(factors)}, factors));
  b.Output(
      0,
      b.Op("Resize", {b.Input(0), Expr(), scales},
           {{"mode", mode}, {"coordinate_transformation_mode", coordinates}, {"nearest_mode", std::string("floor")}}));
}

constexpr Translation kOps[] = {
    {"AveragePool", TranslatePool, kDomain},
    {"Conv", TranslateConv, kDomain},
    {"GlobalAveragePool", TranslatePool, kDomain},
    {"GlobalMaxPool", TranslatePool, kDomain},
    {"MaxPool", TranslatePool, kDomain},
    {"ReorderInput", TranslateReorderInput, kDomain},
    {"ReorderOutput", TranslateReorderOutput, kDomain},
    {"Upsample", TranslateUpsample, kDomain},
};

}  // namespace

Status ResolveChannelBlocks(proto::GraphProto& graph, const ImportOptions& options) {
  BlockFinder finder;
  UF_RETURN_IF_ERROR(finder.Visit(graph));
  return finder.Finish(options);
}

std::span<const Translation> NchwcTranslations() { return kOps; }

}  // namespace upflow::onnx
