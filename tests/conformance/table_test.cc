// Calls the backend's table directly, with this file standing in for the runtime.

#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <cstdio>
#include <set>
#include <string>
#include <vector>

#include "tests/conformance/subject.h"

struct ufb_error {
  int32_t code;
  std::string message;
};

namespace upflow::conformance {
namespace {

constexpr ufb_host kHost = {
    .struct_size = sizeof(ufb_host),
    .thread_count = 1,
    .make_error = [](int32_t code, const char* message) { return new ufb_error{code, message}; },
    .log = [](void*, int32_t, const char*) {},
    .parallel_for =
        [](void*, int64_t count, ufb_loop_body body, void* data) {
          for (int64_t i = 0; i < count; ++i) body(data, i, 0);
        },
};

// Frees the error. No error has the code 0.
ufb_error Outcome(ufb_error* error) {
  ufb_error outcome = error != nullptr ? *error : ufb_error{};
  delete error;
  return outcome;
}

::testing::AssertionResult Succeeds(ufb_error* error) {
  if (error == nullptr) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << Outcome(error).message;
}

const ufb_backend& Backend() { return TheSubject().backend; }

ufb_error* Open(const std::vector<ufb_option>& options, ufb_device** out_device) {
  const Subject& subject = TheSubject();
  const size_t colon = subject.device.find(':');
  const std::string kind = subject.device.substr(0, colon);
  const std::string selector = colon == std::string::npos ? "" : subject.device.substr(colon + 1);
  const std::string folder = subject.path.substr(0, subject.path.rfind('/'));
  static constexpr ufb_budget kBoundless = {sizeof kBoundless, nullptr,
                                            [](void*, size_t) -> const char* { return nullptr; }, [](void*, size_t) {}};
  const ufb_device_request request = {sizeof request, kind.c_str(),   selector.c_str(), folder.c_str(), "",
                                      options.data(), options.size(), &kBoundless};
  return Backend().open_device(&kHost, &request, out_device);
}

template <typename... Slots>
bool AllOrNone(Slots... slots) {
  return (... && (slots != nullptr)) || (... && (slots == nullptr));
}

TEST(Table, StatesItsVersionAndRefusesAnotherMajor) {
  EXPECT_EQ(Backend().abi_major, UFB_ABI_MAJOR);
  EXPECT_EQ(TheSubject().query(UFB_ABI_MAJOR + 1), nullptr);
}

TEST(Table, FillsTheRequiredSlotsAndWholeOptionalGroups) {
  const ufb_backend& b = Backend();
  EXPECT_TRUE(b.open_device && b.describe_device && b.close_device);
  EXPECT_TRUE(b.partition && b.load_kernel && b.release_kernel);
  EXPECT_TRUE(b.resize && b.launch && b.release_instance);
  EXPECT_TRUE(AllOrNone(b.create_event, b.destroy_event, b.record_event, b.wait_event));
  EXPECT_TRUE(AllOrNone(b.begin_capture, b.end_capture, b.replay, b.release_capture));
}

TEST(Table, NamesEachKindSoThatUsersCanChooseIt) {
  std::set<std::string> taken = {"", "auto"};
  for (size_t i = 0; i < Backend().kind_count; ++i) {
    const ufb_device_kind& kind = *Backend().kinds[i];
    ASSERT_TRUE(kind.struct_size >= sizeof kind && kind.name && kind.description);
    EXPECT_TRUE(taken.insert(kind.name).second) << kind.name;
    EXPECT_EQ(std::string(kind.name).find(':'), std::string::npos) << kind.name;
  }
}

TEST(Table, RefusesAnUnknownOptionByName) {
  ufb_device* device = nullptr;
  const ufb_error error = Outcome(Open({{"no_such_option", "1"}}, &device));
  EXPECT_EQ(error.code, UFB_INVALID_ARGUMENT);
  EXPECT_NE(error.message.find("no_such_option"), std::string::npos) << error.message;
}

class Device : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(Succeeds(Open(TheSubject().options, &device))); }
  void TearDown() override {
    if (device != nullptr) Backend().close_device(device);
  }
  const ufb_device_info& info() const { return *Backend().describe_device(device); }

