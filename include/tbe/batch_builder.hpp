// From samples, which a program has one at a time, to a batch, which is ordered by feature.
#pragma once

#include "core/batch.hpp"
#include "detail/base/access.hpp"
#include "detail/base/exceptions.hpp"
#include "error.hpp"

TBE_NAMESPACE_BEGIN

/// Collects bags in any order of the features, and lays them out as a Batch in host memory. It keeps its memory, so a
/// builder that is used again allocates only for a larger batch. One thread uses it at a time.
template <class index_t>
class TBE_DETAIL_ERROR_ABI BatchBuilder {
 public:
  /// @param layout That of the owner which is to take the batches.
  /// @param keeps_last Whether a Sequence with more ids than its `max_length` keeps the last ones. Otherwise the lookup
  ///   refuses such a batch.
  explicit BatchBuilder(const Layout& layout, bool keeps_last = true)
      : layout_(layout), keeps_last_(keeps_last), features_(static_cast<std::size_t>(layout.feature_count())) {}

  /// Appends one bag to those of a feature.
  /// @param feature Its place in the layout. `Layout::find_feature` finds that by name.
  /// @param ids The bag, which is copied.
  /// @param weights Optional: one for each id. If any bag of a batch has weights, the others count as having ones.
  /// @throws Error If there is no such feature, the weights are not as many as the ids, or memory runs out. The builder
  ///   then stays as it was.
  void add(int feature, Span<const index_t> ids, Span<const float> weights = {}) {
    check(try_add(feature, ids, weights));
  }
  /// The same for a bag of one id.
  template <class Id, std::enable_if_t<std::is_integral_v<Id>, int> = 0>
  void add(int feature, Id id) {
    static_assert(sizeof(Id) <= sizeof(index_t), "tbe: this id may not fit index_t");
    const auto own = static_cast<index_t>(id);
    add(feature, {&own, 1});
  }
  Status try_add(int feature, Span<const index_t> ids, Span<const float> weights = {}) {
    TBE_DETAIL_TRY(layout_.status());
    TBE_DETAIL_TRY(detail::check_feature_number(layout_, feature));
    if (!weights.empty() && weights.size() != ids.size())
      return detail::invalid("a bag of feature {} has {} ids, but {} weights", feature, ids.size(), weights.size());
    const auto longest = static_cast<std::size_t>(Span(detail::body_of(layout_).features)[feature].pooling.max_length);
    const std::size_t dropped = keeps_last_ && longest != 0 && ids.size() > longest ? ids.size() - longest : 0;
    Bags& own = Span(features_)[feature];
    const std::size_t before = own.ends.empty() ? 0 : own.ends.back();
    return detail::without_throwing([&] {
      // Only the last line makes the bag count, so the first two undo one that ran out of memory.
      own.ids.resize(before);
      own.weights.resize(detail::min(own.weights.size(), before));
      own.ids.insert(own.ids.end(), ids.begin() + dropped, ids.end());
      if (!weights.empty()) {
        own.weights.resize(before, 1);
        own.weights.insert(own.weights.end(), weights.begin() + dropped, weights.end());
      }
      own.ends.push_back(own.ids.size());
      return Status();
    });
  }

  /// Ends a sample of a fixed batch: each feature that was given no bag for it gets an empty one.
  /// @throws Error If a feature was given more than one, or memory runs out.
  void end_sample() { check(try_end_sample()); }
  Status try_end_sample() {
    TBE_DETAIL_TRY(expect_bags(samples_, samples_ + 1));
    for (int feature = 0; feature < layout_.feature_count(); ++feature)
      if (Span(features_)[feature].ends.size() == samples_) TBE_DETAIL_TRY(try_add(feature, {}));
    ++samples_;
    return {};
  }

  /// The fixed batch of the bags so far. It views the builder, until that is asked for another.
  /// @throws Error If the features have different numbers of bags, or memory runs out.
  Batch<index_t> batch() {
    Batch<index_t> result;
    check(try_batch(result));
    return result;
  }
  Status try_batch(Batch<index_t>& result) {
    if (!features_.empty()) TBE_DETAIL_TRY(expect_bags(features_[0].ends.size(), features_[0].ends.size()));
    return lay_out(result, false);
  }

  /// The same as a variable batch, in which each feature has as many samples as it was given bags.
  Batch<index_t> variable_batch() {
    Batch<index_t> result;
    check(try_variable_batch(result));
    return result;
  }
  Status try_variable_batch(Batch<index_t>& result) { return lay_out(result, true); }

  /// Starts the next batch.
  void clear() {
    for (Bags& own : features_) own.ends.clear();
    samples_ = 0;
  }

 private:
  struct Bags {
    std::vector<index_t> ids;
    std::vector<float> weights;  // Those after the last are ones.
    std::vector<std::size_t> ends;
  };

  Status expect_bags(std::size_t least, std::size_t most) const {
    for (std::size_t feature = 0; feature < features_.size(); ++feature)
      if (const std::size_t bags = features_[feature].ends.size(); bags < least || bags > most)
        return detail::invalid("feature {} has {} bags, but the fixed batch has {} samples", feature, bags, most);
    return {};
  }

  Status lay_out(Batch<index_t>& result, bool is_variable) {
    TBE_DETAIL_TRY(layout_.status());
    return detail::without_throwing([&] {
      ids_.clear();
      weights_.clear();
      sizes_.clear();
      offsets_.assign(1, 0);
      for (const Bags& own : features_) {
        const std::size_t count = own.ends.empty() ? 0 : own.ends.back();
        for (const std::size_t end : own.ends) offsets_.push_back(static_cast<std::int64_t>(ids_.size() + end));
        if (const std::size_t weighted = detail::min(own.weights.size(), count); weighted != 0) {
          weights_.resize(ids_.size(), 1);
          weights_.insert(weights_.end(), own.weights.data(), own.weights.data() + weighted);
        }
        ids_.insert(ids_.end(), own.ids.data(), own.ids.data() + count);
        sizes_.push_back(detail::saturate<std::int32_t>(own.ends.size()));
      }
      if (!weights_.empty()) weights_.resize(ids_.size(), 1);
      result = {ids_, offsets_, weights_.empty() ? Span<const float>() : weights_};
      if (is_variable) result.batch_sizes = BatchSizes(sizes_);
      return Status();
    });
  }

  Layout layout_;
  bool keeps_last_;
  std::vector<Bags> features_;
  std::size_t samples_ = 0;
  std::vector<index_t> ids_;
  std::vector<std::int64_t> offsets_;
  std::vector<float> weights_;
  std::vector<std::int32_t> sizes_;
};

TBE_NAMESPACE_END
