// An owner's calls on gradients, which work on them as they are kept where they can, and otherwise on their arrays.
#pragma once

#include "kept.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// It serves one call, whose reduction may refer to it.
template <class Device, class ModelDevice>
class GradientCalls {
 public:
  GradientCalls(Model<ModelDevice>& model, Lease<ModelDevice>& lease, const Device& device)
      : model_(model), lease_(lease), device_(device) {}

  /// Before a batch is planned. Max depends on the tables as they are now, so its gradient is written out at once. A
  /// GPU cannot weigh the two forms for each batch, so it leaves out those that are seldom smaller when kept.
  Status open(Work& work, GradientMemory& memory, [[maybe_unused]] bool is_pooled) {
    memory.forget();
    if constexpr (keeps) {
      const Capacity& capacity = work.batch.capacity;
      TBE_DETAIL_TRY(expect_capture(&memory));
      if (capacity.max_pooled_dim != 0 || capacity.bags == 0 || lease_.is_captured()) return {};
      if (!Device::on_host && !(is_pooled && memory.is_padded())) return {};
      // Such rows are no larger than the plan and the list of keys that would stand for them, and quicker to read.
      if (Device::on_host && layout().has_keys() && layout().max_dim() <= 16) return {};
      opened_ = Kept::open(memory, layout(), model_.source(), device_);
      if (opened_ != nullptr && !work.is_planned && memory.is_padded()) return opened_->lend(work.plan, capacity);
    }
    return {};
  }

  template <class grad_t>
  Status store(const Work& work, const Reduction<grad_t>& sum, GradientMemory& memory) {
    const auto name = [&](SparseGradient& entries) { return model_.name_gradient(work, entries, lease_); };
    if constexpr (keeps) {
      const Capacity& sizes = sum.plan.capacity;
      if (opened_ != nullptr &&
          (memory.is_padded() ||
           memory.keeps(sizes.output_elements + sizes.indices, Kept::floats_of(layout(), sum.plan_storage, sizes))))
        return opened_->keep(sum, device_, name);
    }
    TBE_DETAIL_TRY(memory.fit_plan(model_.tables(), work.plan, work.scratch, model_.source(), device_));
    TBE_DETAIL_TRY(stages::store(model_.tables(), sum, memory.arrays(), device_));
    return name(memory.arrays());
  }

  Status merge(const GradientArguments& given, GradientMemory& result) {
    result.forget();
    if constexpr (keeps) {
      TBE_DETAIL_TRY(expect_capture(&result));
      // The keys of a sum are numbered anew, so its rows are written out.
      const bool stays = !layout().has_keys() && result.is_padded() && add_up_kept(given);
      if (Kept* kept = stays ? Kept::open(result, layout(), model_.source(), device_) : nullptr; kept != nullptr) {
        const auto plan = [&](KeptPart& merged) { return model_.merge(lists(), merged.entries, merged.plan, lease_); };
        return kept->keep(sum_, merge_header<Device>(layout(), lists()), count_, device_, plan);
      }
    }
    return with_summands(given, [&](const Summands& summands) {
      TBE_DETAIL_TRY(result.fit_sum(layout(), summands, model_.source()));
      return model_.merge(summands, result.arrays(), {}, lease_);
    });
  }

  Status to_dense(const GradientArguments& given, Span<float> dense) {
    return with_summands(given, [&](const Summands& summands) { return model_.to_dense(summands, dense, lease_); });
  }

  Status plan_apply(const GradientArguments& given, Reduction<float>& sum) {
    if constexpr (keeps) {
      // Without keys, one gradient has its plan already, and the CPU merges the plans of several as it goes.
      Kept* alone = given.entries().size() == 1 ? held(given.entries()[0]) : nullptr;
      if (!layout().has_keys() && (alone != nullptr || (Device::on_host && add_up_kept(given)))) {
        const SparseGradient entries = alone != nullptr ? alone->entries() : SparseGradient{};
        const KeptSum& kept = alone != nullptr ? alone->sum() : sum_;
        TBE_DETAIL_TRY(guard(given));
        TBE_DETAIL_TRY(model_.plan_apply({{&entries, 1}, &kept}, /*has_plan=*/true, sum, lease_));
        sum = {model_.tables().list, kept.whole().header, kept.whole().plan, nullptr, sum.scratch, &kept};
        if (!Device::on_host)
          return model_.scratch(device_.scratch_bytes(layout(), sum.plan.capacity), lease_, sum.scratch);
        sum.plan = merge_header<Device>(layout(), {{}, &kept});
        sum.plan_storage = {};
        return {};
      }
    }
    return with_summands(given, [&](const Summands& summands) {
      if (summands.kept != nullptr) TBE_DETAIL_TRY(guard(given));
      return model_.plan_apply(summands, /*has_plan=*/false, sum, lease_);
    });
  }

