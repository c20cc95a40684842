upflow_library(upflow_scheduler
  SOURCES model.cc runtime.cc
          build/kernel.cc build/parallel_build.cc
          cache/disk_cache.cc cache/file_digest.cc cache/plan_cache.cc cache/plan_snapshot.cc
          cache/saved_plan.cc cache/whole_file.cc
          device/backend_error.cc device/backend_library.cc device/custom_op.cc device/device.cc device/encoded_graph.cc
          eager/op.cc eager/op_batch.cc
          host/exit_guard.cc host/fork_guard.cc host/log.cc host/stop_token.cc host/threads.cc
          memory/allocator.cc memory/buffer.cc memory/host_memory.cc memory/sequence.cc memory/strings.cc
          memory/transfer.cc
          plan/bodies.cc plan/compile.cc plan/grouping.cc plan/lowering.cc plan/placement.cc plan/plan.cc
          plan/segments.cc plan/weights.cc
          precompiled/precompiled_model.cc precompiled/sections.cc
          queue/admission.cc queue/future.cc queue/run_control.cc queue/task.cc queue/task_queue.cc
          run/arena_bounds.cc run/arena_lease.cc run/arena_plan.cc run/execution.cc run/execution_pool.cc
          run/flow_graph.cc run/frame.cc run/gather_programs.cc run/in_place.cc run/input_check.cc run/launch.cc
          run/pipeline.cc run/program.cc run/record.cc run/record_cache.cc run/replay.cc run/routing.cc
          run/stages.cc run/substitute.cc
          structural/containers.cc structural/control_flow.cc structural/host_op.cc structural/pieces.cc
          structural/scanned.cc structural/structural_op.cc
  PUBLIC upflow_backend_header upflow_graph upflow_ops upflow_loader
  PRIVATE upflow_passes TBB::tbb spdlog::spdlog Threads::Threads ${CMAKE_DL_LIBS})

if(UPFLOW_SANITIZE MATCHES "undefined")
  # TBB's flow graph header casts each task after it has destroyed it, to find its size.
  set_source_files_properties(run/flow_graph.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)
endif()
