// Device tensors, their transfers, and the memory of runs.

#include <dlpack/dlpack.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "tests/scheduler/rig.h"

namespace upflow::testing {
namespace {

template <class T>
std::vector<T> StorageOf(const uf::Tensor& tensor) {
  std::vector<T> elements(tensor.Describe().storage_size / sizeof(T));
  uf::Check(uf_tensor_download_storage(tensor.get(), elements.data(), elements.size() * sizeof(T)));
  return elements;
}

Floats Counting(size_t count, float first = 0) {
  Floats elements(count);
  std::iota(elements.begin(), elements.end(), first);
  return elements;
}

class Memory : public ::testing::TestWithParam<const char*> {
 protected:
  Rig rig{GetParam(), {.flags = UF_RUNTIME_POISON_MEMORY}};
};
INSTANTIATE_TEST_SUITE_P(Devices, Memory, EveryDevice());

TEST_P(Memory, EveryLayoutAndTypeRoundTripsBitForBit) {
  std::vector<std::pair<int32_t, uf::Dims>> cases{{UF_LAYOUT_NCHW, {}}};
  for (const int32_t layout :
       {UF_LAYOUT_NCHW, UF_LAYOUT_NHWC, UF_LAYOUT_NC1HWC0, UF_LAYOUT_FRACTAL_NZ, UF_LAYOUT_FRACTAL_Z}) {
    for (const int64_t extent : {0, 1, 15, 16, 17, 33}) {
      cases.emplace_back(layout, layout == UF_LAYOUT_FRACTAL_NZ ? uf::Dims{2, extent, 34 - extent}
                                                                : uf::Dims{34 - extent, extent, 2, 1});
      cases.emplace_back(layout,
                         layout == UF_LAYOUT_FRACTAL_NZ ? uf::Dims{extent, extent} : uf::Dims{extent, extent, 1, 2});
    }
  }
  for (int32_t dtype = UF_FLOAT32; dtype <= UF_INT2; ++dtype) {
    for (const auto& [layout, dims] : cases) {
      if (dtype == UF_STRING) break;  // They lie on the host alone, and have the next test.
      const auto tensor = uf::Tensor::Zeros(dtype, dims, rig.device, layout);
      std::string sent(tensor.Describe().size, '\0');
      for (size_t index = 0; index < sent.size(); ++index) sent[index] = static_cast<char>(index * 37 % 251);
      std::string received(sent.size(), '?');
      uf::Check(uf_tensor_upload(tensor.get(), dtype, sent.data(), sent.size()));
      uf::Check(uf_tensor_download(tensor.get(), dtype, received.data(), received.size()));
      ASSERT_TRUE(sent == received) << uf_dtype_name(dtype) << " in layout " << layout
                                    << ::testing::PrintToString(dims);
    }
  }
}

TEST(Strings, AnUploadCopiesTheCharacters) {
  const auto tensor = uf::Tensor::Zeros(UF_STRING, {1});
  std::string text = "long enough to lie on the heap";
  uf_string element{text.data(), text.size()};
  uf::Check(uf_tensor_upload(tensor.get(), UF_STRING, &element, sizeof element));
  text.assign(text.size(), 'x');
  uf::Check(uf_tensor_download(tensor.get(), UF_STRING, &element, sizeof element));
  EXPECT_EQ(std::string_view(element.data, element.size), "long enough to lie on the heap");
}

TEST_P(Memory, DeviceBytesMatchWorkedExamples) {
  struct Example {
    int32_t layout;
    uf::Dims dims;
    size_t stored_count;
    std::vector<std::pair<size_t, int>> positions;  // In the storage, and in row-major order.
  };
  const Example examples[] = {
      {UF_LAYOUT_NHWC, {1, 3, 2, 2}, 12, {{1, 4}, {3, 1}, {11, 11}}},
      // (0, 16, 1, 0) lies at [0, 1, 1, 0, 0] of [1, 2, 2, 3, 16]; (0, 5, 0, 2) at [0, 0, 0, 2, 5].
      {UF_LAYOUT_NC1HWC0, {1, 17, 2, 3}, 192, {{144, 99}, {37, 32}}},
      // (16, 1) lies at [0, 1, 0, 1] of [3, 2, 16, 16]; (2, 32) at [2, 0, 2, 0].
      {UF_LAYOUT_FRACTAL_NZ, {17, 33}, 1536, {{257, 529}, {1056, 98}}},
      // (16, 3, 0, 1) lies at [1, 1, 0, 3] of [4, 2, 16, 16]; (2, 17, 0, 0) at [2, 0, 2, 1].
      {UF_LAYOUT_FRACTAL_Z, {17, 18, 1, 2}, 2048, {{771, 583}, {1057, 106}}},
  };
  for (const Example& example : examples) {
    const auto tensor = uf::Tensor::Zeros(UF_INT16, example.dims, rig.device, example.layout);
    const size_t count = tensor.Describe().size / 2;
    tensor.Upload(Counting(count, 1));
    const std::vector<int16_t> stored = StorageOf<int16_t>(tensor);
    ASSERT_EQ(stored.size(), example.stored_count);
    for (const auto& [position, element] : example.positions)
      EXPECT_EQ(stored[position], element + 1) << example.layout;
    EXPECT_EQ(std::count(stored.begin(), stored.end(), 0), stored.size() - count) << "padding is zero";
  }
}

TEST_P(Memory, HalfPrecisionRoundsAsIeeeSays) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::pair<float, uint16_t> cases[] = {{1 + 0x1p-11F, 0x3C00}, {1 + 0x3p-11F, 0x3C02}, {0x1p-24F, 0x0001},
                                              {0x1p-25F, 0x0000},     {0x3p-25F, 0x0002},     {0x7FFp-25F, 0x0400},
                                              {65519, 0x7BFF},        {65520, 0x7C00},        {-kInfinity, 0xFC00},
                                              {-0.0F, 0x8000},        {std::nanf(""), 0x7E00}};
  for (const auto& [value, bits] : cases) {
    const auto tensor = uf::Tensor::Zeros(UF_FLOAT16, {}, rig.device);
    tensor.Upload<float>({value});
    EXPECT_THAT(StorageOf<uint16_t>(tensor), ElementsAre(bits)) << value;
    EXPECT_EQ(std::isnan(tensor.Download<float>()[0]), std::isnan(value));
  }
}

TEST_P(Memory, AWrongSizeOrAValueThatDoesNotFitIsRefusedAndChangesNothing) {
  const auto tensor = uf::Tensor::From<int8_t>({2}, {1, 2}, rig.device);
  Floats guarded(4, 7);
  for (const size_t size : {4, 12}) {
    EXPECT_THAT(ErrorOf([&] { uf::Check(uf_tensor_download(tensor.get(), UF_FLOAT32, &guarded[1], size)); }),
                HasSubstr("has 8 bytes"));
    EXPECT_THAT(ErrorOf([&] { uf::Check(uf_tensor_upload(tensor.get(), UF_FLOAT32, &guarded[1], size)); }),
                HasSubstr("has 8 bytes"));
  }
  EXPECT_THAT(guarded, Each(7));
  EXPECT_THAT(ErrorOf([&] { tensor.Upload<int32_t>({5, 300}); }), HasSubstr("element 1 is 300"));
  EXPECT_THAT(ErrorOf([&] { uf::Tensor::Zeros(UF_FLOAT32, {1LL << 40, 1LL << 40}, rig.device); }),
              HasSubstr("larger than any"));
  EXPECT_THAT(tensor.Download<float>(), ElementsAre(1, 2));
}

TEST_P(Memory, ViewsShareStorageOutliveTheirParentAndStayInRange) {
  auto parent = uf::Tensor::From({2, 3}, Counting(6), rig.device);
  int released = 0;
  uf::Check(
      uf_tensor_set_user_data(parent.get(), &released, &released, [](void* count) { ++*static_cast<int*>(count); }));
  uf::Tensor transposed = parent.View({3, 2}, {1, 3});
  EXPECT_THAT(parent.View({2}, {3}, 1).Download<float>(), ElementsAre(1, 4));
  EXPECT_THAT(parent.View({2, 2}, {0, -1}, 5).Download<float>(), ElementsAre(5, 4, 5, 4));
  for (const auto& [stride, offset] : {std::pair<int64_t, int64_t>{3, 3}, {-1, 0}, {1, -1}, {INT64_MAX, 0}}) {
    EXPECT_THAT(ErrorOf([&] { parent.View({2}, {stride}, offset); }), HasSubstr("reach"));
  }
  parent.View({1}, {1}, 4).Upload<float>({-4});
  parent.reset();
  EXPECT_EQ(uf_tensor_user_data(transposed.get(), &released), &released);
  EXPECT_THAT(transposed.Download<float>(), ElementsAre(0, 3, 1, -4, 2, 5));
  EXPECT_THAT(First(rig.Load("g (float[3, 2] x) => (y) { y = Neg(x) }").Run({transposed})),
              ElementsAre(0, -3, -1, 4, -2, -5));
  EXPECT_EQ(released, 0);
  transposed.reset();
  EXPECT_EQ(released, 1);
}

TEST_P(Memory, DlpackSharesMemoryBothWays) {
  auto original = uf::Tensor::From({2, 2}, Counting(4), rig.device);
  DLManagedTensorVersioned* managed = nullptr;
  uf::Check(uf_tensor_to_dlpack(original.View({2, 2}, {1, 2}).get(), &managed));
  EXPECT_EQ(managed->dl_tensor.dtype.code, kDLFloat);
  EXPECT_EQ(managed->dl_tensor.device.device_type == kDLCPU, rig.device.name() == "cpu");
  uf::Tensor imported;
  uf::Check(uf_tensor_from_dlpack(rig.device.get(), managed, imported.put()));
  original.Upload<float>({5, 6, 7, 8});
  original.reset();
  EXPECT_THAT(imported.Download<float>(), ElementsAre(5, 7, 6, 8));
  imported.reset();
  EXPECT_EQ(rig.device.Memory().live_bytes, 0);
}

TEST_P(Memory, DiamondsAndRepeatedOperandsSurvivePoisonedMemory) {
  const auto model = rig.Load(R"(g (float[N] x) => (y, a) <int64[1] flat = {-1}> {
    a = Add(x, x) b = Neg(a) v = Reshape(b, flat) c = Abs(a) d = Mul(c, c) e = Add(d, v) unused = Neg(e) y = Add(e, b) })");
  for (const size_t count : {3, 3, 3, 40, 3, 0, 40, 40}) {
    const uf::Tensors outputs = model.Run({Vector(Floats(count, -2))});
    EXPECT_EQ(First(outputs), Floats(count, 24));
    EXPECT_EQ(outputs[1].Download<float>(), Floats(count, -4));
  }
}

