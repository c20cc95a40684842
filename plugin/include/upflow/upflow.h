/* Upflow's C API: loads ONNX models and runs them on CPUs and Ascend NPUs.
 *
 * These rules hold wherever a declaration does not say otherwise.
 * Errors: a function returns NULL on success. Otherwise it has done nothing, its `out_` handles are NULL, and the
 * caller frees the result with uf_error_free(). Ownership: arguments are only read during the call. Each `out_` handle
 * is released once, with its own release function, in any order: objects keep alive what they need. Releasing NULL does
 * nothing. Threading: any function may be called from any thread, also on the same object. Callbacks run on Upflow's
 * threads, must not throw, and must not wait for work that is ordered after them. Structs: zero one and set
 * `struct_size`; zero means the default for every field. NULL options are all defaults. Versions: an added function or
 * field raises the minor version. Nothing is removed or changed within a major. */
#ifndef UPFLOW_UPFLOW_H_
#define UPFLOW_UPFLOW_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UF_ABI_MAJOR 1
#define UF_ABI_MINOR 1
#define UF_API __attribute__((visibility("default")))

typedef struct uf_error uf_error;
typedef struct uf_bytes uf_bytes;
typedef struct uf_runtime uf_runtime;
typedef struct uf_device uf_device;
typedef struct uf_tensor uf_tensor;
typedef struct uf_model uf_model;
typedef struct uf_run uf_run;
typedef struct uf_op uf_op;
typedef struct uf_custom_op uf_custom_op;
typedef struct uf_queue uf_queue;
typedef struct uf_task uf_task;
struct DLManagedTensorVersioned;

typedef void (*uf_release_fn)(void* user_data);

/* Returns the release, such as "0.1.0", and the library's ABI version through whichever pointers are not NULL. */
UF_API const char* uf_version(uint32_t* abi_major, uint32_t* abi_minor);

/* ---- Errors and text ---- */

enum {
  UF_OK = 0,
  UF_INVALID_ARGUMENT = 1, /* An input or option is wrong. */
  UF_INVALID_MODEL = 2,    /* The file is damaged, or breaks the rules of ONNX. */
  UF_UNSUPPORTED = 3,      /* Valid, but beyond this runtime or device. */
  UF_NOT_FOUND = 4,
  UF_OUT_OF_RANGE = 5,
  UF_OUT_OF_MEMORY = 6,
  UF_DEVICE_FAILURE = 7,
  UF_BUILD_FAILURE = 8,
  UF_CANCELLED = 9,
  UF_TIMED_OUT = 10,
  UF_INTERNAL = 11
};

UF_API int32_t uf_error_code(const uf_error* error);
UF_API const char* uf_error_message(const uf_error* error); /* Lives as long as `error`. */
UF_API void uf_error_free(uf_error* error);
/* For a callback that has to report a failure. */
UF_API uf_error* uf_error_create(int32_t code, const char* message);

/* A report or a file's contents. A NUL follows the last byte. */
UF_API const char* uf_bytes_data(const uf_bytes* bytes);
UF_API size_t uf_bytes_size(const uf_bytes* bytes);
UF_API void uf_bytes_free(uf_bytes* bytes);

/* ---- Runtimes and devices ---- */

enum { UF_LOG_DEBUG = 1, UF_LOG_INFO = 2, UF_LOG_WARNING = 3, UF_LOG_ERROR = 4 };

enum {
  UF_RUNTIME_INLINE_TASKS = 1,  /* Queues run each task inside the call that submits it. */
  UF_RUNTIME_SERIAL_GRAPHS = 2, /* A run's kernel graphs go one after another. */
  UF_RUNTIME_SERIAL_STAGES = 4, /* With a new shape, each kernel is inferred, resized and launched before the next. */
  UF_RUNTIME_PIPELINED_STAGES = 8, /* Those stages overlap on every device, also where that is not the default. */
  UF_RUNTIME_POISON_MEMORY = 16    /* Recycled host memory is overwritten, to expose a read after its last use. */
};

