// The CPU, held to the instruction set that TBE_TEST_ISA names.
#pragma once

#include <tbe/tbe.hpp>

#include "../support/input.hpp"

namespace test {

using Device = tbe::Cpu;
template <template <class> class Tuning>
using TunedDevice = tbe::BasicCpu<Tuning<tbe::CpuTuning>>;

/// A framework's own type with the bits of one of ours.
template <class Ours>
struct Foreign {
  Ours value;

  Foreign() = default;
  explicit Foreign(float wide) : value(wide) {}
  explicit operator float() const { return value; }
};
using ForeignHalf = Foreign<tbe::Half>;
using ForeignBFloat16 = Foreign<tbe::BFloat16>;

tbe::Isa isa_under_test();

/// Runs each task on a thread of its own.
void thread_per_task(int count, tbe::Task task);

template <class SomeCpu = Device>
SomeCpu make_device(const Spec& spec = {}) {
  return SomeCpu(spec.threads, spec.own_threads ? tbe::ParallelFor(thread_per_task) : nullptr)
      .limited_to(isa_under_test());
}

}  // namespace test

template <class Ours>
struct tbe::StoredAs<test::Foreign<Ours>> {
  using type = Ours;
};
