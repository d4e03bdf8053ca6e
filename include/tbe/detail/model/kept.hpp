// A GradientBuffer's gradient for as long as nobody looks at it: a plan and the output's gradient, in place of a row of
// floats for each distinct id. Norms, merges and steps give the same bits from either form.
#pragma once

#include "../../cpu/device.hpp"
#include "model.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Only the library's own CPU device is known to have the kernels.
template <class Device>
inline constexpr bool keeps_gradients = false;
template <class Tuning>
inline constexpr bool keeps_gradients<BasicCpu<Tuning>> = true;

template <class = void>
class KeptGradient final : public UnwrittenGradient {
 public:
  static KeptGradient* in(const GradientMemory& memory) { return static_cast<KeptGradient*>(memory.unwritten.get()); }

  /// That of a buffer, if it holds a gradient of this layout.
  static KeptGradient* held_in(const GradientMemory* memory, const Layout& layout) {
    KeptGradient* kept = memory == nullptr ? nullptr : in(*memory);
    return kept != nullptr && kept->is_held && kept->layout_->fingerprint() == layout.fingerprint() ? kept : nullptr;
  }

  /// Empties a buffer, and returns where it would keep its next gradient. That is null once it has been looked at,
  /// since its user is then likely to look again.
  template <class Device>
  static KeptGradient* open(GradientMemory& memory, const Layout& layout, const MemorySource& source,
                            const Device& device) {
    memory.forget();
    if (memory.unwritten == nullptr) memory.unwritten = std::make_unique<KeptGradient>();
    KeptGradient* kept = in(memory);
    if (kept->was_written_) return nullptr;
    kept->layout_ = layout;
    kept->source_ = source;
    kept->isa_ = device.isa();
    kept->write_ = [](const Layout& own, const WriteKeptCall& call, Isa isa) {
      return Device(1).limited_to(isa).run(own, call);
    };
    kept->parts_.clear();
    kept->count = 0;
    kept->sum = {};
    return kept;
  }

  /// Lets a batch be planned straight into the buffer.
  Status lend(Plan& plan, const Capacity& capacity) {
    KeptPart part;
    TBE_DETAIL_TRY(make_room(0, capacity, part));
    plan = Plan(part.plan);
    return {};
  }

  template <class grad_t, class Device>
  Status keep(Reduction<grad_t> reduction, const Device& device) {
    KeptPart part;
    TBE_DETAIL_TRY(make_room(0, reduction.plan.capacity, part));
    part.scaled = reduction.plan.scaled;
    if (reduction.plan_storage.data() != part.plan.data())
      copy_plan({reduction.plan_storage, {}, part.capacity, part.scaled}, part);
    reduction.plan_storage = part.plan;
    parts_.push_back(part);
    TBE_DETAIL_TRY(device.run(*layout_, KeepCall<grad_t>{reduction, &part, &sum.functions}));
    sum.parts = parts_;
    is_held = true;
    return {};
  }

  /// Becomes a copy of the sum of other gradients.
  Status keep(const KeptSum& others, std::int32_t their_count) {
    for (const KeptPart& from : others.parts) {
      KeptPart part = from;
      TBE_DETAIL_TRY(make_room(parts_.size(), from.capacity, part));
      copy_plan(from, part);
      const cpu::KeptArrays source = arrays_of(from);
      const cpu::KeptArrays target = arrays_of(part);
      const int tables = layout_->table_count();
      std::copy_n(source.first_element, tables + 1, target.first_element);
      std::copy_n(source.piece_sums, from.capacity.indices, target.piece_sums);
      std::copy_n(source.values, source.first_element[tables], target.values);
      parts_.push_back(part);
    }
    sum = {parts_, others.factor, /*is_list=*/false, /*is_finite=*/false, others.functions};
    count = their_count;
    is_held = true;
    return {};
  }

  Status write_out(GradientMemory& memory) override {
    const std::lock_guard<std::mutex> lock(writing_);
    if (!is_held) return {};
    std::int64_t ids = 0;
    std::int64_t floats = 0;
    for (const KeptPart& part : parts_) {
      ids += part.capacity.indices;
      floats += floats_of(*layout_, part.plan, part.capacity);
    }
    Buffer scratch;
    TBE_DETAIL_TRY(scratch.reserve(cpu::scratch_bytes(*layout_, cpu::tile_capacity(*layout_), 1), source_, "scratch"));
    TBE_DETAIL_TRY(memory.fit(*layout_, ids, floats, source_));
    TBE_DETAIL_TRY(write_(*layout_, {&sum, memory.arrays(), scratch.bytes()}, isa_));
    if (count != 0) *memory.arrays().count = count;
    storage_.clear();
    is_held = false;
    was_written_ = true;
    return {};
  }

