/* The ABI between the Upflow runtime and a backend: a shared object named libupflow_backend_<name>.so that exports
 * uf_backend_query(). A backend needs this header and nothing else.
 *
 * The life of a kernel:
 *   partition      once per model: the backend claims nodes, alone or fused, and says how it wants their operands
 *   build_kernel   once per distinct kernel, several at a time: makes bytes that the runtime caches on disk
 *   load_kernel    once per distinct kernel and process: makes an immutable kernel from those bytes
 *   resize         once per set of shapes: makes an instance, which one run uses at a time
 *   launch         every run
 *
 * Versions: a field or slot appended to a struct raises the minor version, any other change the major. Each side treats
 * what lies beyond the other's `struct_size` as zero. The few structs without `struct_size` never change.
 * Errors: a slot returns NULL on success, else an error from `make_error`, which the runtime frees. No slot may throw.
 * Arguments are valid only during the call unless a slot says otherwise. */
#ifndef UPFLOW_BACKEND_H_
#define UPFLOW_BACKEND_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UFB_ABI_MAJOR 1
#define UFB_ABI_MINOR 1
#define UFB_EXPORT __attribute__((visibility("default")))

typedef struct ufb_error ufb_error; /* Defined by the runtime; the others by the backend. */
typedef struct ufb_device ufb_device;
typedef struct ufb_kernel ufb_kernel;
typedef struct ufb_instance ufb_instance;
typedef struct ufb_stream ufb_stream;
typedef struct ufb_event ufb_event;
typedef struct ufb_capture ufb_capture;

/* ---- What the runtime offers ---- */

enum {
  UFB_INVALID_ARGUMENT = 1,
  UFB_INVALID_MODEL = 2,
  UFB_UNSUPPORTED = 3,
  UFB_NOT_FOUND = 4,
  UFB_OUT_OF_RANGE = 5,
  UFB_OUT_OF_MEMORY = 6,
  UFB_DEVICE_FAILURE = 7,
  UFB_BUILD_FAILURE = 8,
  UFB_CANCELLED = 9,
  UFB_TIMED_OUT = 10,
  UFB_INTERNAL = 11
};

enum { UFB_LOG_DEBUG = 1, UFB_LOG_INFO = 2, UFB_LOG_WARNING = 3, UFB_LOG_ERROR = 4 };

/* `worker` is below `thread_count`, and differs between calls of one loop that overlap: it can index scratch memory. */
typedef void (*ufb_loop_body)(void* data, int64_t index, uint32_t worker);

/* Outlives every device opened with it. Any thread may call it. */
typedef struct ufb_host {
  size_t struct_size;
  void* context;
  uint32_t thread_count;
  ufb_error* (*make_error)(int32_t code, const char* message);
  void (*log)(void* context, int32_t level, const char* message);
  /* Calls `body` for each index in [0, count) on the runtime's threads, and returns when all calls have. Each thread
   * starts on its own contiguous share, the same from loop to loop, and then helps the others. */
  void (*parallel_for)(void* context, int64_t count, ufb_loop_body body, void* data);
  /* Since 1.1. Non-zero once the run for which this thread is in `launch`, or in a loop of it, has timed out or was
   * cancelled. It stays so, and the runtime reports the cause whatever `launch` returns. Takes a few nanoseconds. */
  int32_t (*should_stop)(void);
  /* Since 1.1. As parallel_for, for a loop whose work is worth at most `threads` threads. `worker` is below that. */
  void (*parallel_for_up_to)(void* context, uint32_t threads, int64_t count, ufb_loop_body body, void* data);
} ufb_host;

/* Receives bytes whose size only the backend knows. */
typedef struct ufb_byte_sink {
  size_t struct_size;
  void* context;
  /* Call at most once. Returns uninitialised host memory aligned to 64 bytes, or NULL if there is none. */
  void* (*reserve)(void* context, size_t size);
} ufb_byte_sink;

/* ---- Devices ---- */

enum { UFB_KIND_ORACLE = 1 /* Its plain kernels fold constants, and other backends are compared with them. */ };

