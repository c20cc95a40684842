#include "plugin/onnxruntime/provider.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <ranges>

namespace upflow::ort {
namespace {

// A session's configuration, in which the provider's options have a prefix.
class Options {
 public:
  explicit Options(const OrtSessionOptions* options) {
    const Owned<OrtKeyValuePairs> pairs(Ask<OrtKeyValuePairs*>(api->GetSessionOptionsConfigEntries, options),
                                        api->ReleaseKeyValuePairs);
    const char* const* keys = nullptr;
    const char* const* values = nullptr;
    size_t count = 0;
    api->GetKeyValuePairs(pairs.get(), &keys, &values, &count);
    constexpr std::string_view kPrefix = "ep.upflowexecutionprovider.";
    std::optional<std::string> session_threads;
    for (size_t index = 0; index < count; ++index) {
      const std::string_view key = keys[index];
      if (key.starts_with(kPrefix)) own_.emplace(key.substr(kPrefix.size()), values[index]);
      if (key == "session.disable_cpu_ep_fallback") stands_alone_ = std::string_view(values[index]) == "1";
      if (key == "session.intra_op_num_threads") session_threads = values[index];
      const bool is_on = *values[index] != '\0' && std::string_view(values[index]) != "0";
      if (is_on && (key == "session.set_denormal_as_zero" || key == "session.intra_op_thread_affinities")) {
        warnings_.push_back(fmt::format("{} has no effect on the nodes that Upflow runs", key));
      }
    }
    if (session_threads) own_.try_emplace("threads", *session_threads);
    if (!own_.contains("threads")) {
      warnings_.emplace_back(
          "Upflow uses all cores, as a provider cannot read intra_op_num_threads; set its option threads to choose, "
          "0 for all");
    }
  }

  // About the session's settings that do not reach Upflow.
  const std::vector<std::string>& warnings() const { return warnings_; }

  std::optional<std::string> Take(const std::string& key) {
    const auto entry = own_.extract(key);
    return entry ? std::optional(entry.mapped()) : std::nullopt;
  }

  template <class Number>
  Number TakeNumber(const std::string& key) {
    const std::string text = Take(key).value_or("0");
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc() && end == text.data() + text.size() && !text.starts_with('-')) return number;
    throw uf::Error(UF_INVALID_ARGUMENT, fmt::format("the option {} is \"{}\", but takes a {}number from 0", key, text,
                                                     std::is_integral_v<Number> ? "whole " : ""));
  }

  // With colons between them, as in PATH.
  std::vector<std::string> TakePaths(const std::string& key) {
    const std::string text = Take(key).value_or("");
    std::vector<std::string> paths;
    for (const auto path : std::views::split(text, ':')) paths.emplace_back(path.begin(), path.end());
    return paths;
  }

  Claim TakeClaim() {
    const std::string text = Take("claim").value_or(stands_alone_ ? "all" : "fast");
    if (text == "device") return Claim::kDevice;
    if (text == "fast") return Claim::kFast;
    if (text == "all") return Claim::kAll;
    throw uf::Error(UF_INVALID_ARGUMENT,
                    fmt::format("the option claim is \"{}\", but takes device, fast or all", text));
  }

  std::vector<uf_option> Rest() const {
    std::vector<uf_option> rest;
    rest.reserve(own_.size());
    for (const auto& [key, value] : own_) rest.push_back({key.c_str(), value.c_str()});
    return rest;
  }

 private:
  std::map<std::string, std::string> own_;
  bool stands_alone_ = false;
  std::vector<std::string> warnings_;
};

// Upflow's levels are ONNX Runtime's plus one.
static_assert(UF_LOG_DEBUG == ORT_LOGGING_LEVEL_VERBOSE + 1 && UF_LOG_ERROR == ORT_LOGGING_LEVEL_ERROR + 1);

void Forward(void* logger, int32_t level, const char* message) {
  Log(static_cast<const OrtLogger*>(logger), static_cast<OrtLoggingLevel>(level - 1), message);
}

}  // namespace

