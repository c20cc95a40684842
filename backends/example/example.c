/* A whole backend in C99: float32 Add, Mul, Relu and one operator of its own, in host memory. Other nodes of a model
 * fall back to `cpu`. docs/writing-a-backend.md walks through it.
 *
 *   cc -std=c99 -shared -fPIC -I backends/include backends/example/example.c -o libupflow_backend_example.so */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "upflow/backend.h"

enum { kElementsPerTask = 16384 };

typedef struct Operator {
  const char* domain;
  const char* name;
  float (*apply)(float a, float b);
} Operator;

static float Add(float a, float b) { return a + b; }
static float Mul(float a, float b) { return a * b; }
static float Relu(float a, float b) { return a < 0 ? 0 : b; } /* A unary operator gets its input twice. */
static float Gap(float a, float b) { return a < b ? b - a : a - b; }

static const Operator kOperators[] = {
    {"", "Add", Add}, {"", "Mul", Mul}, {"", "Relu", Relu}, {"org.example", "Gap", Gap}};

struct ufb_device {
  const ufb_host* host;
};

/* Shared by every run, so it never changes. The operands are indices of the spec's values. */
struct ufb_kernel {
  const ufb_host* host;
  const Operator* op;
  int32_t a, b, out;
};

/* A kernel, with what follows from one set of shapes. */
struct ufb_instance {
  const ufb_kernel* kernel;
  int64_t count;
};

/* ---- The device ---- */

static ufb_error* OpenDevice(const ufb_host* host, const ufb_device_request* request, ufb_device** out_device) {
  if (request->option_count > 0) {
    char message[128];
    snprintf(message, sizeof message, "unknown option \"%s\": this device has none", request->options[0].key);
    return host->make_error(UFB_INVALID_ARGUMENT, message);
  }
  if (request->selector[0] != '\0')
    return host->make_error(UFB_NOT_FOUND, "there is one example device: drop the colon");
  *out_device = malloc(sizeof **out_device);
  if (*out_device == NULL) return host->make_error(UFB_OUT_OF_MEMORY, "no memory for the example device");
  (*out_device)->host = host;
  return NULL;
}

static const ufb_device_info* DescribeDevice(ufb_device* device) {
  static const ufb_device_info kInfo = {.struct_size = sizeof(ufb_device_info),
                                        .description = "plain loops on the host",
                                        .build_identity = "example 1",
                                        .flags = UFB_DEVICE_IS_HOST | UFB_DEVICE_SURVIVES_FORK,
                                        .alignment = sizeof(float)};
  (void)device;
  return &kInfo;
}

static void CloseDevice(ufb_device* device) { free(device); }

/* ---- An operator that the runtime lacks ---- */

/* Kernels trust the rule, so it refuses all that they cannot take. A negative extent or rank is not known yet. */
static ufb_error* InferGap(const ufb_host* host, const ufb_node* node, const ufb_type* inputs, ufb_type* outputs) {
  int fits = node->input_count == 2 && node->output_count == 1 && node->attribute_count == 0 &&
             inputs[0].dtype == UFB_FLOAT32 && inputs[1].dtype == UFB_FLOAT32;
  if (fits && inputs[0].rank >= 0 && inputs[1].rank >= 0) {
    fits = inputs[0].rank == inputs[1].rank;
    for (int32_t axis = 0; fits && axis < inputs[0].rank; ++axis) {
      const int64_t a = inputs[0].dims[axis], b = inputs[1].dims[axis];
      fits = a == b || a < 0 || b < 0;
    }
  }
  if (!fits) return host->make_error(UFB_INVALID_MODEL, "it takes two float32 tensors of one shape, and no attribute");
  outputs[0] = inputs[0];
  return NULL;
}

static const ufb_operator kGap = {
    .struct_size = sizeof(ufb_operator), .domain = "org.example", .name = "Gap", .infer = InferGap};
static const ufb_operator* const kOwnOperators[] = {&kGap};

/* ---- From nodes to kernels ---- */

static const Operator* FindOperator(const ufb_node* node) {
  /* Before opset 7, attributes controlled broadcasting. */
  if (node->attribute_count > 0) return NULL;
  for (size_t i = 0; i < sizeof kOperators / sizeof kOperators[0]; ++i) {
    if (strcmp(node->domain, kOperators[i].domain) == 0 && strcmp(node->op, kOperators[i].name) == 0)
      return &kOperators[i];
  }
  return NULL;
}

