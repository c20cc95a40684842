upflow_library(upflow_scheduler
  SOURCES os/disk_cache.cc os/exit_guard.cc os/fork_guard.cc os/idle_timer.cc os/log.cc os/numa_nodes.cc
          os/stop_token.cc os/whole_file.cc os/write_behind.cc
          memory/allocator.cc memory/buffer.cc memory/host_memory.cc memory/sequence.cc memory/strings.cc
          queue/admission.cc queue/fork_join.cc queue/future.cc queue/run_control.cc queue/seating.cc queue/task.cc
          queue/task_queue.cc queue/threads.cc
          device/backend_error.cc device/backend_library.cc device/backend_set.cc device/custom_op.cc device/device.cc
          device/encoded_graph.cc device/kernel.cc device/runtime.cc device/transfer.cc
          build/parallel_build.cc
          plan/bodies.cc plan/compile.cc plan/grouping.cc plan/islands.cc plan/lowering.cc plan/placement.cc
          plan/plan.cc plan/segments.cc plan/weights.cc
          store/file_digest.cc store/plan_cache.cc store/plan_snapshot.cc store/precompiled_model.cc store/saved_plan.cc
          store/sections.cc
          structural/callback_op.cc structural/containers.cc structural/control_flow.cc structural/pieces.cc
          structural/scanned.cc structural/structural_op.cc
          run/arena_bounds.cc run/arena_lease.cc run/arena_plan.cc run/compiled_gather.cc run/executable.cc
          run/execution.cc run/execution_pool.cc run/flow_graph.cc run/frame.cc run/in_place.cc run/input_check.cc
          run/launch.cc run/pipeline.cc run/record.cc run/record_cache.cc run/replay.cc run/routing.cc run/stages.cc
          run/substitute.cc
          eager/op.cc eager/op_batch.cc
          model.cc
  PUBLIC upflow_backend_header upflow_graph upflow_ops upflow_loader
  PRIVATE upflow_passes upflow_tbb upflow_spdlog Threads::Threads ${CMAKE_DL_LIBS})

if(UPFLOW_SANITIZE MATCHES "undefined")
  # TBB's flow graph header casts each task after it has destroyed it, to find its size.
  set_source_files_properties(run/flow_graph.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)
endif()
