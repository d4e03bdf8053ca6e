// A manifest to and from a file's metadata. docs/checkpoints.md specifies the format, and released keys never change.
#pragma once

#include "../../ops/backward.hpp"
#include "../../policies/detail/absence.hpp"
#include "json_form.hpp"
#include "manifest.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

inline constexpr const char* manifest_key = "tbe";

inline constexpr std::int64_t most_settings = 1000;
/// Each table gets a copy of the file's optimizer. This bounds them all, or a small header could ask for gigabytes.
inline constexpr std::int64_t most_optimizer_bytes = 24'000'000;

TBE_DETAIL_COLD inline void describe(const JsonForm& form, StepRecord& record) {
  form.integer("step", record.step, 0, std::int64_t{1} << 62);
  form.hex("seed", record.seed);
  form.real("lr", record.lr);
  form.real("gradient_scale", record.gradient_scale);
  form.real("max_gradient", record.max_gradient);
  form.choice("rounding", record.rounding, {"stochastic", "nearest"});
  form.boolean("skip", record.skip);
  form.integer("skipped_steps", record.skipped_steps);
  form.optional().boolean("guard", record.guard);
  form.optional().integer("skipped_rows", record.skipped_rows);
  form.optional().real("max_counter", record.max_counter);
  form.optional().boolean("allow_not_finite", record.allow_not_finite);
}

/// The key of the first saved member in which two records differ, or nothing.
TBE_DETAIL_COLD inline std::string first_difference(StepRecord ours, StepRecord theirs) {
  JsonObject one;
  JsonObject other;
  describe(JsonForm(one), ours);
  describe(JsonForm(other), theirs);
  for (const auto& [key, value] : one)
    if (value.text() != other[key].text()) return key;
  return "";
}

TBE_DETAIL_COLD inline void describe(const JsonForm& form, SavedOptimizer& optimizer) {
  if (form.reads()) optimizer = {};
  form.string("name", optimizer.tag);
  form.member("settings", optimizer.settings, [&](const Field& settings) {
    settings.each_member([&](const Field& setting) {
      if (settings.expect(size_of(optimizer.settings) < most_settings))
        optimizer.settings[setting.key()] = setting.real();
    });
  });
  form.objects("state", optimizer.slots, limits::state_slots, [](const JsonForm& own, SavedSlot& slot) {
    own.string("name", slot.name);
    own.boolean("per_weight", slot.per_weight);
  });
}

/// Roughly what a copy takes.
inline std::int64_t bytes_of(const SavedOptimizer& optimizer) {
  std::int64_t bytes = size_of(optimizer.tag);
  for (const auto& [name, value] : optimizer.settings) bytes += 64 + size_of(name);
  for (const SavedSlot& slot : optimizer.slots) bytes += size_of(slot.name);
  return bytes;
}

TBE_DETAIL_COLD inline void describe(const JsonForm& form, DecayClock& clock, const std::vector<SavedSlot>& slots) {
  DecayRule& rule = clock.rule;
  form.real("unit", clock.unit);
  form.real("pace", clock.pace);
  form.integer("slot", rule.slot);
  form.real("weight_decay", rule.weight_decay);
  form.real("lower_bound", rule.lower_bound);
  form.integer("start_iter", rule.start_iter, 0, INT64_MAX);
  auto origin = load_unaligned<std::uint64_t>(&clock.origin);
  form.hex("origin", origin);
  std::memcpy(&clock.origin, &origin, sizeof origin);
  form.expect("slot", rule.slot < size_of(slots) && !Span(slots)[rule.slot].per_weight);
}

/// A file without a clock has the steps themselves as its marks.
TBE_DETAIL_COLD inline void imply_clock(const StepRecord& record, SavedTable& table) {
  const std::vector<SavedSlot>& slots = table.optimizer.slots;
  if (table.optimizer.tag != "global_decay_adagrad" || slots.size() != 2 || slots[1].per_weight) return;
  std::map<std::string, float> settings = table.optimizer.settings;
  const auto start = static_cast<std::int64_t>(min(max(settings["start_iter"], 0.0F), 0x1p62F));
  table.step.decay.rule = {1, settings["weight_decay"], settings["lower_bound"], start};
  table.step.decay = clock_in_force(table.step, record.lr, record.step);
  table.marks_wrap = record.step > step_period;
}

/// What follows from the others is saved too, since working it out again could change its last bit.
TBE_DETAIL_COLD inline void describe(const JsonForm& form, Sampler& sampler) {
  form.choice("kind", sampler.kind, {"uniform", "normal"});
  form.real("low", sampler.low);
  form.real("high", sampler.high);
  form.real("mean", sampler.mean);
  form.real("scale", sampler.scale);
  form.real("below", sampler.below);
  form.real("centred", sampler.centred);
  form.real("within", sampler.within);
  bool is_default = !form.reads() && !sampler.is_chosen;
  form.flag("is_default", is_default);
  sampler.is_chosen = !is_default;
}

