#include "graph/onnx/loader.h"

#include <gmock/gmock.h>
#include <onnx/onnx_pb.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "graph/onnx/value_file.h"
#include "tests/support/onnx_text.h"
#include "tests/support/status_matchers.h"

namespace upflow {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::FailsWith;
using testing::OnnxFromText;
using upflow_onnx::ModelProto;
using upflow_onnx::TensorProto;

constexpr int kWeightCount = 20'000;  // Enough to bypass protobuf, and to be mapped.

std::span<const std::byte> BytesOf(const std::string& text) { return std::as_bytes(std::span(text)); }
Result<Graph> LoadText(std::string_view text) { return LoadOnnxBytes(BytesOf(OnnxFromText(text))); }
Result<Graph> Load(const ModelProto& model) { return LoadOnnxBytes(BytesOf(model.SerializeAsString())); }

ModelProto Parse(std::string_view text) {
  ModelProto model;
  model.ParseFromString(OnnxFromText(text));
  return model;
}

std::string OutputTypes(const Graph& graph) {
  std::vector<Type> types;
  types.reserve(graph.outputs.size());
  for (const Port& output : graph.outputs) types.push_back(graph.type(output.value));
  return Joined(types, "; ");
}

// A model whose output is its one initializer.
ModelProto ModelOf(TensorProto tensor) {
  ModelProto model = Parse("g () => (w) {}");
  tensor.set_name("w");
  *model.mutable_graph()->add_initializer() = std::move(tensor);
  return model;
}

TensorProto Header(DType dtype, const Extents& dims) {
  TensorProto tensor;
  tensor.set_data_type(static_cast<int>(dtype));
  tensor.mutable_dims()->Assign(dims.begin(), dims.end());
  return tensor;
}

std::vector<int64_t> Weights() {
  std::vector<int64_t> numbers(kWeightCount);
  std::iota(numbers.begin(), numbers.end(), -5);
  return numbers;
}

std::string RawWeights() { return {reinterpret_cast<const char*>(Weights().data()), kWeightCount * sizeof(int64_t)}; }

std::string ModelWithWeights() {
  TensorProto tensor = Header(DType::kInt64, {kWeightCount});
  tensor.set_raw_data(RawWeights());
  return ModelOf(tensor).SerializeAsString();
}

std::string ModelWithExternalWeights(const std::string& location, const std::string& offset = "0") {
  TensorProto tensor = Header(DType::kInt64, {kWeightCount});
  tensor.set_data_location(TensorProto::EXTERNAL);
  for (const auto& [key, value] : {std::pair("location", location), std::pair("offset", offset)}) {
    auto* entry = tensor.add_external_data();
    entry->set_key(key);
    entry->set_value(value);
  }
  return ModelOf(tensor).SerializeAsString();
}

void ExpectWeights(const Result<Graph>& graph) {
  ASSERT_OK(graph);
  const Tensor& tensor = *graph->constant(graph->outputs[0].value);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % sizeof(int64_t), 0U);
  EXPECT_EQ(tensor.ToInts(), Weights());
}

class ModelFiles : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "upflow 模型 XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root_ = pattern;
  }
  void TearDown() override { fs::remove_all(root_); }

  std::string Path(const std::string& name) const {
    fs::create_directories((root_ / name).parent_path());
    return root_ / name;
  }
  std::string Write(const std::string& name, const std::string& bytes) const {
    std::ofstream(Path(name), std::ios::binary) << bytes;
    return Path(name);
  }

 private:
  fs::path root_;
};

TEST_F(ModelFiles, LargeWeightsOutliveTheFileAndTheBytes) {
  const Result<Graph> from_file = LoadOnnxFile(Write("m.onnx", ModelWithWeights()));
  Write("m.onnx", "");
  ExpectWeights(from_file);
  const Result<Graph> from_bytes = LoadOnnxBytes(BytesOf(ModelWithWeights()));
  ExpectWeights(from_bytes);
}

TEST_F(ModelFiles, ReadsExternalDataAtAnyOffset) {
  for (const int offset : {0, 3, 4096, 5000}) {
    Write("data/w.bin", std::string(offset, 'x') + RawWeights());
    const std::string model = ModelWithExternalWeights("data/w.bin", std::to_string(offset));
    ExpectWeights(LoadOnnxFile(Write("m.onnx", model)));
    ExpectWeights(LoadOnnxBytes(BytesOf(model), Path("")));
  }
}

