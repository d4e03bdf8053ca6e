#include "runtime_hooks.cuh"

namespace test::runtime_hooks {

cudaError_t noting_use(cudaError_t result) {
  if (OnOtherGpu::is_current) ++OnOtherGpu::uses;
  return result;
}

extern "C" {

decltype(cudaGetDevice) __real_cudaGetDevice;
decltype(cudaSetDevice) __real_cudaSetDevice;
decltype(cudaDeviceGetAttribute) __real_cudaDeviceGetAttribute;
decltype(cudaMemcpyAsync) __real_cudaMemcpyAsync;
decltype(cudaMemsetAsync) __real_cudaMemsetAsync;
cudaError_t __real_cudaMalloc(void**, std::size_t);
cudaError_t __real_cudaLaunchKernel(const void*, dim3, dim3, void**, std::size_t, cudaStream_t);

cudaError_t __wrap_cudaGetDevice(int* gpu) {
  *gpu = OnOtherGpu::number;
  return OnOtherGpu::is_current ? cudaSuccess : __real_cudaGetDevice(gpu);
}

cudaError_t __wrap_cudaSetDevice(int gpu) {
  OnOtherGpu::is_current = gpu == OnOtherGpu::number;
  return OnOtherGpu::is_current ? cudaSuccess : __real_cudaSetDevice(gpu);
}

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  return __real_cudaDeviceGetAttribute(value, attribute, gpu == OnOtherGpu::number ? 0 : gpu);
}

cudaError_t __wrap_cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t stream) {
  return noting_use(__real_cudaMemcpyAsync(to, from, bytes, kind, stream));
}

cudaError_t __wrap_cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  return noting_use(__real_cudaMemsetAsync(memory, value, bytes, stream));
}

cudaError_t __wrap_cudaMalloc(void** memory, std::size_t bytes) { return noting_use(__real_cudaMalloc(memory, bytes)); }

cudaError_t __wrap_cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, std::size_t shared,
                                    cudaStream_t stream) {
  const cudaError_t result = __real_cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
  if (AfterEachLaunch::current) AfterEachLaunch::current(stream);
  return noting_use(result);
}
}

}  // namespace test::runtime_hooks