TBE_DETAIL_COLD inline void describe(const JsonForm& form, Keys& keys, SavedIndex& index, std::int64_t rows) {
  form.object("initial", [&](const JsonForm& own) { describe(own, Access::contents(keys.initial)); });
  form.integer("admit_after", keys.admit_after);
  form.integer("pending", keys.pending);
  form.choice("eviction", keys.eviction, {"lru", "lfu"});
  form.integer("evict_after", keys.evict_after);
  form.integer("rank", keys.rank);
  form.integer("ranks", keys.ranks);
  form.integer("held", index.counts.held, 0, rows);
  form.integer("evicted", index.counts.evicted);
  index.counts.admitted = index.counts.held + index.counts.evicted;
  form.integer("refused", index.counts.refused);
  form.integer("clock", index.clock, 0, UINT32_MAX);
  form.integer("sample_cursor", index.sample_cursor, 0, UINT32_MAX);
  form.integer("sweep_cursor", index.sweep_cursor, 0, UINT32_MAX);
  form.integer("pending_keys", index.pending_count);
  form.integer("erased_keys", index.erased_count);
  // The rest came with format version 3.
  form.optional().integer("forgotten", index.counts.forgotten);
  form.flag("lost_erased", index.lost_departed);
  form.flag("has_buckets", index.has_buckets);
  form.optional().integer("plan_words", index.plan_words);
  auto& peaks = index.evicted_peaks;
  std::size_t slot = 0;
  form.optional().array("evicted_peaks", std::vector(peaks.begin(), peaks.end()), [&](const Field& peak) {
    if (peak.expect(slot < peaks.size())) peaks[slot++] = peak.small_integer();
  });
}

TBE_DETAIL_COLD inline void describe(const JsonForm& form, SavedTable& table, const Manifest& file) {
  form.string("name", table.name);
  form.integer("id", table.id, 0, INT64_MAX);
  form.string("prefix", table.prefix);
  form.integer("dim", table.dim, 1, limits::dim);
  form.integer("first_row", table.first_row);
  form.integer("rows", table.rows, 0, limits::rows);
  form.integer("total_rows", table.total_rows, table.range().end);
  form.integer("padding_row", table.padding_row, no_row, table.rows - 1);
  form.choice("format", table.format, {"fp32", "fp16", "bf16", "fp8", "int8", "int4", "int2"});
  if (file.kind != FileKind::delta) form.flag("is_ahead", table.is_ahead);
  const auto pooling = [](const JsonForm& own, FeaturePooling& policy) {
    own.string("name", policy.name);
    if (policy.kind() == sequence_kind) own.integer("max_length", policy.max_length);
    if (policy.kind() == max_kind) own.boolean("ignore_weights", policy.ignores_weights);
  };
  form.optional(!table.poolings.empty()).objects("poolings", table.poolings, INT64_MAX, pooling);
  if (file.kind == FileKind::quantized) form.integer("remapping_bits", table.remapping_bits);
  form.expect("remapping_bits", !table.is_pruned() || table.remapping_bits == 32 || table.remapping_bits == 64);
  form.optional(table.keys.has_value()).object("keys", [&](const JsonForm& own) {
    if (form.expect("keys", !table.is_pruned()))
      describe(own, table.keys ? *table.keys : table.keys.emplace(), table.index, table.rows);
  });
  const bool may_be_fewer = file.kind == FileKind::delta || table.is_pruned() || table.keys;
  if (!may_be_fewer) table.stored_rows = table.rows;
  if (file.kind != FileKind::training || table.keys)
    form.integer("stored_rows", table.stored_rows, may_be_fewer ? 0 : table.rows, table.rows);
  if (file.kind != FileKind::training) return;

  form.expect("format", table.format <= RowFormat::bf16);
  form.real("rate_factor", table.step.rate_factor);
  form.boolean("frozen", table.step.frozen);
  if (form.reads()) table.optimizer = file.optimizer;
  const auto optimizer = [&](const JsonForm& own) { describe(own, table.optimizer); };
  form.optional(!(table.optimizer == file.optimizer)).object("optimizer", optimizer);
  const auto decay = [&](const JsonForm& own) { describe(own, table.step.decay, table.optimizer.slots); };
  form.optional(table.step.decay.rule.exists()).object("decay", decay);
  if (form.reads() && table.step.decay.rule.slot < 0) imply_clock(file.record, table);
}

