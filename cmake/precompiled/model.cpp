// The Model of every owner on the default Cpu, and the kernels that it runs.
#include <cstddef>
#include <tbe/detail/model/precompiled.hpp>

#include "instantiate.hpp"

TBE_DETAIL_INSTANTIATE(TBE_DETAIL_PRECOMPILED_MODEL)

TBE_NAMESPACE_BEGIN
namespace detail {

Allocator LibraryCpu::allocator() { return Cpu::allocator(); }
Status LibraryCpu::upload(void* to, const void* from, std::size_t bytes) const {
  return device_with(settings_).upload(to, from, bytes);
}
Status LibraryCpu::copy(void* to, const void* from, std::size_t bytes) const {
  return device_with(settings_).copy(to, from, bytes);
}
Status LibraryCpu::fill(Span<float> values, float value) const { return device_with(settings_).fill(values, value); }

std::size_t LibraryCpu::plan_bytes(const Layout& layout, const Capacity& capacity) const {
  return device_with(settings_).plan_bytes(layout, capacity);
}
std::size_t LibraryCpu::scratch_bytes(const Layout& layout, const Capacity& capacity) const {
  return device_with(settings_).scratch_bytes(layout, capacity);
}

template class Lease<LibraryCpu>;
template class Model<LibraryCpu>;

}  // namespace detail
TBE_NAMESPACE_END