TEST_P(Memory, OutputsAreWrittenIntoTheCallersBuffers) {
  const auto model = rig.Load("g (float[N] x) => (y, same) { y = Neg(x) same = Identity(x) }");
  for (const bool on_device : {false, true, false, true}) {
    const uf::Tensors buffers{on_device ? rig.OnDevice({0, 0}) : Vector({0, 0}),
                              on_device ? rig.OnDevice({0, 0}) : Vector({0, 0})};
    uf_tensor* const handles[] = {buffers[0].get(), buffers[1].get()};
    const uf::Tensors outputs = model.Run({Vector({1, 2})}, {.output_buffers = handles});
    EXPECT_THAT(buffers[0].Download<float>(), ElementsAre(-1, -2));
    EXPECT_THAT(buffers[1].Download<float>(), ElementsAre(1, 2));
    EXPECT_EQ(outputs[0].Describe().host_data, buffers[0].Describe().host_data);
    EXPECT_THAT(ErrorOf([&] { model.Run({Vector({1, 2, 3})}, {.output_buffers = handles}); }),
                HasSubstr("output \"y\" is float32[3], but the buffer for it is float32[2]"));
    EXPECT_THAT(buffers[0].Download<float>(), ElementsAre(-1, -2));
  }
}

TEST_P(Memory, OutputsShareNoMemoryWithInputsConstantsOrEachOther) {
  const auto model = rig.Load(
      "g (float[1] x) => (a, b, c, d) <float[1] k = {7}> { a = Identity(x) b = Identity(k) c = Neg(x) d = Identity(c) "
      "}");
  const uf::Tensor x = Vector({1});
  for (int run = 0; run < 3; ++run) {
    const uf::Tensors outputs = model.Run({x});
    const float expected[] = {1, 7, -1, -1};
    for (size_t index = 0; index < outputs.size(); ++index) {
      EXPECT_THAT(outputs[index].Download<float>(), ElementsAre(expected[index]));
      outputs[index].Upload<float>({99});
    }
  }
}