/* A name that users can pass as a device, such as "cpu". */
typedef struct ufb_device_kind {
  size_t struct_size;
  const char* name;
  const char* description;
  int32_t auto_priority; /* "auto" opens the highest that succeeds. 0: only ever chosen by name. */
  int32_t fallback_rank; /* Nodes that a device leaves are offered to the ranks below it, highest first. 0: takes none,
                            and may itself fall back on every rank. */
  uint32_t flags;
} ufb_device_kind;

typedef struct ufb_option {
  const char* key;
  const char* value;
} ufb_option;

/* Counts what a backend allocates by itself in its device's memory, such as scratch whose size `resize` cannot know,
 * against the memory limit. Any thread may call it, but not inside open_device, close_device, allocate or
 * deallocate. */
typedef struct ufb_budget {
  size_t struct_size;
  void* context;
  /* Call before allocating. Returns NULL, or the reason to refuse, which lives until this thread calls it again. */
  const char* (*charge)(void* context, size_t size);
  void (*refund)(void* context, size_t size);
} ufb_budget;

typedef struct ufb_device_request {
  size_t struct_size;
  const char* kind;
  const char* selector;       /* What follows the colon in "ascend:1"; "" if nothing does. */
  const char* backend_folder; /* Where this backend's shared object lies. */
  const char* cache_folder;   /* For a vendor compiler's own cache; may not exist yet. "" if caching is off. */
  const ufb_option* options;  /* An unknown key is an error. */
  size_t option_count;
  const ufb_budget* budget; /* Lives as long as the device. */
} ufb_device_request;

enum {
  /* Kernels read and write ordinary host memory, and `launch` returns when its work is done. The slots for memory,
   * streams and events are not used. */
  UFB_DEVICE_IS_HOST = 1,
  /* The first launch of an instance must directly follow its resize, on the same thread. */
  UFB_DEVICE_RESIZES_AT_LAUNCH = 2,
  /* The device and all that it has made work in the child of a fork() that interrupted none of its calls. */
  UFB_DEVICE_SURVIVES_FORK = 4,
  /* Since 1.1. The user allows it float16 for float32. The runtime then converts the weights of products at load, and
   * offers those products, and what lies between them, as float16 nodes. */
  UFB_DEVICE_COMPUTES_IN_FLOAT16 = 8
};

/* The strings live as long as the device. */
typedef struct ufb_device_info {
  size_t struct_size;
  const char* description;
  const char* build_identity; /* All that changes built kernels besides their specs: versions, target, options. */
  uint32_t flags;
  size_t alignment;    /* Of every tensor and workspace; a power of two. */
  size_t tail_padding; /* Bytes after each that the device may touch. Always 0 on a host device. */
  /* Optional. The part of the build identity that a user chooses, such as "target=avx2". A precompiled model is refused
   * on another target, and rebuilt if only the rest differs. */
  const char* target;
} ufb_device_info;

/* ---- Graphs ---- */

/* Element types are the numbers of ONNX's TensorProto.DataType. Types narrower than a byte take one byte each, in its
 * low bits, sign-extended if they are signed integers. A string element is a ufb_string. */
enum {
  UFB_FLOAT32 = 1,
  UFB_INT32 = 6,
  UFB_INT64 = 7,
  UFB_STRING = 8,
  UFB_BOOL = 9,
  UFB_FLOAT16 = 10,
  UFB_FLOAT64 = 11
};

typedef struct ufb_string {
  const char* data;
  size_t size;
} ufb_string;

/* How elements lie in memory; dimensions always stay in ONNX's order. C0 is 32 for one-byte types, else 16. */
enum {
  UFB_LAYOUT_ROW_MAJOR = 0,
  UFB_LAYOUT_NHWC = 1,       /* [N, C, ...] as [N, ..., C], for any rank from 3 */
  UFB_LAYOUT_NC1HWC0 = 2,    /* [N, C, H, W] as [N, C/C0, H, W, C0] */
  UFB_LAYOUT_FRACTAL_NZ = 3, /* [..., M, N] as [..., N/C0, M/16, 16, C0] */
  UFB_LAYOUT_FRACTAL_Z = 4   /* [O, I, H, W] as [I/C0 * H * W, O/16, 16, C0] */
};