  ufb_device* device = nullptr;
};

TEST_F(Device, DescribesItself) {
  ASSERT_TRUE(info().struct_size >= sizeof(ufb_device_info) && info().description && info().build_identity);
  EXPECT_TRUE(std::has_single_bit(info().alignment));
  EXPECT_TRUE((info().flags & UFB_DEVICE_IS_HOST) == 0 || info().tail_padding == 0);
  std::printf("Description: %s\n", info().description);  // For the report of `upflow selftest`.
}

TEST_F(Device, HasTheSameBuildIdentityWhenOpenedAgain) {
  ufb_device* second = nullptr;
  ASSERT_TRUE(Succeeds(Open(TheSubject().options, &second)));
  EXPECT_STREQ(Backend().describe_device(second)->build_identity, info().build_identity);
  Backend().close_device(second);
}

// Offers a chain of five nodes, of which the third is only shown and the fourth is of an unknown domain.
std::vector<std::vector<int32_t>> ClaimsOnAChain(ufb_device* device, bool may_fuse) {
  constexpr int32_t kNodes = 5;
  static constexpr int64_t kDims[] = {-1, 8};
  static constexpr int32_t kIndices[] = {0, 1, 2, 3, 4, 5};
  std::vector<ufb_value> values(kNodes + 1, {sizeof(ufb_value), {.dims = kDims, .rank = 2, .dtype = UFB_FLOAT32}});
  values.front().flags = UFB_VALUE_IS_INPUT;
  values.back().flags = UFB_VALUE_IS_OUTPUT;
  std::vector<ufb_node> nodes(kNodes);
  std::vector<const ufb_node*> node_list;
  std::vector<const ufb_value*> value_list = {values.data()};
  for (int32_t i = 0; i < kNodes; ++i) {
    nodes[i] = {sizeof(ufb_node), "", "Relu", 14, UFB_NODE_IS_OFFERED, &kIndices[i], 1, &kIndices[i + 1], 1};
    node_list.push_back(&nodes[i]);
    value_list.push_back(&values[i + 1]);
  }
  nodes[2].flags = 0;
  nodes[3].domain = "org.example.unknown";

  std::vector<std::vector<int32_t>> claims;
  const ufb_graph graph = {sizeof graph, value_list.data(), values.size(), node_list.data(), nodes.size(), ""};
  const auto record = [](void* context, const ufb_claim* claim) {
    static_cast<decltype(claims)*>(context)->emplace_back(claim->nodes, claim->nodes + claim->node_count);
  };
  const ufb_partition_args args = {sizeof args, &graph, may_fuse, &claims, record, [](void*, int32_t, const char*) {}};
  EXPECT_TRUE(Succeeds(Backend().partition(device, &args)));
  return claims;
}

TEST_F(Device, ClaimsOnlyOfferedNodesThatItKnowsAndEachOnce) {
  std::set<int32_t> free = {0, 1, 4};
  for (const std::vector<int32_t>& claim : ClaimsOnAChain(device, /*may_fuse=*/true)) {
    for (const int32_t node : claim) EXPECT_EQ(free.erase(node), 1U) << "node " << node;
  }
}

TEST_F(Device, FusesNothingWhenToldNotTo) {
  for (const std::vector<int32_t>& claim : ClaimsOnAChain(device, /*may_fuse=*/false)) EXPECT_EQ(claim.size(), 1U);
}