TEST_F(ModelFiles, FollowsTheLinksOfAHuggingFaceCache) {
  const std::string model = ModelWithExternalWeights("m.data");
  Write("repo/blobs/1", model);
  Write("repo/blobs/2", RawWeights());
  fs::create_symlink("../../../blobs/1", Path("repo/snapshots/abc/onnx/m.onnx"));
  fs::create_symlink("../../../blobs/2", Path("repo/snapshots/abc/onnx/m.data"));
  ExpectWeights(LoadOnnxFile(Path("repo/snapshots/abc/onnx/m.onnx")));
  ExpectWeights(LoadOnnxBytes(BytesOf(model), Path("repo/snapshots/abc/onnx")));
}

TEST_F(ModelFiles, FollowsLinksIntoTheBlobsThatAHubSharesAndNoFurther) {
  const std::string repository = "hub/models--org--name";
  Write(repository + "/blobs/1", ModelWithExternalWeights("m.data"));
  fs::create_symlink("../../blobs/1", Path(repository + "/snapshots/abc/m.onnx"));
  fs::create_symlink("../../blobs/2", Path(repository + "/snapshots/abc/m.data"));
  fs::create_symlink(Write("hub/blobs/5e/5e77", RawWeights()), Path(repository + "/blobs/2"));
  ExpectWeights(LoadOnnxFile(Path(repository + "/snapshots/abc/m.onnx")));
  fs::remove(Path("hub/blobs/5e/5e77"));
  fs::create_symlink(Write("hub/token", RawWeights()), Path("hub/blobs/5e/5e77"));
  EXPECT_THAT(LoadOnnxFile(Path(repository + "/snapshots/abc/m.onnx")), FailsWith("outside the model's folder"));
}

TEST(Loader, NeedsAFolderForExternalData) {
  EXPECT_THAT(LoadOnnxBytes(BytesOf(ModelWithExternalWeights("w.bin"))), FailsWith("no folder"));
}

TEST(Loader, RefusesEveryTruncationOfAModel) {
  const std::string model =
      OnnxFromText(R"(<ir_version: 8, opset_import: ["" : 17]> g (float x) => (y) { y = Relu(x) })");
  for (size_t size = 0; size < model.size(); ++size) {
    EXPECT_FALSE(LoadOnnxBytes(BytesOf(model).first(size)).ok()) << size;
  }
}

TEST(Loader, ReadsTypedFieldsAndPackedTypes) {
  const auto read = [](DType dtype, int64_t count, std::initializer_list<int32_t> field) {
    TensorProto tensor = Header(dtype, {count});
    tensor.mutable_int32_data()->Assign(field.begin(), field.end());
    const Result<Graph> graph = Load(ModelOf(tensor));
    return graph.ok() ? graph->constant(graph->outputs[0].value)->ToInts() : std::vector<int64_t>();
  };
  EXPECT_THAT(read(DType::kInt8, 2, {-128, 127}), ElementsAre(-128, 127));
  EXPECT_THAT(read(DType::kFloat16, 1, {0x4500}), ElementsAre(5));
  EXPECT_THAT(read(DType::kBool, 2, {0, 7}), ElementsAre(0, 1));
  EXPECT_THAT(read(DType::kInt4, 3, {0x7F, 0x08}), ElementsAre(-1, 7, -8));
  EXPECT_THAT(read(DType::kUint2, 5, {0b11'10'01'00, 0b10}), ElementsAre(0, 1, 2, 3, 2));
}

TEST(Loader, DensifiesSparseInitializers) {
  ModelProto model = Parse("g () => (w) <int64[2] w = {5, 6}, int64[2, 2] at = {0, 1, 1, 2}> {}");
  auto* sparse = model.mutable_graph()->add_sparse_initializer();
  *sparse->mutable_values() = model.graph().initializer(0);
  *sparse->mutable_indices() = model.graph().initializer(1);
  sparse->add_dims(2);
  sparse->add_dims(3);
  model.mutable_graph()->clear_initializer();
  ASSERT_OK_AND_ASSIGN(const Graph graph, Load(model));
  EXPECT_THAT(graph.constant(graph.outputs[0].value)->ToInts(), ElementsAre(0, 5, 0, 0, 0, 6));
}

TEST(Loader, GivesUpOnShapeArithmeticThatExplodes) {
  std::string text = "g (float[A] a, float[B] b) => (y) { s = Shape(a)  t = Shape(b)  p0 = Add(s, t)";
  for (int step = 0; step < 40; ++step) text += fmt::format("  p{1} = Mul(p{0}, p{0})", step, step + 1);
  ASSERT_OK_AND_ASSIGN(const Graph graph, LoadText(text + "  y = ConstantOfShape(p40) }"));
  EXPECT_EQ(OutputTypes(graph), "float32[s2]");
}

TEST(Loader, InfersTheTypesOfOutputs) {
  const std::pair<std::string_view, std::string_view> kCases[] = {
      {"g (float[N, -1, ?] x, float[N] z, float[] any) => (x, z, any) {}", "float32[s0, s1, s2]; float32[s0]; float32"},
      {R"(<ir_version: 99, opset_import: ["ai.onnx" : 17, "idle" : 5]> g () => (a, b) {
            a = Constant<value_floats = [1.0, 2.0]>()  b = Constant<value_string = "x">() })",
       "float32[2]; string[]"},
      // A function with an attribute, a default for another, and an absent input.
      {R"(<ir_version: 9, opset_import: ["" : 17, "my" : 1]> g (float[2, 3] x) => (y) { y = my.F<to = 7>(x) }
          <domain: "my", opset_import: ["" : 17]> F <to, axis: int = 0> (a, low) => (d) {
            b = Clip(a, low)  c = Concat<axis: int = @axis>(b, b)  d = Cast<to: int = @to>(c) })",
       "int64[4, 3]"},
      // The branch that is never taken does not fit the shape.
      {R"(g (float[2, 3] x) => (y) <int64[1] one = {1}> {
            n = Shape<start = 1>(x)  c = Equal(n, one)
            y = If(c) <then_branch = t () => (a) { a = Squeeze(x, one) }, else_branch = e () => (x) {}> })",
       "float32[2, 3]"},
      // One carried value keeps its shape, and the other grows.
      {R"(g (int64 n, float[N] x, float[1, 2] rows) => (kept, grown, stacked) {
            kept, grown, stacked = Loop(n, "", x, rows) <body = b (i, c, v, r) => (c, w, s, w) {
              w = Add(v, x)  s = Concat<axis = 0>(r, rows) }> })",
       "float32[s0]; float32[s1, 2]; float32[s2, s0]"},
  };
  for (const auto& [text, types] : kCases) {
    ASSERT_OK_AND_ASSIGN(const Graph graph, LoadText(text));
    EXPECT_EQ(OutputTypes(graph), types) << text;
  }
}