typedef struct uf_runtime_options {
  size_t struct_size;
  uint32_t threads; /* For kernels and for the parallel build. Default: the cores that the process may use. */
  uint32_t flags;
  const char* cache_dir; /* Default: $UPFLOW_CACHE_DIR, else upflow in the user's cache folder. "" turns it off. */
  uint64_t cache_limit;  /* In bytes. Default: 4 GiB. */
  uint64_t memory_limit; /* Bytes of tensors and workspaces per device. Default: none. */
  const char* const* backend_paths; /* Shared objects to load besides those installed with the library. */
  size_t backend_path_count;
  int32_t log_level; /* Default: UF_LOG_WARNING. Without `log`, nothing is written anywhere. */
  void (*log)(void* user_data, int32_t level, const char* message);
  void* log_user_data;
} uf_runtime_options;

/* A runtime owns threads, backends and a cache. Its objects work in the child of a fork(), unless a call or task of its
 * own was in progress or a device such as an NPU was open: then they return errors. exit() cancels started runs and
 * tasks. */
UF_API uf_error* uf_runtime_create(const uf_runtime_options* options, uf_runtime** out_runtime);
UF_API void uf_runtime_release(uf_runtime* runtime);
/* Tries each kind of device. JSON: [{"name", "description", "available", "detail"}], where "detail" describes the
 * device or says why it cannot be opened. */
UF_API uf_error* uf_runtime_list_devices(uf_runtime* runtime, uf_bytes** out_json);

/* JSON: {"folder", "limit", "entries", "bytes", "vendor_bytes"}. "folder" is "" if the cache is off; "vendor_bytes" is
 * what a vendor's compiler keeps there, outside the limit. */
UF_API uf_error* uf_runtime_describe_cache(uf_runtime* runtime, uf_bytes** out_json);
/* Deletes what Upflow has put in the cache folder. Loaded models, also those of other processes, keep working. */
UF_API uf_error* uf_runtime_clear_cache(uf_runtime* runtime);

typedef struct uf_option {
  const char* key;
  const char* value;
} uf_option;

/* `name` is auto (also NULL), cpu, ascend[:INDEX], ascend-emu[:CHIP], reference, or another backend's kind.
 * `options` go to the backend. */
UF_API uf_error* uf_device_open(uf_runtime* runtime, const char* name, const uf_option* options, size_t option_count,
                                uf_device** out_device);
UF_API void uf_device_release(uf_device* device);
UF_API const char* uf_device_name(const uf_device* device); /* Never "auto". Lives as long as `device`. */

typedef struct uf_memory_stats {
  size_t struct_size;
  uint64_t live_bytes;   /* In tensors, weights and the arenas of executing runs. */
  uint64_t cached_bytes; /* Free blocks and idle arenas, kept for reuse. */
  uint64_t peak_bytes;   /* Of both together. */
  uint64_t allocations;  /* Requests that reached the device or the system. */
  uint64_t arena_bytes;  /* Since 1.1. The part of the live and cached bytes that is arenas. */
} uf_memory_stats;

/* Devices that compute in host memory share one allocator. */
UF_API uf_error* uf_device_memory(uf_device* device, uf_memory_stats* stats);
/* Gives cached memory back to the device. */
UF_API uf_error* uf_device_trim(uf_device* device);

/* Since 1.1. What a device has been asked to do since it was opened. The difference across a run is that run's. */
typedef struct uf_activity {
  size_t struct_size;
  uint64_t calls;          /* Operators that the host has queued one by one. */
  uint64_t replays;        /* Of captured launches. */
  uint64_t replayed_calls; /* Operators in those replays. */
  uint64_t waits;          /* Of the host for the device. */
  uint64_t bytes_to_device, bytes_to_host, bytes_on_device;
} uf_activity;