TEST_P(Memory, TheCacheIsReusedAndCanBeTrimmed) {
  rig.OnDevice(Floats(1000));
  const uf_memory_stats once = rig.device.Memory();
  rig.OnDevice(Floats(1000));
  EXPECT_EQ(rig.device.Memory().allocations, once.allocations);
  EXPECT_GE(once.cached_bytes, 4000);
  rig.device.Trim();
  EXPECT_EQ(rig.device.Memory().cached_bytes + rig.device.Memory().live_bytes, 0);
}

TEST_P(Memory, ALongChainNeedsOnlyAFewBuffersAndTheLimitIsEnforced) {
  constexpr size_t kCount = 1 << 14;
  const Rig limited(GetParam(), {.memory_limit = 8 * kCount * sizeof(float)});
  const auto model = limited.Load("g (float[N] x) => (v40) {" + Chain("x", "v", {"Neg"}, 40) + "}");
  for (int run = 0; run < 3; ++run) EXPECT_THAT(First(model.Run({Vector(Floats(kCount, 1))})), Each(1));
  EXPECT_THAT(ErrorOf([&] { model.Run({Vector(Floats(8 * kCount, 1))}); }), HasSubstr("memory limit"));
  EXPECT_THAT(First(model.Run({Vector({1})})), ElementsAre(1));
}

