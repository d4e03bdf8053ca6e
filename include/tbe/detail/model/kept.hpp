// A GradientBuffer's gradient for as long as nobody looks at it: a plan and the output's gradient, in place of a row of
// floats for each distinct id. Norms, merges and steps give the same bits from either form.
#pragma once

#include "../../cpu/device.hpp"
#include "../cuda/backward/workspace.hpp"
#include "model.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Only the library's own devices are known to have all kernels, and to lay out their plans as they do.
template <class Device>
inline constexpr bool is_library_device = has_queues<Device>&& has_side_queue<Device>;
template <class Tuning>
inline constexpr bool is_library_device<BasicCpu<Tuning>> = true;

/// Gives the rows that have been written out what only the list of entries knows.
struct FinishEntries {
  SparseGradient listed;
  SparseGradient written;

  TBE_HOST_DEVICE void operator()(std::int64_t entry) const {
    if (entry == 0) *written.count = *listed.count;
    // Clipping may have replaced the count, and the entries past it are of no account.
    if (listed.marks == nullptr || entry >= *listed.count) return;
    written.rows[entry] = listed.rows[entry];
    written.marks[entry] = listed.marks[entry];
    if (listed.starts[entry] != zero_run) return;
    const bool is_last = entry + 1 == *listed.count;
    const std::int64_t begin = start_of_entry(written, entry);
    const std::int64_t end =
        !is_compact(written) ? begin + written.values.cols : (is_last ? floats : written.starts[entry + 1]);
    for (float& value : Span(written.values.data + begin, end - begin)) value = 0;
  }

  std::int64_t floats;  // Of a compact gradient.
};

template <class Device>
class KeptGradient final : public UnwrittenGradient {
 public:
  static KeptGradient* in(const GradientMemory* memory) {
    UnwrittenGradient* any = memory == nullptr ? nullptr : memory->unwritten.get();
    return any != nullptr && any->kind == &own_kind ? static_cast<KeptGradient*>(any) : nullptr;
  }

  /// That of a buffer, if it holds a gradient that an owner of this layout and memory can use.
  static KeptGradient* held_in(const GradientMemory* memory, const Layout& layout, const MemorySource& source) {
    KeptGradient* kept = in(memory);
    const bool fits = kept != nullptr && kept->is_held && kept->layout_->fingerprint() == layout.fingerprint() &&
                      kept->source_.home().number == source.home().number;
    return fits ? kept : nullptr;
  }

  /// Empties a buffer, and returns where it would keep its next gradient. That is null once it has been looked at,
  /// since its user is then likely to look again.
  static KeptGradient* open(GradientMemory& memory, const Layout& layout, const MemorySource& source,
                            const Device& device) {
    memory.forget();
    if (memory.unwritten == nullptr) memory.unwritten = std::make_unique<KeptGradient>();
    KeptGradient* kept = in(&memory);
    // Freeing would wait for all of a GPU.
    if (kept != nullptr && kept->was_written_ && Device::on_host) kept->storage_.clear();
    if (kept == nullptr || kept->was_written_) return nullptr;
    kept->layout_ = layout;
    kept->source_ = source;
    if constexpr (Device::on_host) kept->isa_ = device.isa();
    kept->parts_.clear();
    kept->count_ = 0;
    kept->sum_ = {};
    return kept;
  }

  KeptGradient() : UnwrittenGradient(&own_kind) {}

  KeptSum& sum() { return sum_; }
  /// Its count, with the arrays of its entries if it has those.
  SparseGradient entries() {
    return sum_.whole().entries.count != nullptr ? sum_.whole().entries : SparseGradient{{}, {}, {}, &count_};
  }
  /// The factor that clipping is to set. A sum has room for one.
  float& factor() { return sum_.merged == nullptr && parts_.size() == 1 ? parts_[0].factor : sum_.factor; }

  /// Lets a batch be planned straight into the buffer.
  Status lend(Plan& plan, const Capacity& capacity) {
    KeptPart part;
    TBE_DETAIL_TRY(make_room(0, {{}, capacity}, part));
    plan = Plan(part.plan);
    return {};
  }

  /// `name(entries)` is to put the keys into the list of entries, if there is one.
  template <class grad_t, class Name>
  Status keep(const Reduction<grad_t>& reduction, const Device& device, const Name& name) {
    KeptPart part;
    TBE_DETAIL_TRY(make_room(0, reduction.plan, part));
    TBE_DETAIL_TRY(device.run(*layout_, KeepCall<grad_t>{reduction, &part, &sum_.functions}));
    if (part.entries.count != nullptr) TBE_DETAIL_TRY(name(part.entries));
    parts_.push_back(part);
    return hold(device);
  }

  /// Becomes a copy of the sum of other gradients. On a GPU `plan(part)` is to fill the plan and the entries of their
  /// merge, whose header is `header`. The CPU is given their `count` instead.
  template <class PlanMerge>
  Status keep(const KeptSum& others, const PlanHeader& header, std::int32_t count, const Device& device,
              const PlanMerge& plan) {
    for (const KeptPart& from : others.parts) {
      KeptPart part = from;
      TBE_DETAIL_TRY(make_room(parts_.size(), from.header, part));
      part.entries.prefetched = from.entries.prefetched;
      TBE_DETAIL_TRY(device.run(*layout_, CopyKeptCall{&from, &part}));
      parts_.push_back(part);
    }
    sum_.functions = others.functions;
    count_ = count;
    if constexpr (!Device::on_host) {
      TBE_DETAIL_TRY(make_room(parts_.size(), header, merged_));
      TBE_DETAIL_TRY(plan(merged_));
      sum_.merged = &merged_;
    }
    return hold(device);
  }

