// A keyed table's part of a manifest, to and from JSON.
#pragma once

#include "manifest.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

// In the order of their enumerations.
inline constexpr std::array eviction_names{"lru", "lfu"};
inline constexpr std::array sampler_names{"uniform", "normal"};

struct SamplerField {
  using Member = float Sampler::*;  // nvcc would write it out with parentheses that GCC warns of.

  const char* name;
  Member member;
};

/// What follows from the others is saved too, since working it out again could change its last bit.
inline constexpr std::array<SamplerField, 7> sampler_fields{{{"low", &Sampler::low},
                                                             {"high", &Sampler::high},
                                                             {"mean", &Sampler::mean},
                                                             {"scale", &Sampler::scale},
                                                             {"below", &Sampler::below},
                                                             {"centred", &Sampler::centred},
                                                             {"within", &Sampler::within}}};

TBE_DETAIL_COLD inline JsonObject json_of(const Keys& keys, const SavedIndex& index) {
  const Sampler& sampler = Access::contents(keys.initial);
  JsonObject initial{{"kind", sampler_names[sampler.kind == Sampler::Kind::normal ? 1 : 0]}};
  for (const SamplerField& field : sampler_fields) initial[field.name] = sampler.*field.member;
  if (!sampler.is_chosen) initial["is_default"] = true;
  JsonObject json;
  json["initial"] = initial;
  json["admit_after"] = keys.admit_after;
  json["pending"] = keys.pending;
  json["eviction"] = eviction_names[keys.eviction == Eviction::lru ? 0 : 1];
  json["evict_after"] = keys.evict_after;
  json["rank"] = keys.rank;
  json["ranks"] = keys.ranks;
  json["held"] = index.counts.held;
  json["evicted"] = index.counts.evicted;
  json["refused"] = index.counts.refused;
  json["forgotten"] = index.counts.forgotten;
  json["evicted_peaks"] = std::vector<int>(index.evicted_peaks.begin(), index.evicted_peaks.end());
  json["plan_words"] = index.plan_words;
  json["clock"] = index.clock;
  json["sample_cursor"] = index.sample_cursor;
  json["sweep_cursor"] = index.sweep_cursor;
  json["pending_keys"] = index.pending_keys;
  json["erased_keys"] = index.erased_keys;
  if (index.has_buckets) json["has_buckets"] = true;
  if (index.lost_erased) json["lost_erased"] = true;
  return json;
}

TBE_DETAIL_COLD inline void parse_keys(const Field& field, SavedTable& table) {
  Keys& keys = table.keys.emplace();
  Sampler& sampler = Access::contents(keys.initial);
  sampler.kind = static_cast<Sampler::Kind>(field["initial"]["kind"].choice(sampler_names));
  for (const SamplerField& part : sampler_fields) sampler.*part.member = field["initial"][part.name].real();
  sampler.is_chosen = !field["initial"]["is_default"].exists() || !field["initial"]["is_default"].boolean();
  keys.admit_after = field["admit_after"].small_integer();
  keys.pending = field["pending"].integer();
  keys.eviction = static_cast<Eviction>(field["eviction"].choice(eviction_names));
  keys.evict_after = field["evict_after"].integer();
  keys.rank = field["rank"].small_integer();
  keys.ranks = field["ranks"].small_integer();
  SavedIndex& index = table.index;
  index.counts.held = field["held"].integer(0, table.rows);
  index.counts.evicted = field["evicted"].integer();
  index.counts.admitted = index.counts.held + index.counts.evicted;
  index.counts.refused = field["refused"].integer();
  index.clock = field["clock"].integer(0, UINT32_MAX);
  index.sample_cursor = field["sample_cursor"].integer(0, UINT32_MAX);
  index.sweep_cursor = field["sweep_cursor"].integer(0, UINT32_MAX);
  index.pending_keys = field["pending_keys"].integer();
  index.erased_keys = field["erased_keys"].integer();
  // The rest came with format version 3.
  if (field["forgotten"].exists()) index.counts.forgotten = field["forgotten"].integer();
  index.lost_erased = field["lost_erased"].exists() && field["lost_erased"].boolean();
  index.has_buckets = field["has_buckets"].exists() && field["has_buckets"].boolean();
  if (field["plan_words"].exists()) index.plan_words = field["plan_words"].integer();
  if (!field["evicted_peaks"].exists()) return;
  std::size_t slot = 0;
  for (const Field& peak : field["evicted_peaks"].elements()) {
    if (peak.expect(slot < index.evicted_peaks.size()))
      index.evicted_peaks[slot++] = static_cast<std::int32_t>(peak.integer(0, INT32_MAX));
  }
}

TBE_DETAIL_IO_NAMESPACE_END
