// upflow._native: upflow.h with Python's ownership and threading. _native.pyi describes it.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "plugin/python/native/arrays.h"
#include "plugin/python/native/custom_op.h"
#include "plugin/python/native/run.h"

namespace upflow::python {
namespace {

const char* Terminated(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) throw uf::Error(UF_INVALID_ARGUMENT, "a name or path contains a NUL");
  return text.data();  // NOLINT(*-stringview-data-usage): of a std::string or of bytes.
}

const char* PathOrNull(nb::handle path) {
  return path.is_none() ? nullptr : Terminated(View(nb::cast<nb::bytes>(path)));
}

template <class Make>
auto MadeWithoutGil(const Make& make) {
  decltype(make()) made;
  WithoutGil([&] { made = make(); });
  return made;
}

template <class Function, class Handle>
nb::bytes Report(Function function, const Handle& handle) {
  uf::Bytes json;
  WithoutGil([&] { uf::Check(function(handle.get(), json.put())); });
  return nb::bytes(json.view().data(), json.view().size());
}

nb::tuple Counts(const uf_build_stats& stats) {
  return nb::make_tuple(stats.kernels_built, stats.kernels_shared, stats.kernels_cached, stats.build_ms);
}

uf::Runtime CreateRuntime(uint32_t threads, nb::handle cache_dir, uint64_t cache_limit, uint64_t memory_limit,
                          const nb::list& backends, int32_t log_level) {
  std::vector<const char*> paths;
  for (const nb::handle path : backends) paths.push_back(PathOrNull(path));
  const uf_runtime_options options{.threads = threads,
                                   .cache_dir = PathOrNull(cache_dir),
                                   .cache_limit = cache_limit,
                                   .memory_limit = memory_limit,
                                   .backend_paths = paths.data(),
                                   .backend_path_count = paths.size(),
                                   .log_level = log_level,
                                   .log = LogLater};
  return MadeWithoutGil([&] { return uf::Runtime::Create(options); });
}

uf::Device OpenDevice(const uf::Runtime& runtime, const std::string& name,
                      const std::vector<std::pair<std::string, std::string>>& settings) {
  std::vector<uf_option> options;
  options.reserve(settings.size());
  for (const auto& [key, value] : settings) options.push_back({Terminated(key), Terminated(value)});
  return MadeWithoutGil([&] { return uf::Device::Open(runtime, Terminated(name), options); });
}

template <class Value>
using Named = std::vector<std::pair<std::string, Value>>;

// Flags, the folder of external data, extra outputs, placements, initializers, extents by name and by denotation,
// custom operators, the seed, the flag that cancels the load, and whether a signal may.
using LoadOptions = std::tuple<uint32_t, nb::bytes, std::vector<std::string>, Named<uf::Device*>, Named<Tensor*>,
                               Named<int64_t>, Named<int64_t>, std::vector<uf::CustomOp*>, uint64_t, Flag*, bool>;

std::vector<uf_custom_op*> CustomOpHandles(const std::vector<uf::CustomOp*>& operators) {
  std::vector<uf_custom_op*> handles;
  handles.reserve(operators.size());
  for (const uf::CustomOp* op : operators) handles.push_back(op->get());
  return handles;
}

// None if that is `given`. A device's name lies in the device, so its address tells two handles of one from twins.
nb::object DeviceOtherThan(const Model& model, const uf::Device& given) {
  uf::Device own = model.handle.device();
  return uf_device_name(own.get()) == uf_device_name(given.get()) ? nb::none() : nb::cast(std::move(own));
}

// Calls `use` without the GIL.
template <class Use>
void WithOptions(const LoadOptions& given, const Use& use) {
  const auto& [flags, data_folder, extra_outputs, rules, replacements, by_name, by_denotation, operators, seed,
               terminate, is_interruptible] = given;
  std::vector<const char*> names;
  names.reserve(extra_outputs.size());
  for (const std::string& name : extra_outputs) names.push_back(Terminated(name));
  std::vector<uf_placement> placements;
  placements.reserve(rules.size());
  for (const auto& [prefix, device] : rules) placements.push_back({Terminated(prefix), device->get()});
  std::vector<uf_initializer> initializers;
  initializers.reserve(replacements.size());
  for (const auto& [name, tensor] : replacements) initializers.push_back({Terminated(name), tensor->handle.get()});
  std::vector<uf_fixed_extent> extents;
  extents.reserve(by_name.size() + by_denotation.size());
  for (const auto& [name, extent] : by_name) extents.push_back({.name = Terminated(name), .extent = extent});
  for (const auto& [name, extent] : by_denotation)
    extents.push_back({.denotation = Terminated(name), .extent = extent});
  const std::vector<uf_custom_op*> custom_ops = CustomOpHandles(operators);
  const uf_model_options options{.struct_size = sizeof options,
                                 .flags = flags,
                                 .external_data_dir = data_folder.size() > 0 ? PathOrNull(data_folder) : nullptr,
                                 .placements = placements.data(),
                                 .placement_count = placements.size(),
                                 .extra_outputs = names.data(),
                                 .extra_output_count = names.size(),
                                 .initializers = initializers.data(),
                                 .initializer_count = initializers.size(),
                                 .fixed_extents = extents.data(),
                                 .fixed_extent_count = extents.size(),
                                 .custom_ops = custom_ops.data(),
                                 .custom_op_count = custom_ops.size(),
                                 .seed = seed};
  LoadWatched(options, *terminate, is_interruptible, use);
}

Model Load(const uf::Device& device, const nb::bytes& source, bool is_path, const LoadOptions& given) {
  const std::string_view bytes = View(source);
  uf::Model model;
  WithOptions(given, [&](const uf_model_options& options) {
    model =
        is_path ? uf::Model::Load(device, Terminated(bytes), options) : uf::Model::FromMemory(device, bytes, options);
  });
  return {.handle = std::move(model), .is_on_host = device.name() == "cpu" && std::get<3>(given).empty()};
}

void Compile(const uf::Device& device, const nb::bytes& source, const nb::bytes& destination, const std::string& target,
             const LoadOptions& given) {
  const char* path = PathOrNull(source);
  const char* out_path = PathOrNull(destination);
  const char* compile_target = Terminated(target);
  WithOptions(given, [&](uf_model_options options) {
    options.compile_target = compile_target;
    uf::Check(uf_model_compile(device.get(), path, &options, out_path));
  });
}

nb::object ShapeOf(int64_t rank, const int64_t* dims, const char* const* names) {
  if (rank < 0) return nb::none();
  nb::list shape;
  for (int64_t axis = 0; axis < rank; ++axis) shape.append(dims[axis] >= 0 ? nb::cast(dims[axis]) : Text(names[axis]));
  return {std::move(shape)};
}

nb::list Ports(const uf::Model& model, bool are_inputs) {
  nb::list ports;
  for (size_t index = 0; index < (are_inputs ? model.input_count() : model.output_count()); ++index) {
    const uf_port_info port = are_inputs ? model.Input(index) : model.Output(index);
    ports.append(nb::make_tuple(Text(port.name), port.kind, port.dtype, ShapeOf(port.rank, port.dims, port.dim_names),
                                ShapeOf(port.declared_rank, port.declared_dims, port.declared_dim_names),
                                port.has_default != 0, Shared(port.map_keys), port.is_sparse != 0));
  }
  return ports;
}

// Inputs, output buffers, flags, timeout, and the flag that terminates the run.
using RunArguments = std::tuple<nb::list, nb::list, uint32_t, double, nb::object>;

Request RequestOf(const uf::Model& model, const RunArguments& arguments) {
  const auto& [inputs, buffers, flags, timeout, terminate] = arguments;
  if (!buffers.empty() && buffers.size() != model.output_count()) {
    throw nb::value_error("there must be one buffer for each output");
  }
  return {HandlesOf(inputs), HandlesOf(buffers), flags, timeout,
          terminate.is_none() ? nullptr : nb::cast<Flag&>(terminate).value};
}

// A whole run with default options in one call. None if the feed has a name that the model lacks.
nb::object RunFeed(Model& model, const nb::dict& feed, const nb::dict& input_ports, const nb::list& output_ports,
                   nb::handle wanted, bool is_interruptible) {
  // When the inputs are gone, so are their references to the arrays.
  const std::unique_ptr<Model, void (*)(Model*)> dropper(&model, [](Model*) { DropNow(); });
  std::optional<uf::Tensors> inputs = InputsOf(feed, input_ports);
  if (!inputs) return nb::none();
  const Request request{.inputs = *std::move(inputs)};
  return OutputsOf(is_interruptible ? model.RunInterruptibly(request) : model.RunHere(request), output_ports, wanted);
}

// Each attribute is a name, a kind, and a list of `bytes`, a Tensor, or the packed numbers.
uf::Op CreateOp(const uf::Device& device, const std::string& name, const std::string& domain, int32_t opset,
                uint32_t flags, size_t output_count,
                const std::vector<std::tuple<std::string, int32_t, nb::object>>& given,
                const std::vector<uf::CustomOp*>& operators) {
  std::vector<std::vector<uf_string>> strings(given.size());
  std::vector<uf_tensor*> tensors(given.size());
  std::vector<uf_attribute> attributes;
  for (const auto& [key, kind, items] : given) {
    const size_t index = attributes.size();
    if (kind == UF_ATTRIBUTE_TENSOR) {
      tensors[index] = nb::cast<Tensor&>(items).handle.get();
      attributes.push_back({Terminated(key), kind, &tensors[index], 1});
    } else if (kind == UF_ATTRIBUTE_STRING || kind == UF_ATTRIBUTE_STRINGS) {
      strings[index] = StringsOf(nb::cast<nb::list>(items));
      attributes.push_back({Terminated(key), kind, strings[index].data(), strings[index].size()});
    } else {
      const auto numbers = nb::cast<nb::bytes>(items);
      const bool are_floats = kind == UF_ATTRIBUTE_FLOAT || kind == UF_ATTRIBUTE_FLOATS;
      attributes.push_back(
          {Terminated(key), kind, numbers.data(), numbers.size() / (are_floats ? sizeof(float) : sizeof(int64_t))});
    }
  }
  const std::vector<uf_custom_op*> custom_ops = CustomOpHandles(operators);
  const uf_op_spec spec{.name = Terminated(name),
                        .domain = Terminated(domain),
                        .opset = opset,
                        .flags = flags,
                        .attributes = attributes.data(),
                        .attribute_count = attributes.size(),
                        .output_count = output_count,
                        .custom_ops = custom_ops.data(),
                        .custom_op_count = custom_ops.size()};
  return MadeWithoutGil([&] { return uf::Op::Create(device, spec); });
}

struct Queue {
  explicit Queue(const uf::Device& device) : handle(uf::Queue::Create(device)) { WatchQueue(handle.get()); }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { ForgetQueue(handle.get()); }
  uf::Queue handle;
};

void BindRuntime(nb::module_& module) {
  module.def("version", [] { return uf_version(nullptr, nullptr); });
  module.def("outline", [](const nb::bytes& path) { return Text(uf::Model::Outline({}, Terminated(View(path)))); });
  module.def("create_runtime", CreateRuntime, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  nb::class_<uf::Runtime>(module, "Runtime")
      .def("devices", [](const uf::Runtime& self) { return Report(uf_runtime_list_devices, self); })
      .def("describe_cache", [](const uf::Runtime& self) { return Report(uf_runtime_describe_cache, self); })
      .def("clear_cache",
           [](const uf::Runtime& self) { WithoutGil([&] { uf::Check(uf_runtime_clear_cache(self.get())); }); })
      .def("open", OpenDevice);
  nb::class_<uf::Device>(module, "Device")
      .def("name", &uf::Device::name)
      .def("memory",
           [](const uf::Device& self) {
             const uf_memory_stats stats = self.Memory();
             return nb::make_tuple(stats.live_bytes, stats.cached_bytes, stats.peak_bytes, stats.allocations);
           })
      .def("trim", [](const uf::Device& self) { WithoutGil([&] { self.Trim(); }); })
      .def("load", Load)
      .def("compile", Compile)
      .def("create_op", CreateOp);
}

void BindModel(nb::module_& module) {
  nb::class_<Flag>(module, "Flag", nb::is_weak_referenceable())
      .def(nb::init<>())
      .def("get", [](const Flag& self) { return self.value->load(); })
      .def("set", [](const Flag& self, bool value) { self.value->store(value); });
  nb::class_<Run>(module, "Run")
      .def("cancel", &Run::Cancel)
      .def("outputs", &Run::Outputs)
      .def("profile", &Run::Profile);
  nb::class_<Model>(module, "Model")
      .def("ports", [](const Model& self, bool are_inputs) { return Ports(self.handle, are_inputs); })
      .def("device_other_than", DeviceOtherThan)
      .def("metadata", [](const Model& self) { return Report(uf_model_metadata, self.handle); })
      .def("describe", [](const Model& self) { return Report(uf_model_describe, self.handle); })
      .def("build_stats", [](const Model& self) { return Counts(self.handle.BuildStats()); })
      .def("run",
           [](Model& self, const RunArguments& arguments, bool is_interruptible) {
             const Request request = RequestOf(self.handle, arguments);
             return is_interruptible ? self.RunInterruptibly(request) : self.RunHere(request);
           })
      .def("run_feed", RunFeed)
      .def("start", [](const Model& self, const RunArguments& arguments, int pipe, uint64_t ticket) {
        return new Run(self.handle, RequestOf(self.handle, arguments), pipe, ticket);
      });
}

void BindOps(nb::module_& module) {
  nb::class_<uf::Op>(module, "Op").def("build_stats", [](const uf::Op& self) { return Counts(self.BuildStats()); });
  nb::class_<Queue>(module, "Queue")
      .def(nb::init<const uf::Device&>())
      .def("wait", [](const Queue& self) { WithoutGil([&] { self.handle.Wait(); }); })
      .def("run", [](const Queue& self, const uf::Op& op, const nb::list& inputs, size_t output_count) {
        const uf::Tensors handles = HandlesOf(inputs);
        return ListOf(MadeWithoutGil([&] { return self.handle.RunOp(op, handles, output_count); }));
      });
}

}  // namespace
}  // namespace upflow::python

NB_MODULE(_native, module) {
  using namespace upflow::python;
  AttachToInterpreter();
  BindRuntime(module);
  BindTensor(module);
  BindArrays(module);
  BindModel(module);
  BindOps(module);
  BindCustomOp(module);
}