Provider::Provider(const OrtSessionOptions* options, const OrtLogger* logger)
    : OrtEp{.ort_version_supported = kApiVersion}, logger_(logger), added_(options) {
  Options given(options);
  for (const std::string& warning : given.warnings()) Log(logger, ORT_LOGGING_LEVEL_WARNING, warning.c_str());
  claim_ = given.TakeClaim();
  timeout_seconds_ = given.TakeNumber<double>("timeout");
  const std::optional<std::string> cache_dir = given.Take("cache_dir");
  const std::vector<std::string> backends = given.TakePaths("backend");
  std::vector<const char*> backend_paths(backends.size());
  std::ranges::transform(backends, backend_paths.begin(), [](const std::string& path) { return path.c_str(); });
  const int32_t log_level = Ask<OrtLoggingLevel>(api->Logger_GetLoggingSeverityLevel, logger) + 1;
  runtime_ = uf::Runtime::Create({.threads = given.TakeNumber<uint32_t>("threads"),
                                  .cache_dir = cache_dir ? cache_dir->c_str() : nullptr,
                                  .memory_limit = given.TakeNumber<uint64_t>("memory_limit"),
                                  .backend_paths = backend_paths.data(),
                                  .backend_path_count = backend_paths.size(),
                                  .log_level = std::min<int32_t>(log_level, UF_LOG_ERROR),
                                  .log = Forward,
                                  .log_user_data = const_cast<OrtLogger*>(logger)});
  const std::string device = given.Take("device").value_or("auto");
  device_ = uf::Device::Open(runtime_, device, given.Rest());

  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return Guard([&] { static_cast<Provider*>(self)->Offer(graph, support); });
  };
  Compile = [](OrtEp* self, const OrtGraph**, const OrtNode** fused_nodes, size_t count, OrtNodeComputeInfo** out,
               OrtNode**) noexcept {
    return Guard([&] {
      auto& provider = *static_cast<Provider*>(self);
      provider.Warn();
      std::vector<std::unique_ptr<FusedNode>> made(count);
      for (size_t index = 0; index < count; ++index) made[index] = provider.Adopt(fused_nodes[index]);
      for (size_t index = 0; index < count; ++index) out[index] = made[index].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, size_t count) noexcept {
    for (size_t index = 0; index < count; ++index) delete static_cast<FusedNode*>(nodes[index]);
  };
}

void Provider::Offer(const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  partition_ = {};
  if (has_fused_ && release < kFusesManyGraphs) return;
  partition_ = Divide(graph, added_, runtime_, device_, claim_);
  for (const Part& part : partition_.parts) {
    const OrtNodeFusionOptions options{.ort_version_supported = kApiVersion,
                                       .drop_constant_initializers = !part.takes_initializers};
    Check(api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, part.nodes.data(), part.nodes.size(), &options));
  }
  // Otherwise Compile warns. An offer without one is a question about functions, which ONNX Runtime then inlines.
  if (partition_.parts.empty()) Warn();
}

std::unique_ptr<FusedNode> Provider::Adopt(const OrtNode* fused_node) {
  const std::string_view output = NameOf(OutputsOf(fused_node).at(0));
  for (Part& part : partition_.parts) {
    if (std::ranges::find(part.outputs, output) == part.outputs.end()) continue;
    if (part.failure) std::rethrow_exception(part.failure);
    has_fused_ = true;
    return std::make_unique<FusedNode>(fused_node, std::move(part.model), timeout_seconds_);
  }
  throw uf::Error(UF_INTERNAL, fmt::format("Upflow did not claim the nodes that compute \"{}\"", output));
}

void Provider::Warn() {
  for (const std::string& warning : std::exchange(partition_.warnings, {})) {
    Log(logger_, ORT_LOGGING_LEVEL_WARNING, warning.c_str());
  }
}

}  // namespace upflow::ort