/* All are 0 for a device that computes in host memory, or whose backend does not count. */
UF_API uf_error* uf_device_activity(uf_device* device, uf_activity* activity);

/* ---- Tensors ---- */

/* The numbers of ONNX's TensorProto.DataType. Types narrower than a byte take one byte each, as in NumPy's ml_dtypes,
 * except that signed integers are sign-extended. A string element is a uf_string. */
enum {
  UF_FLOAT32 = 1,
  UF_UINT8 = 2,
  UF_INT8 = 3,
  UF_UINT16 = 4,
  UF_INT16 = 5,
  UF_INT32 = 6,
  UF_INT64 = 7,
  UF_STRING = 8,
  UF_BOOL = 9,
  UF_FLOAT16 = 10,
  UF_FLOAT64 = 11,
  UF_UINT32 = 12,
  UF_UINT64 = 13,
  UF_COMPLEX64 = 14,
  UF_COMPLEX128 = 15,
  UF_BFLOAT16 = 16,
  UF_FLOAT8_E4M3FN = 17,
  UF_FLOAT8_E4M3FNUZ = 18,
  UF_FLOAT8_E5M2 = 19,
  UF_FLOAT8_E5M2FNUZ = 20,
  UF_UINT4 = 21,
  UF_INT4 = 22,
  UF_FLOAT4_E2M1 = 23,
  UF_FLOAT8_E8M0 = 24,
  UF_UINT2 = 25,
  UF_INT2 = 26
};

UF_API const char* uf_dtype_name(int32_t dtype); /* Such as "float32"; "undefined" for an unknown number. */
UF_API size_t uf_dtype_size(int32_t dtype);

typedef struct uf_string {
  const char* data;
  size_t size;
} uf_string;

/* How elements lie in a tensor's memory. Dimensions, uploads and downloads are always in ONNX's row-major order. */
enum {
  UF_LAYOUT_ROW_MAJOR = 0,
  UF_LAYOUT_NCHW = 0,
  UF_LAYOUT_NHWC = 1,
  UF_LAYOUT_NC1HWC0 = 2,
  UF_LAYOUT_FRACTAL_NZ = 3,
  UF_LAYOUT_FRACTAL_Z = 4
};

/* A uf_tensor also stands for ONNX's sequences. An optional is its content, or NULL when it has none. */
enum { UF_KIND_TENSOR = 0, UF_KIND_SEQUENCE = 1, UF_KIND_OPTIONAL_TENSOR = 2, UF_KIND_OPTIONAL_SEQUENCE = 3 };

/* Uses the caller's row-major host memory without a copy. `size` must be exact. The memory must stay valid until
 * `release` (which may be NULL) is called, after the last user has let go. On failure `release` is not called. */
UF_API uf_error* uf_tensor_wrap(int32_t dtype, const int64_t* dims, size_t rank, void* data, size_t size,
                                uf_release_fn release, void* user_data, uf_tensor** out_tensor);
/* Allocates zeros on `device`, or in host memory if that is NULL. */
UF_API uf_error* uf_tensor_create(uf_device* device, int32_t dtype, int32_t layout, const int64_t* dims, size_t rank,
                                  uf_tensor** out_tensor);
/* Shares the storage of a row-major tensor, which it keeps alive. `strides` and `offset` count elements from the start
 * of that storage; a stride may be zero or negative. */
UF_API uf_error* uf_tensor_view(uf_tensor* tensor, const int64_t* dims, const int64_t* strides, size_t rank,
                                int64_t offset, uf_tensor** out_view);
UF_API void uf_tensor_retain(uf_tensor* tensor);
UF_API void uf_tensor_release(uf_tensor* tensor);