typedef struct ufb_tensor {
  void* data;            /* Device memory. */
  const void* host_data; /* Row-major host memory. */
  const int64_t* dims;
  int32_t rank;
  int32_t dtype;
} ufb_tensor;

/* How a kernel takes an input; a bit mask. */
enum {
  UFB_USE_DEVICE = 1, /* `data` at launch. */
  UFB_USE_HOST = 2,   /* `host_data` at resize and launch. Other contents get another instance. */
  UFB_USE_BAKED = 4,  /* A constant whose contents are in the spec, and so in the build key. */
  UFB_USE_PACKED = 8, /* A constant that goes through pack_constant; `data` at launch is the result. */
  /* Since 1.1. With UFB_USE_HOST: other contents are usual, as with the valid length of a cache, and go to `update`. */
  UFB_USE_UPDATED = 16
};

enum {
  UFB_VALUE_IS_INPUT = 1,
  UFB_VALUE_IS_OUTPUT = 2,  /* In a spec: the kernel must write it. */
  UFB_VALUE_IS_CONSTANT = 4 /* The same in every run of a model, but not between the users of a shared kernel. */
};

typedef struct ufb_value {
  size_t struct_size;
  /* A negative extent is unknown until run time, and equal numbers are equal extents. `rank` is -1 if unknown, and
   * `dtype` 0 for a sequence or an optional; neither occurs around an offered node. `host_data` is set for constants,
   * but in a spec only for baked ones. */
  ufb_tensor tensor;
  uint32_t flags;
  uint32_t uses;  /* Of a spec's inputs. */
  int32_t layout; /* Of a spec's inputs and outputs. */
} ufb_value;

enum {
  UFB_ATTRIBUTE_FLOAT = 1,
  UFB_ATTRIBUTE_INT = 2,
  UFB_ATTRIBUTE_STRING = 3,
  UFB_ATTRIBUTE_TENSOR = 4,
  UFB_ATTRIBUTE_FLOATS = 6,
  UFB_ATTRIBUTE_INTS = 7,
  UFB_ATTRIBUTE_STRINGS = 8
};

typedef struct ufb_attribute {
  size_t struct_size;
  const char* name;
  int32_t kind;
  const void* items; /* `count` of float, int64_t, ufb_string or ufb_tensor. */
  size_t count;
} ufb_attribute;

enum {
  UFB_NODE_IS_OFFERED = 1, /* May be claimed. The other nodes are shown for context. */
  UFB_NODE_IS_VIEW = 2     /* Only renames extents, as Reshape does. Left unclaimed, it is free on row-major data. */
};

typedef struct ufb_node {
  size_t struct_size;
  const char* domain; /* "" for ONNX's own. */
  const char* op;
  int32_t opset;
  uint32_t flags;
  const int32_t* inputs; /* Indices of values; -1 where an optional one is absent. */
  size_t input_count;
  const int32_t* outputs;
  size_t output_count;
  const ufb_attribute* const* attributes; /* Only those that the model spells out. */
  size_t attribute_count;
} ufb_node;

/* A model, or the spec of one kernel. It carries no names, so that equal kernels are built once. */
typedef struct ufb_graph {
  size_t struct_size;
  const ufb_value* const* values;
  size_t value_count;
  const ufb_node* const* nodes; /* Producers come before consumers. */
  size_t node_count;
  const char* recipe; /* In a spec: the claim's. */
} ufb_graph;

/* ---- Claiming nodes ---- */

/* Replaces the default for one operand: row-major, and UFB_USE_DEVICE, or UFB_USE_HOST for inputs whose contents decide
 * a shape. Where neighbours disagree on a layout, the runtime has the device that chose it build an Identity kernel
 * between the two, with the recipe "". Constants are converted on the host. */
typedef struct ufb_binding {
  int32_t value;
  int32_t layout;
  uint32_t uses; /* Ignored for outputs. */
} ufb_binding;

/* The kernel also works when the value `output` has the memory of the value `input`, and then leaves alone the
 * elements that do not change. */
typedef struct ufb_alias {
  int32_t output;
  int32_t input;
} ufb_alias;

enum { UFB_CLAIM_IS_PREBUILT = 1 /* Skips build_kernel and the cache: load_kernel gets no bytes. */ };