TEST(Loader, TakesAListedInitializerAsADefaultSinceIrVersion4) {
  ModelProto model = Parse("g (float x, float w = {2}) => (y) { y = Mul(x, w) }");
  ASSERT_OK_AND_ASSIGN(const Graph graph, Load(model));
  EXPECT_EQ(graph.constant(graph.inputs.at(1).value), nullptr);
  EXPECT_EQ(graph.inputs[1].default_value.value().DoubleAt(0), 2);
  model.set_ir_version(3);
  ASSERT_OK_AND_ASSIGN(const Graph old, Load(model));
  EXPECT_EQ(old.inputs.size(), 1U);
}

TEST(Loader, ExpandsALoneFunctionCall) {
  const Node node{.op = "MeanVarianceNormalization", .opset = 18, .inputs = {0}, .outputs = {1}};
  const Type input{.dtype = DType::kFloat32, .shape = Shape{2, 3, 4, 5}};
  ASSERT_OK_AND_ASSIGN(const Graph graph, ExpandOnnxFunction(node, {&input, 1}));
  EXPECT_GT(graph.nodes.size(), 1U);
  EXPECT_EQ(OutputTypes(graph), "float32[2, 3, 4, 5]");
}

TEST(ValueFile, SurvivesARoundTrip) {
  const Tensor nibbles = Tensor::FromInts(DType::kInt4, {3}, std::vector<int64_t>{-8, 7, -1});
  const Tensor words = Tensor::FromStrings({2}, {"", "two"});
  const ValueFile kFiles[] = {
      {.name = "a", .tensors = {nibbles}},
      {.name = "b", .kind = Kind::kSequence, .tensors = {words, words}},
      {.name = "c", .kind = Kind::kOptionalTensor, .tensors = {words}},
      {.name = "d", .kind = Kind::kOptionalSequence},
      {.name = "e", .kind = Kind::kOptionalSequence, .present = false},
  };
  for (const ValueFile& file : kFiles) {
    ASSERT_OK_AND_ASSIGN(const std::string bytes, SerializeValueFile(file));
    ASSERT_OK_AND_ASSIGN(const ValueFile parsed, ParseValueFile(file.kind, BytesOf(bytes)));
    EXPECT_EQ(parsed.name, file.name);
    EXPECT_EQ(parsed.present, file.present) << file.name;
    EXPECT_TRUE(std::ranges::equal(parsed.tensors, file.tensors, Identical)) << file.name;
  }
  EXPECT_THAT(ParseValueFile(Kind::kTensor, BytesOf("\xFF")), FailsWith("TensorProto"));
}

}  // namespace
}  // namespace upflow