/* The pointers live as long as the tensor. */
typedef struct uf_tensor_info {
  size_t struct_size;
  int32_t kind; /* UF_KIND_TENSOR or UF_KIND_SEQUENCE; a sequence has rank 1 and its length as the extent. */
  int32_t dtype;
  int32_t layout;
  size_t rank;
  const int64_t* dims;
  const int64_t* strides; /* NULL unless it is a view. */
  size_t size;            /* Bytes of its elements in row-major order. */
  size_t storage_size;    /* Bytes of its storage, with the layout's padding. */
  void* host_data;        /* Its first element, if it lies in host memory. */
  const char* device;     /* "host", or a device's name. */
} uf_tensor_info;

/* Waits for the work that writes the tensor, and returns that work's error if it failed. */
UF_API uf_error* uf_tensor_describe(uf_tensor* tensor, uf_tensor_info* info);

/* Copy from and to row-major host elements of `dtype`, converting type and layout. `size` must be exact. A narrower
 * float type rounds to nearest even and overflows to infinity; a value that an integer type cannot hold is an error.
 * An upload waits for earlier readers and writers, a download for earlier writers. Both are complete on return. */
UF_API uf_error* uf_tensor_upload(uf_tensor* tensor, int32_t dtype, const void* data, size_t size);
UF_API uf_error* uf_tensor_download(uf_tensor* tensor, int32_t dtype, void* data, size_t size);
/* Copies the `storage_size` bytes of the storage as they are. */
UF_API uf_error* uf_tensor_download_storage(uf_tensor* tensor, void* data, size_t size);

/* Attaches `value` to the tensor's storage, which views share, under any address as `key`. `release` is called when the
 * storage goes or the key is set again. */
UF_API uf_error* uf_tensor_set_user_data(uf_tensor* tensor, const void* key, void* value, uf_release_fn release);
UF_API void* uf_tensor_user_data(uf_tensor* tensor, const void* key); /* NULL if there is none. */

/* Takes over `managed` on success, without a copy. Memory other than the host's is kDLExtDev with the index of its
 * card, such as 1 for ascend:1. `device` must be that card; for host memory it may be NULL. */
UF_API uf_error* uf_tensor_from_dlpack(uf_device* device, struct DLManagedTensorVersioned* managed,
                                       uf_tensor** out_tensor);
/* Waits for writers and shares the memory. The caller calls the result's deleter. */
UF_API uf_error* uf_tensor_to_dlpack(uf_tensor* tensor, struct DLManagedTensorVersioned** out_managed);

UF_API uf_error* uf_sequence_create(int32_t dtype, uf_tensor* const* items, size_t count, uf_tensor** out_sequence);
UF_API uf_error* uf_sequence_at(uf_tensor* sequence, size_t index, uf_tensor** out_item);

/* Read and write the .pb files of ONNX's test layout: a TensorProto, SequenceProto or OptionalProto, by `kind`.
 * `out_name` may be NULL. */
UF_API uf_error* uf_tensor_parse_onnx(int32_t kind, const void* data, size_t size, uf_bytes** out_name,
                                      uf_tensor** out_tensor);
UF_API uf_error* uf_tensor_serialize_onnx(int32_t kind, const char* name, uf_tensor* tensor, uf_bytes** out_bytes);

/* ---- Models ---- */

enum {
  UF_MODEL_NO_FALLBACK = 1,      /* Refuse the model unless every kernel runs on a chosen device. */
  UF_MODEL_NO_OPTIMIZE = 2,      /* No graph passes and no fusion. */
  UF_MODEL_ALL_OUTPUTS = 4,      /* As if `extra_outputs` named the result of every node, in the order of the nodes. */
  UF_MODEL_ALLOW_PRECOMPILED = 8 /* A precompiled model is machine code: allow one only from a trusted source. */
};

enum { UF_KERNEL_BUILT = 1, UF_KERNEL_CACHED = 2, UF_KERNEL_FAILED = 3 };

/* One distinct kernel has been dealt with. */
typedef struct uf_build_progress {
  size_t struct_size;
  size_t done, total;
  int32_t outcome;
  const char* kernel; /* Its operators, such as "Conv+Relu". */
  const char* device;
  uint32_t worker;
  double start_ms, end_ms; /* Since the build began. */
} uf_build_progress;