/* One kernel. No path through the graph may leave its nodes and come back. It writes each value that is read outside
 * it or not at all. Only its last node may have results whose shapes depend on data. */
typedef struct ufb_claim {
  size_t struct_size;
  const int32_t* nodes;
  size_t node_count;
  const ufb_binding* bindings;
  size_t binding_count;
  const char* recipe; /* The backend's note to itself, which is part of the build key and is shown in profiles. */
  uint32_t flags;
  const ufb_alias* aliases; /* Since 1.1. */
  size_t alias_count;
} ufb_claim;

typedef struct ufb_partition_args {
  size_t struct_size;
  const ufb_graph* graph;
  int32_t may_fuse; /* If 0, each claim must be a single node. */
  void* context;
  void (*claim)(void* context, const ufb_claim* claim);
  /* Optional courtesy: tells the user why a node was left. */
  void (*decline)(void* context, int32_t node, const char* reason);
} ufb_partition_args;

/* ---- Operators of a backend's own. Since 1.1 ---- */

enum { UFB_MAX_RANK = 64 };
#define UFB_UNKNOWN_EXTENT INT64_MIN

/* `dtype` is 0 for an absent input, and `rank` -1 if it is unknown. Extents are as in a ufb_value. */
typedef struct ufb_type {
  int32_t dtype;
  int32_t rank;
  int64_t dims[UFB_MAX_RANK];
} ufb_type;

/* An operator that the runtime lacks. Its nodes are offered like any others, and fall back on this backend's first
 * kind from a device that leaves them. */
typedef struct ufb_operator {
  size_t struct_size;
  const char* domain;
  const char* name;
  /* The shape rule: checks the node, and fills in one type for each output. It is called at load, and again for each
   * new set of real shapes. Copy an unknown extent, or give UFB_UNKNOWN_EXTENT; never compute with one. With real
   * shapes every extent must be known. `node->inputs` index `inputs`. */
  ufb_error* (*infer)(const ufb_host* host, const ufb_node* node, const ufb_type* inputs, ufb_type* outputs);
} ufb_operator;

/* ---- Running ---- */

typedef struct ufb_launch_args {
  size_t struct_size;
  ufb_stream* stream;
  /* As at resize, with `data` set for inputs and outputs. Outputs overlap inputs only as the claim's aliases allow. */
  const ufb_tensor* tensors;
  size_t tensor_count;
  void* workspace;
  const char* label; /* Names the node, for errors that surface later. Lives until the stream is next synchronised. */
  void* context;
  /* Each output with a negative extent must get its shape and memory here. Returns 0 and sets `*data`, or an error
   * code: then the launch fails, and the runtime reports the cause. The characters of any string output must live until
   * the next call on the instance. */
  int32_t (*allocate_output)(void* context, int32_t value, const int64_t* dims, void** data);
} ufb_launch_args;

enum { UFB_COPY_TO_DEVICE = 1, UFB_COPY_TO_HOST = 2, UFB_COPY_ON_DEVICE = 3 };

/* Since 1.1. What a device has been asked to do since it was opened. */
typedef struct ufb_activity {
  size_t struct_size;
  uint64_t calls; /* Operators that the host has queued one by one. */
  uint64_t replays;
  uint64_t replayed_calls; /* Operators in those replays. */
  uint64_t waits;          /* Of the host for the device. */
  uint64_t bytes_to_device, bytes_to_host, bytes_on_device;
} ufb_activity;