  Status norm(const ListedGradient& gradient, NormCall call) {
    if constexpr (keeps) {
      const bool clips = call.result == nullptr;
      if (Kept* kept = held(gradient); kept != nullptr && !(clips && kept->factor() != 1)) {
        double factor = Device::on_host ? 1 : NAN;
        call.kept_factor = &factor;
        TBE_DETAIL_TRY(norm_of(*kept, call));
        // A factor that no float can hold is left to the arrays.
        if (!(factor < 0x1p-126)) {
          if (clips) kept->factor() = static_cast<float>(factor);
          return clips ? kept->hold(device_) : Status{};
        }
      }
    }
    TBE_DETAIL_TRY(arrays_of(gradient, call.gradient));
    return model_.norm(call, lease_);
  }

 private:
  using Kept = KeptGradient<Device>;
  static constexpr bool keeps = is_library_device<Device>;

  const Layout& layout() const { return model_.tables().layout; }
  Summands lists() const { return {{lists_.data(), sum_.parts.size()}, &sum_}; }

  Kept* held(const ListedGradient& gradient) const {
    return lease_.is_captured() ? nullptr : Kept::held_in(gradient.buffer, layout(), model_.source());
  }

  Status expect_capture([[maybe_unused]] GradientMemory* memory) const {
    if constexpr (keeps && has_queues<Device>) {
      if (Kept* kept = Kept::in(memory); kept != nullptr && lease_.is_captured())
        return kept->expect_capture(*memory, model_.lender().graphs->source);
    }
    return {};
  }

  Status arrays_of(const ListedGradient& gradient, SparseGradient& arrays) const {
    TBE_DETAIL_TRY(expect_capture(gradient.buffer));
    if (gradient.buffer != nullptr) TBE_DETAIL_TRY(gradient.buffer->write_out());
    arrays = gradient.buffer != nullptr ? gradient.buffer->arrays() : gradient.view;
    return {};
  }

  /// False unless all are kept, and their parts can be added up in one order with the bits of their own sums.
  bool add_up_kept(const GradientArguments& given) {
    // A tile of the CPU must hold a row of each.
    const auto in_tile = static_cast<std::size_t>(cpu::RunTile::runs_of_width(max(layout().max_dim(), 1)));
    const auto most = min<std::size_t>(KeptSum::most_parts, Device::on_host ? in_tile : SIZE_MAX);
    std::size_t count = 0;
    for (const ListedGradient& gradient : given.entries()) {
      Kept* kept = held(gradient);
      if (kept == nullptr) return false;
      const KeptSum& own = kept->sum();
      if (own.factor != 1 || (own.parts.size() > 1 && count != 0) || count + own.parts.size() > most) return false;
      if (Device::on_host) count_ = min(count_, *kept->entries().count);
      for (const KeptPart& part : own.parts) lists_[count] = part.entries, parts_[count++] = part;
      sum_ = {{parts_.data(), count}, own.functions};
    }
    return count != 0;
  }

  /// Returns `use(summands)`, and first writes out the gradients unless all have lists of entries.
  template <class Use>
  Status with_summands(const GradientArguments& given, const Use& use) {
    const Span<const ListedGradient> entries = given.entries();
    if (entries.empty()) return use(given.views);
    if constexpr (keeps) {
      if (add_up_kept(given) && lists_[0].count != nullptr) return use(lists());
    }
    std::vector<SparseGradient> many(entries.size() > lists_.size() ? entries.size() : 0);
    const Span arrays(many.empty() ? lists_.data() : many.data(), entries.size());
    for (std::size_t place = 0; place < arrays.size(); ++place)
      TBE_DETAIL_TRY(arrays_of(entries[place], arrays[place]));
    return use(Span<const SparseGradient>(arrays));
  }

  /// Makes the step a skipped one if a kept gradient is marked as not finite, or the guard finds it so.
  Status guard([[maybe_unused]] const GradientArguments& given) {
    if constexpr (keeps) {
      NormCall call{};
      call.guards = true;
      for (const ListedGradient& gradient : given.entries()) TBE_DETAIL_TRY(norm_of(*held(gradient), call));
    }
    return {};
  }

  Status norm_of(Kept& kept, NormCall call) {
    Span<std::byte> memory;
    const std::size_t tiles = Device::on_host ? device_.scratch_bytes(layout(), cpu::tile_capacity(layout())) : 0;
    TBE_DETAIL_TRY(model_.scratch(NormCall::scratch_bytes + tiles, lease_, memory));
    call.gradient = kept.entries();
    call.kept = &kept.sum();
    call.kept_scratch = {memory.data() + NormCall::scratch_bytes, memory.size() - NormCall::scratch_bytes};
    return stages::norm(model_.tables(), call, memory, device_);
  }

  Model<ModelDevice>& model_;
  Lease<ModelDevice>& lease_;
  const Device& device_;
  Kept* opened_ = nullptr;
  KeptSum sum_;
  std::int32_t count_ = 0;
  std::array<KeptPart, KeptSum::most_parts> parts_;
  std::array<SparseGradient, KeptSum::most_parts> lists_;
};

TBE_DETAIL_NAMESPACE_END