/* Sends the nodes whose names start with `node_prefix` to another device. */
typedef struct uf_placement {
  const char* node_prefix;
  uf_device* device;
} uf_placement;

/* Takes the place of the model's initializer of that name, type and shape, whose stored data is then not read. */
typedef struct uf_initializer {
  const char* name;
  uf_tensor* value;
} uf_initializer;

/* Fixes the inputs' axes that have this name or, if that is NULL, this denotation, such as "DATA_BATCH". */
typedef struct uf_fixed_extent {
  const char* name;
  const char* denotation;
  int64_t extent;
} uf_fixed_extent;

typedef struct uf_model_options {
  size_t struct_size;
  uint32_t flags;
  const char* external_data_dir;  /* Default: the model's folder; none for a model in memory. */
  const uf_placement* placements; /* The first match counts. */
  size_t placement_count;
  /* Called one at a time, and only during the load. */
  void (*on_progress)(void* user_data, const uf_build_progress* progress);
  void* progress_user_data;
  /* Names of intermediate tensors, which follow the model's own outputs unless they are outputs already. No fusion
   * hides them. Those inside the bodies of If, Loop and Scan cannot be named. */
  const char* const* extra_outputs;
  size_t extra_output_count;
  /* Since 1.1. A precompiled file keeps those that it was compiled with, and its load may give others. */
  const uf_initializer* initializers;
  size_t initializer_count;
  const uf_fixed_extent* fixed_extents;
  size_t fixed_extent_count;
  /* Since 1.1. The model keeps them alive. A precompiled file keeps their functions; its load needs their kernels. */
  uf_custom_op* const* custom_ops;
  size_t custom_op_count;
  /* Since 1.1. Unless it is 0, each random node that has no seed gets one of its own that follows from this. */
  uint64_t seed;
  /* Since 1.1. Polled on the calling thread, between weights and between kernels. Non-zero cancels the load. */
  int32_t (*should_cancel)(void* user_data);
  void* cancel_user_data;
  /* Since 1.1. For uf_model_compile() on `cpu`: a target such as "avx2", which this machine need not be able to run. */
  const char* compile_target;
} uf_model_options;

/* Loads, simplifies and builds a model. A refusal lists every operator that is not supported.
 * A precompiled model needs UF_MODEL_ALLOW_PRECOMPILED, or a path that ends in ".upflow". */
UF_API uf_error* uf_model_load(uf_device* device, const char* path, const uf_model_options* options,
                               uf_model** out_model);
UF_API uf_error* uf_model_load_memory(uf_device* device, const void* data, size_t size, const uf_model_options* options,
                                      uf_model** out_model);
UF_API void uf_model_release(uf_model* model);
/* Since 1.1. The device of the load, unless a precompiled file has chosen options that the load left open: then its
 * like with those options. Tensors on this one need no copy, and it counts the model's memory. */
UF_API uf_error* uf_model_device(const uf_model* model, uf_device** out_device);
/* Writes one file with the model, its external data and its kernels, which loads on the same target with no compiler.
 * The file appears whole or not at all. `path` may itself be precompiled, for any target and by any release. */
UF_API uf_error* uf_model_compile(uf_device* device, const char* path, const uf_model_options* options,
                                  const char* out_path);