TBE_DETAIL_COLD inline void describe(const JsonForm& form, Manifest& file) {
  form.choice("kind", file.kind, {"training", "quantized", "delta"});
  form.hex("version", file.version);
  form.optional().hex("history", file.identity);
  form.optional(file.kind != FileKind::training).integer("trainer_step", file.step, -1, std::int64_t{1} << 62);
  form.optional(file.writes != 0).integer("trainer_writes", file.writes, 0, std::int64_t{1} << 60);
  form.optional(file.unsent_until != 0).integer("unsent_until", file.unsent_until, 0, INT64_MAX);
  form.flag("one_pooling", file.has_one_pooling);
  form.array("features", file.features, [&](const Field& table) { file.features.push_back(table.small_integer()); });
  const auto add_name = [&](const Field& name) { file.feature_names.push_back(name.string()); };
  form.optional(!file.feature_names.empty()).array("feature_names", file.feature_names, add_name);
  if (file.kind == FileKind::training) {
    form.object("optimizer", [&](const JsonForm& own) { describe(own, file.optimizer); });
    form.object("step_record", [&](const JsonForm& own) { describe(own, file.record); });
    form.boolean("tracks_changes", file.tracks_changes);
    form.flag("lists_lag", file.lists_lag);
    form.flag("own_eviction_score", file.has_own_score);
  } else {
    form.object("fp8", [&](const JsonForm& own) {
      own.integer("exponent_bits", file.fp8.exponent_bits);
      own.integer("exponent_bias", file.fp8.exponent_bias);
    });
  }
  form.objects("tables", file.tables, most_optimizer_bytes / max<std::int64_t>(bytes_of(file.optimizer), 1),
               [&](const JsonForm& own, SavedTable& table) { describe(own, table, file); });
  if (file.kind == FileKind::quantized) form.integer("row_alignment", file.row_alignment);
  if (file.kind == FileKind::delta) form.hex("from_version", file.from_version);
}

inline Metadata metadata_of(Manifest& manifest) {
  JsonObject json;
  describe(JsonForm(json), manifest);
  return {{manifest_key, Json(json).text()}};
}

/// Returns "" or, to follow "its metadata", why it is refused.
TBE_DETAIL_COLD inline std::string read_manifest(const std::string& source, Manifest& manifest) {
  JsonDocument document;
  if (std::string cause = document.parse(source); !cause.empty()) return cause;
  std::string bad_key;
  describe(JsonForm(Field(document, bad_key)), manifest = {});
  return bad_key.empty() ? "" : "has no valid " + bad_key;
}

/// Holds a manifest to the rules of the owners.
TBE_DETAIL_COLD inline Status check_manifest(const Manifest& manifest) {
  TBE_DETAIL_TRY(manifest.layout().status());
  TBE_DETAIL_TRY(check_record(manifest.record));
  for (const SavedTable& table : manifest.tables) {
    for (const auto& [name, value] : table.optimizer.settings)
      if (!std::isfinite(value)) return invalid("a setting of the optimizer is not finite");
    TBE_DETAIL_TRY(check_record(table.step));
    TBE_DETAIL_TRY(check_encoding(manifest.encoding(table)));
  }
  return check_alignment(manifest.row_alignment);
}

/// Once it is open, it has every tensor that its manifest implies.
struct SavedFile : TensorReader {
  Manifest manifest;

  /// Before format version 3, `mark_published` could drop rows and leave no trace in a file.
  bool accounts_for_rows() const { return version() >= 3; }

  TBE_DETAIL_COLD FileStatus open(const std::string& file, const Reading& reading) {
    TBE_DETAIL_TRY(TensorReader::open(file, reading));
    TBE_DETAIL_TRY(check_format_version());
    const auto source = metadata().find(manifest_key);
    if (metadata().count(format_key) == 0 || source == metadata().end())
      return bad_file(file, "tbe did not write it; load_tensor reads any safetensors file");
    if (const std::string cause = read_manifest(source->second, manifest); !cause.empty())
      return bad_file(file, "its metadata ", cause);
    if (const Status status = check_manifest(manifest); !status.ok()) return bad_file(file, status.message());
    for (const Tensor& wanted : manifest.tensors()) {
      const Tensor* found = find(wanted.name);
      if (found == nullptr) return bad_file(file, "it lacks the tensor ", quote(wanted.name));
      if (found->dtype != wanted.dtype || found->shape != wanted.shape)
        return bad_file(file, "tensor ", quote(wanted.name), " is ", found->form(), ", not ", wanted.form());
    }
    return {};
  }
};

TBE_DETAIL_IO_NAMESPACE_END