  /// Those that the rows of a plan would take.
  static std::int64_t floats_of(const Layout& layout, Span<std::byte> storage, const Capacity& capacity) {
    Arena arena(storage);
    const cpu::PlanArrays plan(arena, layout, capacity);
    std::int64_t floats = 0;
    for (int table = 0; table < layout.table_count(); ++table)
      floats += std::int64_t{plan.tables[table].runs} * layout.table(table).dim;
    return floats;
  }

  KeptSum sum;
  std::int32_t count = 0;  // Or SparseGradient::not_finite.

 private:
  struct Storage {
    Buffer plan;
    Buffer values;
  };

  Status make_room(std::size_t place, const Capacity& capacity, KeptPart& part) {
    if (storage_.size() <= place) storage_.resize(place + 1);
    parts_.reserve(place + 1);
    Storage& own = storage_[place];
    TBE_DETAIL_TRY(own.plan.reserve(cpu::plan_bytes(*layout_, capacity), source_, "a sparse gradient"));
    TBE_DETAIL_TRY(own.values.reserve(bytes_for<cpu::KeptArrays>(*layout_, capacity), source_, "a sparse gradient"));
    part.plan = own.plan.bytes();
    part.values = own.values.bytes();
    part.capacity = capacity;
    return {};
  }

  cpu::KeptArrays arrays_of(const KeptPart& part) const {
    Arena arena(part.values);
    return {arena, *layout_, part.capacity};
  }

  void copy_plan(const KeptPart& from, const KeptPart& to) const {
    Arena from_arena(from.plan);
    Arena to_arena(to.plan);
    const cpu::PlanArrays source(from_arena, *layout_, from.capacity);
    const cpu::PlanArrays target(to_arena, *layout_, from.capacity);
    std::copy_n(source.features, layout_->feature_count() + 1, target.features);
    for (int table = 0; table < layout_->table_count(); ++table) {
      const cpu::TablePlan own = target.tables[table] = source.tables[table];
      std::copy_n(source.runs + own.first_entry, own.runs, target.runs + own.first_entry);
      std::copy_n(source.order + own.first_entry, own.entries, target.order + own.first_entry);
      if (from.scaled && !own.is_summed)
        std::copy_n(source.terms + own.first_entry, own.entries, target.terms + own.first_entry);
    }
  }

  std::optional<Layout> layout_;
  MemorySource source_;
  Isa isa_ = Isa::portable;
  Status (*write_)(const Layout&, const WriteKeptCall&, Isa) = nullptr;
  std::vector<Storage> storage_;
  std::vector<KeptPart> parts_;
  std::mutex writing_;
  bool was_written_ = false;
};

/// The gradients that a call was given, either as one kept sum or as arrays.
template <class = void>
class GivenGradients {
 public:
  explicit GivenGradients(const GradientArguments& given) : views_(given.views), entries_(given.entries()) {}

  Status check_apart_from(GradientMemory& result) const {
    for (const ListedGradient& own : entries_) {
      if (own.buffer == &result) return invalid("a merge cannot write to one of its own gradients");
      TBE_DETAIL_TRY(check_apart({&own.view, 1}, result.arrays()));
    }
    return check_apart(views_, result.arrays());
  }

  /// Null unless all are kept, and their parts can be added up in one order with the bits of their own sums.
  const KeptSum* as_kept(const Layout& layout) {
    std::size_t parts = 0;
    for (const ListedGradient& entry : entries_) {
      const KeptGradient<>* kept = KeptGradient<>::held_in(entry.buffer, layout);
      if (kept == nullptr) return nullptr;
      count = min(count, kept->count);
      if (entries_.size() == 1) return &kept->sum;
      const KeptSum& own = kept->sum;
      const bool is_plain = own.parts.size() == 1 && (own.factor == 1 || own.parts[0].factor == 1);
      if (!is_plain && (parts != 0 || own.factor != 1)) return nullptr;
      if (size_of(own.parts) + static_cast<std::int64_t>(parts) > most_parts(layout)) return nullptr;
      for (const KeptPart& part : own.parts) (parts_[parts++] = part).factor *= own.factor;
      sum_ = {{parts_.data(), parts}, 1, /*is_list=*/true, /*is_finite=*/false, own.functions};
    }
    return parts == 0 ? nullptr : &sum_;
  }