/* The pointers live as long as the model. */
typedef struct uf_port_info {
  size_t struct_size;
  const char* name;
  int32_t kind;
  int32_t dtype;
  int64_t rank;                 /* -1 if unknown. */
  const int64_t* dims;          /* What holds in every run; -1 where an extent varies. */
  const char* const* dim_names; /* "" where it has no name. */
  int32_t has_default;          /* An input that may be passed as NULL. */
  /* Since 1.1. The shape as the file declares it, in the same form. An output need not keep to it. */
  int64_t declared_rank;
  const int64_t* declared_dims;
  const char* const* declared_dim_names;
  /* Since 1.1. NULL, but for an input that is a map, or an output that is a sequence of them. Those are tensors with
   * a row for each map, and these are the keys of the columns: int64 or strings. Borrowed, and only to be read. */
  uf_tensor* map_keys;
  int32_t is_sparse; /* Since 1.1. The model has it as a sparse tensor. It is passed as a dense one all the same. */
} uf_port_info;

UF_API size_t uf_model_input_count(const uf_model* model);
UF_API size_t uf_model_output_count(const uf_model* model);
UF_API uf_error* uf_model_input(const uf_model* model, size_t index, uf_port_info* info);
UF_API uf_error* uf_model_output(const uf_model* model, size_t index, uf_port_info* info);

/* JSON: {"producer_name", "domain", "version", "description", "graph_name", "graph_description",
 *        "custom_metadata_map": {key: value}}. Since 1.1. */
UF_API uf_error* uf_model_metadata(const uf_model* model, uf_bytes** out_json);

/* Counts so far: the few kernels whose structure depends on an input's contents are built when they first run. */
typedef struct uf_build_stats {
  size_t struct_size;
  uint64_t kernels_built;  /* Compiled for this model. */
  uint64_t kernels_shared; /* Equal to one that this runtime had already. */
  uint64_t kernels_cached; /* Read from the disk cache. */
  double build_ms;         /* Wall time of the parallel build. */
} uf_build_stats;

UF_API uf_error* uf_model_build_stats(const uf_model* model, uf_build_stats* stats);
/* JSON: {"kernel_graphs": [{"device", "after": [index],
 *                           "kernels": [{"node", "ops", "recipe", "device", "outputs": [name],
 *                                        "output_types": [dtype]}]}],
 *        "fallbacks": [{"node", "op", "device", "reason"}], "weights": [{"memory", "bytes"}], "threads"}. */
UF_API uf_error* uf_model_describe(const uf_model* model, uf_bytes** out_json);

/* Since 1.1. What the operators expect of the inputs' extents, for a tool that makes up inputs: a mask as long as past
 * and present together, say. They are hints, the surest first, and a run may succeed without them.
 * JSON: [{"left", "right", "when": [{"input", "is"}]}]. The sides should be equal, if those boolean inputs are so. They
 * hold integers, +, *, floordiv, min, max, broadcast, product, and sN, which is axis N % 64 of input N / 64. */
UF_API uf_error* uf_model_extent_relations(const uf_model* model, uf_bytes** out_json);

/* Since 1.1. What a model's file declares, whether or not it can be loaded. It loads no weights. The operators that
 * backends bring count as supported unless `runtime` is NULL.
 * JSON: {"inputs", "outputs": [{"name", "type", "has_default"}], "external_data": [location],
 *        "unsupported_operators": [{"domain", "op", "reason", "count", "first_node"}]}. */
UF_API uf_error* uf_model_outline(uf_runtime* runtime, const char* path, uf_bytes** out_json);

enum {
  UF_RUN_KEEP_ON_DEVICE = 1, /* Outputs stay where they were computed, and can be the next run's inputs. */
  UF_RUN_PROFILE = 2         /* Time each kernel, for uf_run_profile(). Devices are synchronised after each. */
};

typedef struct uf_run_options {
  size_t struct_size;
  uint32_t flags;
  double timeout_seconds; /* Counts from the call. Stops a host kernel, but not a device's. Default: none. */
  /* NULL, or one entry for each output: NULL, or a dense row-major tensor of exactly its type and shape, which is
   * written and becomes that output. It may also be an input, such as a decoder's cache: a kernel that can
   * then changes only the new elements, and otherwise the result is copied in. A failed run may leave it part written.
   */
  uf_tensor* const* output_buffers;
  /* For uf_model_start(): called once, when uf_run_wait() would no longer block. `error` is borrowed. */
  void (*on_done)(void* user_data, const uf_error* error);
  void* done_user_data;
  /* Polled while the run waits or executes, on several threads at once, so it must be quick. Non-zero cancels. */
  int32_t (*should_cancel)(void* user_data);
  void* cancel_user_data;
} uf_run_options;