/* Slots may be called from any thread and at the same time, but one stream or instance gets one call at a time. */
typedef struct ufb_backend {
  size_t struct_size;
  uint32_t abi_major, abi_minor;
  const ufb_device_kind* const* kinds;
  size_t kind_count;

  ufb_error* (*open_device)(const ufb_host* host, const ufb_device_request* request, ufb_device** out_device);
  const ufb_device_info* (*describe_device)(ufb_device* device);
  void (*close_device)(ufb_device* device); /* Called last, after all else of the device is released. */

  ufb_error* (*partition)(ufb_device* device, const ufb_partition_args* args);
  /* Optional if all claims are prebuilt. A failed fusion is offered again unfused. UFB_CANCELLED asks to be called
   * again once the other kernels have been started; that call should wait for what it needs. */
  ufb_error* (*build_kernel)(ufb_device* device, const ufb_graph* spec, const ufb_byte_sink* artifact);
  ufb_error* (*load_kernel)(ufb_device* device, const ufb_graph* spec, const void* artifact, size_t artifact_size,
                            ufb_kernel** out_kernel);
  void (*release_kernel)(ufb_kernel* kernel);
  /* Optional. The result may depend only on the spec, the build identity and the constant. */
  ufb_error* (*pack_constant)(const ufb_kernel* kernel, int32_t value, const ufb_tensor* constant,
                              const ufb_byte_sink* packed);

  /* `tensors` has one entry for each value of the spec, inner ones too, with `data` unset. The shapes have passed the
   * operators' rules. Kernels whose outputs are all empty are neither resized nor launched. */
  ufb_error* (*resize)(const ufb_kernel* kernel, const ufb_tensor* tensors, size_t tensor_count,
                       ufb_instance** out_instance, size_t* out_workspace_size);
  /* The instance and its memory stay alive until the device has finished. Addresses may differ between launches. */
  ufb_error* (*launch)(ufb_instance* instance, const ufb_launch_args* args);
  void (*release_instance)(ufb_instance* instance);

  /* The rest is for devices without UFB_DEVICE_IS_HOST. The runtime carves tensors out of allocations by adding to
   * their addresses, and frees only what no queued work uses. Sizes are never 0. */
  ufb_error* (*allocate)(ufb_device* device, size_t size, void** out_data);
  void (*deallocate)(ufb_device* device, void* data);
  ufb_error* (*create_stream)(ufb_device* device, ufb_stream** out_stream);
  void (*destroy_stream)(ufb_stream* stream);
  /* Ordered in the stream. Host memory is pageable and unaligned, and stays alive and unchanged until the stream is
   * next synchronised; only then is a copy to the host complete. Device addresses are aligned. */
  ufb_error* (*copy)(ufb_stream* stream, int32_t direction, void* destination, const void* source, size_t size);
  /* Blocks until queued work has ended, even if it failed, and reports the first failure since the last call. */
  ufb_error* (*synchronize)(ufb_stream* stream);

  /* Optional as a group: without events, the runtime orders streams by synchronising them. */
  ufb_error* (*create_event)(ufb_device* device, ufb_event** out_event);
  void (*destroy_event)(ufb_event* event);
  ufb_error* (*record_event)(ufb_stream* stream, ufb_event* event);
  ufb_error* (*wait_event)(ufb_stream* stream, ufb_event* event); /* Later work waits for the latest record. */

  /* Optional as a group. Between begin and end there are only launches of instances that have run before; they are
   * recorded, not run. A replay may use any stream of the device. UFB_UNSUPPORTED from begin is not a failure. */
  ufb_error* (*begin_capture)(ufb_stream* stream);
  ufb_error* (*end_capture)(ufb_stream* stream, ufb_capture** out_capture);
  ufb_error* (*replay)(ufb_stream* stream, ufb_capture* capture);
  void (*release_capture)(ufb_capture* capture);

  /* Since 1.1. Optional. */
  const ufb_operator* const* operators;
  size_t operator_count;
  /* Since 1.1. Optional. `activity` has its size set and is otherwise zero. */
  void (*read_activity)(ufb_device* device, ufb_activity* activity);
  /* Since 1.1. Needed for UFB_USE_UPDATED. Gives an instance other contents of such inputs, with `tensors` as at
   * resize. Its later launches use them, and so do replays of the captures that hold it. UFB_UNSUPPORTED asks for
   * another instance; from `replay`, before it has queued anything, it asks for plain launches. */
  ufb_error* (*update)(ufb_instance* instance, const ufb_tensor* tensors, size_t tensor_count);
} ufb_backend;

/* The only export. The table lives until the process ends. Returns NULL if the backend cannot serve that runtime. */
UFB_EXPORT const ufb_backend* uf_backend_query(uint32_t runtime_abi_major);

#ifdef __cplusplus
}
#endif

#endif /* UPFLOW_BACKEND_H_ */