  /// Writes out those that are kept, and returns `use(arrays)`.
  template <class Use>
  Status with_arrays(const Use& use) const {
    if (entries_.empty()) return use(views_);
    std::array<SparseGradient, KeptSum::most_parts> few;
    std::vector<SparseGradient> many(entries_.size() > few.size() ? entries_.size() : 0);
    const Span arrays(many.empty() ? few.data() : many.data(), entries_.size());
    for (std::size_t place = 0; place < arrays.size(); ++place)
      TBE_DETAIL_TRY(entries_[place].as_arrays(arrays[place]));
    return use(Span<const SparseGradient>(arrays));
  }

  std::int32_t count = 0;  // Of the kept sum.

 private:
  /// A tile must hold a row of each.
  static std::int64_t most_parts(const Layout& layout) {
    return min<std::int64_t>(KeptSum::most_parts, cpu::RunTile::runs_of_width(max(layout.max_dim(), 1)));
  }

  Span<const SparseGradient> views_;
  Span<const ListedGradient> entries_;
  KeptSum sum_;
  std::array<KeptPart, KeptSum::most_parts> parts_;
};

/// The owner's calls on gradients that are kept. Each sets `done` unless the gradients must be written out instead.
template <class Device, class ModelDevice>
struct KeptCalls {
  Model<ModelDevice>& model;
  Lease<ModelDevice>& lease;
  const Device& device;
  bool done = false;
  KeptGradient<>* opened = nullptr;

  const Layout& layout() const { return model.tables().layout; }

  /// Before a batch is planned. Keys and Max depend on the tables as they are now, so theirs are written out at once.
  Status open(Work& work, GradientMemory& memory) {
    const Capacity& capacity = work.batch.capacity;
    if (layout().has_keys() || capacity.max_pooled_dim != 0 || capacity.bags == 0) return {};
    opened = KeptGradient<>::open(memory, layout(), model.source(), device);
    return opened == nullptr || work.is_planned || !memory.is_padded() ? Status{} : opened->lend(work.plan, capacity);
  }

  template <class grad_t>
  Status keep(const Reduction<grad_t>& sum, const GradientMemory& memory) {
    if (opened == nullptr) return {};
    const Capacity& capacity = sum.plan.capacity;
    const std::int64_t floats = KeptGradient<>::floats_of(layout(), sum.plan_storage, capacity);
    done = memory.keeps(capacity.output_elements + capacity.indices, floats);
    return done ? opened->keep(sum, device) : Status{};
  }

  Status merge(GivenGradients<>& given, GradientMemory& result) {
    const KeptSum* sum = result.is_padded() ? given.as_kept(layout()) : nullptr;
    KeptGradient<>* kept = sum == nullptr ? nullptr : KeptGradient<>::open(result, layout(), model.source(), device);
    done = kept != nullptr;
    return done ? kept->keep(*sum, given.count) : Status{};
  }

  Status plan_apply(GivenGradients<>& given, Reduction<float>& sum) {
    sum.kept = given.as_kept(layout());
    done = sum.kept != nullptr;
    if (!done) return {};
    sum.tables = model.tables().list;
    sum.plan.merges = true;
    TBE_DETAIL_TRY(scratch(0, sum.scratch));
    if (given.count == SparseGradient::not_finite) sum.tables.step->skip = 1;
    return {};
  }

  Status norm(const ListedGradient& gradient, NormCall call) {
    KeptGradient<>* kept = KeptGradient<>::held_in(gradient.buffer, layout());
    // A sum has room for one factor.
    if (kept == nullptr || (call.result == nullptr && kept->sum.factor != 1)) return {};
    double factor = 1;
    Span<std::byte> memory;
    TBE_DETAIL_TRY(scratch(NormCall::scratch_bytes, memory));
    call.gradient.count = &kept->count;
    call.kept = &kept->sum;
    call.kept_factor = &factor;
    call.kept_scratch = {memory.data() + NormCall::scratch_bytes, memory.size() - NormCall::scratch_bytes};
    TBE_DETAIL_TRY(stages::norm(model.tables(), call, memory, device));
    done = factor >= 0x1p-126;
    if (done) kept->sum.factor *= static_cast<float>(factor);
    return {};
  }

 private:
  Status scratch(std::size_t more, Span<std::byte>& memory) const {
    return model.scratch(more + device.scratch_bytes(layout(), cpu::tile_capacity(layout())), lease, memory);
  }
};

TBE_DETAIL_NAMESPACE_END