/* Runs the model on the calling thread and the runtime's. Inputs and outputs are in the model's order, and the counts
 * must be the model's. Any shape that the model allows builds nothing. Any number of runs may overlap. */
UF_API uf_error* uf_model_run(uf_model* model, uf_tensor* const* inputs, size_t input_count,
                              const uf_run_options* options, uf_tensor** out_outputs, size_t output_count);
/* Starts a run and returns without waiting. The run retains the model and its inputs, whose memory must not change
 * until it ends. Failures during the run come from uf_run_wait(). */
UF_API uf_error* uf_model_start(uf_model* model, uf_tensor* const* inputs, size_t input_count,
                                const uf_run_options* options, uf_run** out_run);
UF_API uf_error* uf_run_wait(uf_run* run);
UF_API int32_t uf_run_is_done(const uf_run* run);
/* The run ends with UF_CANCELLED as soon as it can, unless it finishes first. */
UF_API void uf_run_cancel(uf_run* run);
/* These two wait for the run.
 * JSON: [{"node", "ops", "recipe", "device", "kernel_graph", "start_us", "duration_us", "flops", "bytes"}]. */
UF_API uf_error* uf_run_output(uf_run* run, size_t index, uf_tensor** out_output);
UF_API uf_error* uf_run_profile(uf_run* run, uf_bytes** out_json);
UF_API void uf_run_release(uf_run* run); /* A run that has not ended goes on. */

/* ---- Single operators and queues ---- */

enum {
  UF_ATTRIBUTE_FLOAT = 1,
  UF_ATTRIBUTE_INT = 2,
  UF_ATTRIBUTE_STRING = 3,
  UF_ATTRIBUTE_TENSOR = 4,
  UF_ATTRIBUTE_FLOATS = 6,
  UF_ATTRIBUTE_INTS = 7,
  UF_ATTRIBUTE_STRINGS = 8
};

typedef struct uf_attribute {
  const char* name;
  int32_t kind;
  const void* items; /* `count` of float, int64_t, uf_string or uf_tensor*. */
  size_t count;
} uf_attribute;

typedef struct uf_op_spec {
  size_t struct_size;
  const char* name;
  const char* domain; /* Default: ONNX's own. */
  int32_t opset;      /* Default: 23 in ONNX's own domain, else 1. */
  uint32_t flags;     /* UF_MODEL_NO_FALLBACK */
  const uf_attribute* attributes;
  size_t attribute_count;
  size_t output_count; /* Default: 1. */
  /* Since 1.1. As in uf_model_options: the operator may be one of these, or one that a backend brings. */
  uf_custom_op* const* custom_ops;
  size_t custom_op_count;
} uf_op_spec;

/* One ONNX operator with its attributes. Its kernel is built when it first meets a set of input types and ranks. */
UF_API uf_error* uf_op_create(uf_device* device, const uf_op_spec* spec, uf_op** out_op);
UF_API uf_error* uf_op_build_stats(const uf_op* op, uf_build_stats* stats);
UF_API void uf_op_release(uf_op* op);

/* Tasks on one queue start in the order of submission, and after the tasks of any queue that write their inputs. A task
 * whose input failed does not run, and reports that input's error. Submitting blocks while `capacity` tasks (0: 1024)
 * are waiting. Tasks retain their tensors. Every `out_task` may be NULL. */