  /// Follows the last call that has changed it.
  Status hold(const Device& device) {
    TBE_DETAIL_TRY(changed_.record(device, no_capture));
    sum_.parts = parts_;
    is_held = true;
    return {};
  }

  /// A graph that is replayed must find arrays, since the host cannot tell then whether anyone looks at them.
  Status expect_capture(GradientMemory& memory, const MemorySource& beside_captures) {
    if (was_written_) return {};
    source_ = beside_captures;
    TBE_DETAIL_TRY(is_held ? write_out(memory) : memory.fit(*layout_, most_entries_, 0, source_));
    was_written_ = true;
    return {};
  }

  Status write_out(GradientMemory& memory) override {
    const std::lock_guard<std::mutex> lock(writing_);
    if (!is_held) return {};
    if constexpr (Device::on_host) {
      TBE_DETAIL_TRY(write_on(Device(1).limited_to(isa_), memory));
    } else {
      const AtHome at_home(source_.home());
      const auto write = [&](const Device& device) {
        TBE_DETAIL_TRY(changed_.wait(device, no_capture));
        return write_on(device, memory);
      };
      TBE_DETAIL_TRY(Device::Queues::run_now(write));
    }
    is_held = false;
    was_written_ = true;
    return {};
  }

  /// On the CPU, those that the rows of a plan would take.
  static std::int64_t floats_of(const Layout& layout, Span<std::byte> storage, const Capacity& capacity) {
    Arena arena(storage);
    const cpu::PlanArrays plan(arena, layout, capacity);
    std::int64_t floats = 0;
    for (int table = 0; table < layout.table_count(); ++table)
      floats += std::int64_t{plan.tables[table].runs} * layout.table(table).dim;
    return floats;
  }

 private:
  static constexpr char own_kind = 0;

  Status make_room(std::size_t place, const PlanHeader& header, KeptPart& part) {
    using Arrays = std::conditional_t<Device::on_host, cpu::KeptArrays, gpu::KeptArrays>;
    const Layout& layout = *layout_;
    const std::int64_t ids = header.capacity.indices;
    const auto entries = max<std::int64_t>(most_entries_given(layout, ids), 1);
    if (storage_.size() <= place) storage_.resize(place + 1);
    parts_.reserve(place + 1);
    TBE_DETAIL_TRY(lay_out(storage_[place], {source_, "a sparse gradient"}, [&](Arena& arena) {
      part.plan = arena.take_bytes(Device().plan_bytes(layout, header.capacity));
      part.values = arena.take_bytes(bytes_for<Arrays>(layout, header.merges ? Capacity{} : header.capacity));
      if (Device::on_host && !layout.has_keys()) return;
      part.entries = take_entries(arena, layout, entries, /*is_compact=*/true);
      part.entries.values = {reinterpret_cast<float*>(nowhere()), 1, limits::weights, unwritten_stride};
    }));
    part.memory = storage_[place].bytes();
    part.header = header;
    most_entries_ = max(most_entries_, ids);
    return {};
  }

  Status write_on(const Device& device, GradientMemory& memory) {
    const Layout& layout = *layout_;
    const KeptPart& whole = sum_.whole();
    std::int64_t ids = Device::on_host ? 0 : most_entries_;
    std::int64_t floats = 0;
    if constexpr (Device::on_host) {
      for (const KeptPart& part : parts_) {
        ids += part.header.capacity.indices;
        floats += floats_of(layout, part.plan, part.header.capacity);
      }
    }
    // The owner may be gone, so a GPU gets a description with only the widths.
    TableInfo* tables = nullptr;
    FaultRecord* faults = nullptr;
    Span<std::byte> scratch;
    TBE_DETAIL_TRY(lay_out(scratch_, {source_, "scratch"}, [&](Arena& arena) {
      tables = arena.take<TableInfo>(Device::on_host ? 0 : layout.table_count());
      faults = arena.take<FaultRecord>(1);
      scratch = arena.take_bytes(
          device.scratch_bytes(layout, Device::on_host ? cpu::tile_capacity(layout) : whole.header.capacity));
    }));
    TBE_DETAIL_TRY(memory.fit(layout, ids, floats, source_));
    SparseGradient& result = memory.arrays();
    if constexpr (Device::on_host) {
      TBE_DETAIL_TRY(device.run(layout, WriteKeptCall{&sum_, result, scratch}));
      if (count_ != 0) *result.count = count_;
    } else {
      const auto width_of = [&](std::int64_t table) {
        TableInfo info{};
        info.dim = layout.table(static_cast<int>(table)).dim;
        return info;
      };
      TBE_DETAIL_TRY(upload_each(tables, layout.table_count(), width_of, device));
      TBE_DETAIL_TRY(clear_words(Span(faults, 1), device));
      const TableList list{tables, nullptr, nullptr, faults, nullptr, layout.table_count()};
      TBE_DETAIL_TRY(device.run(
          layout, StoreCall<float>{{list, whole.header, whole.plan, nullptr, scratch, &sum_}, {result, {}}}));
    }
    if (whole.entries.count == nullptr) return {};
    result.prefetched = whole.entries.prefetched;
    return device.run(ForEachCall<FinishEntries>{size_of(whole.entries.tables), {whole.entries, result, floats}});
  }

  std::optional<Layout> layout_;
  MemorySource source_;
  Isa isa_ = Isa::portable;
  std::vector<Buffer> storage_;
  Buffer scratch_;
  std::vector<KeptPart> parts_;
  KeptPart merged_;
  KeptSum sum_;
  std::int32_t count_ = 0;         // Without a list of entries: 0, or SparseGradient::not_finite.
  std::int64_t most_entries_ = 0;  // Of any gradient so far.
  typename QueuesOf<Device>::Fence changed_;
  std::mutex writing_;
  bool was_written_ = false;
};

TBE_DETAIL_NAMESPACE_END