// Two streams, and two neighbouring blocks of one allocation.
class DeviceMemory : public Device {
 protected:
  static constexpr size_t kSize = 1001;

  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Device::SetUp());
    if ((info().flags & UFB_DEVICE_IS_HOST) != 0) GTEST_SKIP() << "the device computes in host memory";
    ASSERT_TRUE(b.allocate && b.deallocate && b.create_stream && b.destroy_stream && b.copy && b.synchronize);
    const size_t stride = (kSize + info().tail_padding + info().alignment - 1) / info().alignment * info().alignment;
    ASSERT_TRUE(Succeeds(b.allocate(device, 2 * stride, &first)));
    second = static_cast<char*>(first) + stride;
    for (ufb_stream*& stream : streams) ASSERT_TRUE(Succeeds(b.create_stream(device, &stream)));
  }
  void TearDown() override {
    for (ufb_stream* stream : streams) {
      if (stream == nullptr) continue;
      EXPECT_TRUE(Succeeds(b.synchronize(stream)));
      b.destroy_stream(stream);
    }
    if (first != nullptr) b.deallocate(device, first);
    Device::TearDown();
  }

  // The host's side starts at an odd address.
  void Upload(ufb_stream* stream, void* block, const std::string& bytes) const {
    EXPECT_TRUE(Succeeds(b.copy(stream, UFB_COPY_TO_DEVICE, block, &bytes[1], kSize)));
  }
  std::string Download(ufb_stream* stream, const void* block) const {
    std::string bytes = Pattern(0);
    EXPECT_TRUE(Succeeds(b.copy(stream, UFB_COPY_TO_HOST, &bytes[1], block, kSize)));
    EXPECT_TRUE(Succeeds(b.synchronize(stream)));
    return bytes;
  }
  // kSize bytes between two guards.
  static std::string Pattern(size_t step) {
    std::string bytes(kSize + 2, '|');
    for (size_t i = 1; i <= kSize; ++i) bytes[i] = static_cast<char>('a' + i * step % 23);
    return bytes;
  }

  const ufb_backend& b = Backend();
  const std::string one = Pattern(1), other = Pattern(2);
  void *first = nullptr, *second = nullptr;
  ufb_stream* streams[2] = {};
};

TEST_F(DeviceMemory, IsAligned) { EXPECT_EQ(reinterpret_cast<uintptr_t>(first) % info().alignment, 0U); }

TEST_F(DeviceMemory, CopiesInTheOrderOfTheStream) {
  Upload(streams[0], first, one);
  EXPECT_TRUE(Succeeds(b.copy(streams[0], UFB_COPY_ON_DEVICE, second, first, kSize)));
  Upload(streams[0], first, other);
  EXPECT_EQ(Download(streams[0], second), one);
  EXPECT_EQ(Download(streams[0], first), other);
}

TEST_F(DeviceMemory, ShowsOneStreamsWritesToAnotherAfterSynchronizing) {
  Upload(streams[0], first, one);
  EXPECT_TRUE(Succeeds(b.synchronize(streams[0])));
  EXPECT_EQ(Download(streams[1], first), one);
}

TEST_F(DeviceMemory, OrdersStreamsByAnEventsLatestRecord) {
  if (b.create_event == nullptr) GTEST_SKIP() << "the backend has no events";
  ufb_event* event = nullptr;
  ASSERT_TRUE(Succeeds(b.create_event(device, &event)));
  for (const std::string* bytes : {&one, &other}) {
    Upload(streams[0], first, *bytes);
    EXPECT_TRUE(Succeeds(b.record_event(streams[0], event)));
    EXPECT_TRUE(Succeeds(b.wait_event(streams[1], event)));
    EXPECT_EQ(Download(streams[1], first), *bytes);
  }
  b.destroy_event(event);
}

TEST_F(DeviceMemory, RefusesAnImpossibleAllocationAndCarriesOn) {
  void* data = nullptr;
  EXPECT_EQ(Outcome(b.allocate(device, size_t{1} << 60, &data)).code, UFB_OUT_OF_MEMORY);
  Upload(streams[0], first, one);
  EXPECT_EQ(Download(streams[0], first), one);
}

}  // namespace
}  // namespace upflow::conformance
