// Trainers whose step has one feature that a plain step lacks.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <tbe/tbe.hpp>
#include <vector>

#include "typed_trainer.hpp"

namespace bench {

template <class Device>
using PlainTrainer = TypedTrainer<std::int64_t, float, float, tbe::RowwiseAdagrad, Device>;

/// Its backward clips the gradient by its norm over all tables. Every workload's norm is above the limit.
template <class Device, class Base = PlainTrainer<Device>>
class ClippingTrainer final : public Base {
 public:
  using Base::Base;

  void backward(int batch) override {
    this->bags_.sparse_backward(this->views_[batch], this->gradient_.span, sparse_);
    this->bags_.clip_by_norm(sparse_, tbe::NormClip{1e-3F});
    this->bags_.apply(sparse_);
  }

 private:
  tbe::GradientBuffer sparse_;
};

/// It takes each batch as two micro-batches, each with half of the samples.
template <class Device>
class AccumulatingTrainer final : public PlainTrainer<Device> {
 public:
  AccumulatingTrainer(const Setup& setup, const Device& device)
      : PlainTrainer<Device>(setup, device), halves_{{{this->workload, halves(0)}, {this->workload, halves(1)}}} {}

  void forward(int batch) override {
    for (const auto& half : halves_) this->bags_.forward(half[batch], part_of(this->output_.span, half[batch]));
  }

  void backward(int batch) override {
    for (std::size_t half = 0; half < 2; ++half) {
      const tbe::Batch<std::int64_t>& own = halves_[half][batch];
      this->bags_.sparse_backward(own, part_of(this->gradient_.span, own), sparse_[half]);
    }
    this->bags_.apply({sparse_[0], sparse_[1]});
  }

 private:
  tbe::Span<float> part_of(tbe::Span<float> values, const tbe::Batch<std::int64_t>& half) const {
    return {values.data(), this->bags_.output_shape(half).size()};
  }

  /// The even or the odd samples of every batch.
  std::vector<HostBatch> halves(std::size_t parity) const {
    std::vector<HostBatch> result;
    for (const HostBatch& whole : this->batches) {
      HostBatch& half = result.emplace_back(HostBatch{{}, {0}});
      for (std::size_t bag = parity; bag + 1 < whole.offsets.size(); bag += 2) {
        const auto ids = whole.indices.begin();
        half.indices.insert(half.indices.end(), ids + whole.offsets[bag], ids + whole.offsets[bag + 1]);
        half.offsets.push_back(static_cast<std::int64_t>(half.indices.size()));
      }
    }
    return result;
  }

  std::array<DeviceBatches<std::int64_t, Device>, 2> halves_;
  std::array<tbe::GradientBuffer, 2> sparse_;
};

template <class Device>
class LossScalingTrainer final : public PlainTrainer<Device> {
 public:
  using PlainTrainer<Device>::PlainTrainer;

  void backward(int batch) override {
    this->bags_.skip_if_not_finite(this->gradient_.span);
    PlainTrainer<Device>::backward(batch);
  }
};

template <class Device>
class WeightedTrainer final : public PlainTrainer<Device> {
 public:
  WeightedTrainer(const Setup& setup, const Device& device)
      : PlainTrainer<Device>(setup, device), weights_(most_ids(this->batches), Trainer::gradient_at) {}

  void forward(int batch) override { this->bags_.forward(weighted(batch), this->output_.span); }
  void backward(int batch) override { this->bags_.backward(weighted(batch), this->gradient_.span); }

 private:
  tbe::Batch<std::int64_t> weighted(int number) const {
    tbe::Batch<std::int64_t> batch = this->views_[number];
    batch.weights = {weights_.span.data(), batch.indices.size()};
    return batch;
  }

  DeviceArray<float, Device> weights_;
};

/// It calls `tbe::ops` on the owner's tables, as a framework would on its own.
template <class Device>
class OpsTrainer final : public PlainTrainer<Device> {
 public:
  OpsTrainer(const Setup& setup, const Device& device)
      : PlainTrainer<Device>(setup, device),
        plan_(tbe::ops::plan_bytes(this->bags_.layout(), largest(), device), nothing),
        scratch_(tbe::ops::scratch_bytes(this->bags_.layout(), largest(), device), nothing) {}

  void forward(int batch) override {
    const auto& bags = this->bags_;
    tbe::check(tbe::ops::forward<tbe::Sum>(bags.tables(), this->views_[batch], this->output_.span, bags.device()));
  }

  void backward(int batch) override {
    const auto& bags = this->bags_;
    tbe::Plan plan(plan_.span);
    tbe::check(tbe::ops::plan<tbe::Sum>(bags.tables(), this->views_[batch], plan, scratch_.span, bags.device()));
    tbe::check(
        tbe::ops::backward(bags.tables(), plan, this->gradient_.span, bags.optimizer(), scratch_.span, bags.device()));
  }

 private:
  static std::byte nothing(std::size_t /*place*/) { return {}; }

  tbe::Capacity largest() const {
    tbe::Capacity capacity;
    tbe::check(tbe::ops::capacity_of<tbe::Sum>(this->bags_.layout(), this->views_[0], capacity));
    capacity.indices = static_cast<std::int64_t>(most_ids(this->batches));
    return capacity;
  }

  DeviceArray<std::byte, Device> plan_;
  DeviceArray<std::byte, Device> scratch_;
};

/// Its forward is a `gather_rows` of the batch's ids, in tables of one width.
template <class Base, class Device>
class Gathering final : public Base {
 public:
  Gathering(const Setup& setup, const Device& device)
      : Base(setup, device), rows_(largest_sequence(this->workload, this->batches), [](std::size_t) { return 0; }) {
    const auto samples = static_cast<std::size_t>(this->workload.features[0].batch_size);
    for (const HostBatch& batch : this->batches) {
      std::size_t bag = 0;
      tables_.emplace_back(batch.indices.size(), [&](std::size_t position) {
        while (batch.offsets[bag + 1] <= static_cast<std::int64_t>(position)) ++bag;
        return bag / samples;
      });
    }
  }

  void forward(int batch) override {
    const tbe::RowIds<std::int64_t> ids{tables_[static_cast<std::size_t>(batch % batch_count)].span,
                                        this->views_.indices(batch)};
    const auto dim = static_cast<std::size_t>(this->workload.features[0].dim);
    this->bags_.gather_rows(ids, tbe::Span(rows_.span.data(), ids.rows.size() * dim));
  }

 private:
  DeviceArray<float, Device> rows_;
  std::deque<DeviceArray<std::int32_t, Device>> tables_;
};

}  // namespace bench