UF_API uf_error* uf_queue_create(uf_device* device, size_t capacity, uf_queue** out_queue);
/* Returns at once with outputs that are futures, on the op's device. An absent optional input is NULL. */
UF_API uf_error* uf_queue_run_op(uf_queue* queue, uf_op* op, uf_tensor* const* inputs, size_t input_count,
                                 uf_tensor** out_outputs, size_t output_count, uf_task** out_task);
/* A bare launch into the caller's tensors, as with `output_buffers`. It also waits for their earlier readers. */
UF_API uf_error* uf_queue_launch(uf_queue* queue, uf_op* op, uf_tensor* const* inputs, size_t input_count,
                                 uf_tensor* const* outputs, size_t output_count, uf_task** out_task);
/* Calls `callback` once the device has finished all earlier tasks of the queue, unless it is cancelled first. */
UF_API uf_error* uf_queue_call(uf_queue* queue, uf_error* (*callback)(void* user_data), void* user_data,
                               uf_task** out_task);
/* Waits for all tasks submitted so far. Their errors stay with their results. */
UF_API uf_error* uf_queue_wait(uf_queue* queue);
/* Tasks that have not started end with UF_CANCELLED. */
UF_API void uf_queue_cancel(uf_queue* queue);
UF_API void uf_queue_release(uf_queue* queue); /* Finishes the submitted tasks first. */

UF_API uf_error* uf_task_wait(uf_task* task);
UF_API int32_t uf_task_is_done(const uf_task* task);
UF_API void uf_task_release(uf_task* task);

/* ---- Custom operators. Since 1.1 ---- */

enum { UF_MAX_RANK = 64 };
#define UF_UNKNOWN_EXTENT INT64_MIN

/* `dtype` is 0 for an absent input, and `rank` -1 if it is unknown. A negative extent is unknown until run time, and
 * equal numbers among a node's inputs are equal extents. */
typedef struct uf_type {
  int32_t dtype;
  int32_t rank;
  int64_t dims[UF_MAX_RANK];
} uf_type;

typedef struct uf_custom_node {
  size_t struct_size;
  int32_t opset; /* The version of the operator's domain that the model imports. */
  const uf_attribute* attributes;
  size_t attribute_count;
  size_t input_count;
  size_t output_count;
} uf_custom_node;

/* Give `infer` with `compute`, or `function`, or all three: then the kernel serves devices that compute in host memory,
 * and the function the others. The callbacks run on several threads at once, and report errors by uf_error_create(). */
typedef struct uf_custom_op_spec {
  size_t struct_size;
  const char* domain;
  const char* name;
  /* The shape rule: checks the node, and fills in one type for each output. It is called at load, and before each call
   * of `compute`. Copy an unknown extent, or give UF_UNKNOWN_EXTENT; never compute with one. An extent that depends on
   * the inputs' elements stays unknown. */
  uf_error* (*infer)(void* user_data, const uf_custom_node* node, const uf_type* inputs, uf_type* outputs);
  /* The kernel, whose results may depend only on the node and the inputs. Those are dense, in host memory, NULL if
   * absent, and only to be read, during the call. Each output is a dense host tensor to fill; or NULL if it holds
   * strings or its shape is still unknown, and then the kernel stores one there, which Upflow copies and releases. */
  uf_error* (*compute)(void* user_data, const uf_custom_node* node, uf_tensor* const* inputs, uf_tensor** outputs);
  /* A serialised ONNX FunctionProto that writes the operator in others. Its own name and domain do not matter. */
  const void* function;
  size_t function_size;
  void* user_data;
  uf_release_fn release; /* May be NULL. Called once no handle or model uses the operator, but not on failure. */
} uf_custom_op_spec;

/* For the `custom_ops` of a model or an op. An operator that Upflow has itself cannot be defined again. */
UF_API uf_error* uf_custom_op_create(const uf_custom_op_spec* spec, uf_custom_op** out_op);
UF_API void uf_custom_op_release(uf_custom_op* op);

#ifdef __cplusplus
}
#endif

#endif /* UPFLOW_UPFLOW_H_ */