TEST(DeviceTensors, AStateThatIsFedBackNeverVisitsTheHost) {
  Rig rig;
  const auto model = rig.Load("g (float[N] state, float[1] token) => (next) { a = Add(state, token) next = Abs(a) }");
  uf::Tensor state = rig.OnDevice({0, 0});
  const int uploads = rig.director.Count("copy Upload");
  for (int step = 0; step < 5; ++step) state = model.Run({state, Vector({2})}, {.flags = UF_RUN_KEEP_ON_DEVICE})[0];
  EXPECT_STREQ(state.Describe().device, "probe");
  EXPECT_EQ(rig.director.Count("copy Download"), 0);
  EXPECT_EQ(rig.director.Count("copy Upload") - uploads, 5) << "the tokens";
  EXPECT_THAT(state.Download<float>(), ElementsAre(10, 10));
}

TEST(InPlace, AnItemOfASequenceIsReadBeforeAnOutputOverwritesIt) {
  const Rig rig("cpu");
  const auto model = rig.Load(R"(g (seq(float[N]) s, float[N] x) => (y, z) <int64 first = {0}> {
    y = Neg(x)  old = SequenceAt(s, first)  z = Add(old, y) })");
  const uf::Tensor item = rig.OnDevice({10});
  const uf::Tensors outputs = model.RunInto({uf::MakeSequence(UF_FLOAT32, {item}), Vector({1})}, {item, {}});
  EXPECT_THAT(item.Download<float>(), ElementsAre(-1));
  EXPECT_THAT(outputs[1].Download<float>(), ElementsAre(9));
}

TEST(InPlace, ARunThatHasOverwrittenAViewedInputIsNotTriedAgain) {
  Rig rig("probe", {}, {{"host", "1"}});
  const auto model = rig.Load("g (float[N] x) => (y, z) { y = Neg(x)  z = Relu(y) }");
  const uf::Tensor buffer = rig.OnDevice({1, 2});
  rig.director.Fail("launch Relu", 0, ErrorCode::kOutOfMemory);
  EXPECT_NE(ErrorOf([&] { model.RunInto({buffer.View({2}, {-1}, 1)}, {buffer, {}}); }), "ok");
  EXPECT_EQ(rig.director.Count("launch Neg"), 1);
}

}  // namespace
}  // namespace upflow::testing
