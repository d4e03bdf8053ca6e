# Built as users build: the build type's optimisation and no -m flags.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(tbe_workloads STATIC traffic.cpp workloads.cpp)
target_link_libraries(tbe_workloads PUBLIC tbe_checked)

find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  message(WARNING "Google Benchmark was not found, so only the comparison with FBGEMM can be built.")
endif()

# The library behind compare/run and the Google Benchmark program, for one backend.
function(tbe_add_benchmarks backend trainer main)
  add_library(tbe_trainer_${backend} STATIC ${trainer})
  target_link_libraries(tbe_trainer_${backend} PUBLIC tbe_workloads tbe_program)
  add_library(tbe_compare_${backend} MODULE compare/interface.cpp)
  target_link_libraries(tbe_compare_${backend} PRIVATE tbe_trainer_${backend})
  if(benchmark_FOUND)
    add_executable(tbe_benchmark_${backend} ${main})
    target_link_libraries(tbe_benchmark_${backend} PRIVATE tbe_trainer_${backend} benchmark::benchmark)
  endif()
endfunction()

tbe_add_benchmarks(cpu cpu_trainer.cpp cpu_main.cpp)
add_executable(tbe_counts_cpu count_cases.cpp)
target_link_libraries(tbe_counts_cpu PRIVATE tbe_checked)

if(TBE_BUILD_CUDA)
  tbe_add_benchmarks(cuda gpu/trainer.cu gpu/main.cu)
  tbe_as_cuda(count_cases count_cases.cpp)
  add_executable(tbe_counts_cuda ${count_cases})
  target_link_libraries(tbe_counts_cuda PRIVATE tbe_checked)
endif()