static ufb_error* Partition(ufb_device* device, const ufb_partition_args* args) {
  (void)device;
  for (int32_t index = 0; (size_t)index < args->graph->node_count; ++index) {
    const ufb_node* node = args->graph->nodes[index];
    if (!(node->flags & UFB_NODE_IS_OFFERED) || FindOperator(node) == NULL) continue;
    if (args->graph->values[node->outputs[0]]->tensor.dtype == UFB_FLOAT32) {
      const ufb_claim claim = {.struct_size = sizeof claim,
                               .nodes = &index,
                               .node_count = 1,
                               .recipe = "loop",
                               .flags = UFB_CLAIM_IS_PREBUILT};
      args->claim(args->context, &claim);
    } else {
      args->decline(args->context, index, "the example device computes only float32");
    }
  }
  return NULL;
}

static ufb_error* LoadKernel(ufb_device* device, const ufb_graph* spec, const void* artifact, size_t artifact_size,
                             ufb_kernel** out_kernel) {
  const ufb_node* node = spec->nodes[0];
  (void)artifact; /* Prebuilt kernels have none. */
  (void)artifact_size;
  *out_kernel = malloc(sizeof **out_kernel);
  if (*out_kernel == NULL) return device->host->make_error(UFB_OUT_OF_MEMORY, "no memory for a kernel");
  **out_kernel = (ufb_kernel){.host = device->host,
                              .op = FindOperator(node),
                              .a = node->inputs[0],
                              .b = node->inputs[node->input_count - 1],
                              .out = node->outputs[0]};
  return NULL;
}

static void ReleaseKernel(ufb_kernel* kernel) { free(kernel); }

/* ---- Running ---- */

static ufb_error* Resize(const ufb_kernel* kernel, const ufb_tensor* tensors, size_t tensor_count,
                         ufb_instance** out_instance, size_t* out_workspace_size) {
  const ufb_tensor* out = &tensors[kernel->out];
  int64_t count = 1;
  (void)tensor_count;
  for (int32_t axis = 0; axis < out->rank; ++axis) count *= out->dims[axis];
  *out_workspace_size = 0;
  *out_instance = malloc(sizeof **out_instance);
  if (*out_instance == NULL) return kernel->host->make_error(UFB_OUT_OF_MEMORY, "no memory for a kernel instance");
  **out_instance = (ufb_instance){.kernel = kernel, .count = count};
  return NULL;
}

/* The element of `input` that broadcasting puts at `index` of `out`. */
static float ElementAt(const ufb_tensor* input, const ufb_tensor* out, int64_t index) {
  int64_t offset = 0, stride = 1;
  for (int32_t back = 1; back <= input->rank; ++back) {
    const int64_t extent = input->dims[input->rank - back], out_extent = out->dims[out->rank - back];
    if (extent > 1) offset += index % out_extent * stride;
    stride *= extent;
    index /= out_extent;
  }
  return ((const float*)input->data)[offset];
}

typedef struct Job {
  const ufb_instance* instance;
  const ufb_tensor* tensors;
} Job;

static void RunTask(void* data, int64_t task, uint32_t worker) {
  const Job* job = data;
  const ufb_kernel* kernel = job->instance->kernel;
  const ufb_tensor *a = &job->tensors[kernel->a], *b = &job->tensors[kernel->b], *out = &job->tensors[kernel->out];
  (void)worker;
  for (int64_t i = task * kElementsPerTask; i < (task + 1) * kElementsPerTask && i < job->instance->count; ++i) {
    ((float*)out->data)[i] = kernel->op->apply(ElementAt(a, out, i), ElementAt(b, out, i));
  }
}

static ufb_error* Launch(ufb_instance* instance, const ufb_launch_args* args) {
  const ufb_host* host = instance->kernel->host;
  Job job = {.instance = instance, .tensors = args->tensors};
  host->parallel_for(host->context, (instance->count + kElementsPerTask - 1) / kElementsPerTask, RunTask, &job);
  return NULL;
}

static void ReleaseInstance(ufb_instance* instance) { free(instance); }

/* ---- The one export ---- */

static const ufb_device_kind kKind = {
    .struct_size = sizeof(ufb_device_kind), .name = "example", .description = "A small backend to learn from"};
static const ufb_device_kind* const kKinds[] = {&kKind};

static const ufb_backend kBackend = {.struct_size = sizeof(ufb_backend),
                                     .abi_major = UFB_ABI_MAJOR,
                                     .abi_minor = UFB_ABI_MINOR,
                                     .kinds = kKinds,
                                     .kind_count = 1,
                                     .open_device = OpenDevice,
                                     .describe_device = DescribeDevice,
                                     .close_device = CloseDevice,
                                     .partition = Partition,
                                     .load_kernel = LoadKernel,
                                     .release_kernel = ReleaseKernel,
                                     .resize = Resize,
                                     .launch = Launch,
                                     .release_instance = ReleaseInstance,
                                     .operators = kOwnOperators,
                                     .operator_count = 1};

const ufb_backend* uf_backend_query(uint32_t runtime_abi_major) {
  return runtime_abi_major == UFB_ABI_MAJOR ? &kBackend : NULL;
}
