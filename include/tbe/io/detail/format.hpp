// A manifest to and from a file's metadata. docs/checkpoints.md specifies the format, and released keys never change.
#pragma once

#include <charconv>

#include "../../ops/backward.hpp"
#include "../../policies/detail/absence.hpp"
#include "key_format.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

inline constexpr const char* manifest_key = "tbe";

inline constexpr std::int64_t most_settings = 1000;
/// Each table gets a copy of the file's optimizer. This bounds them all, or a small header could ask for gigabytes.
inline constexpr std::int64_t most_optimizer_bytes = 24'000'000;

// In the order of their enumerations.
inline constexpr std::array kind_names{"training", "quantized", "delta"};
inline constexpr std::array rounding_names{"stochastic", "nearest"};
inline constexpr std::array format_names{"fp32", "fp16", "bf16", "fp8", "int8", "int4", "int2"};

/// Always 16 digits, so that a header's length is known before its version is.
inline std::string to_hex(std::uint64_t value) {
  std::string digits(16, '0');
  for (auto digit = digits.rbegin(); value != 0; value >>= 4) *digit++ = "0123456789abcdef"[value & 15];
  return digits;
}

inline std::uint64_t parse_hex(const Field& field) {
  const std::string digits = field.string();
  std::uint64_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  field.expect(to_hex(value) == digits);
  return value;
}

TBE_DETAIL_COLD inline JsonObject json_of(const StepRecord& record) {
  JsonObject json;
  json["step"] = record.step;
  json["seed"] = to_hex(record.seed);
  json["lr"] = record.lr;
  json["gradient_scale"] = record.gradient_scale;
  json["max_gradient"] = record.max_gradient;
  json["rounding"] = rounding_names[record.rounding == Rounding::stochastic ? 0 : 1];
  json["skip"] = record.skip != 0;
  json["skipped_steps"] = record.skipped_steps;
  json["guard"] = record.guard != 0;
  json["skipped_rows"] = record.skipped_rows;
  json["max_counter"] = record.max_counter;
  json["allow_not_finite"] = record.allow_not_finite;
  return json;
}

TBE_DETAIL_COLD inline StepRecord parse_record(const Field& field) {
  StepRecord record;
  record.step = field["step"].integer(0, std::int64_t{1} << 62);
  record.seed = parse_hex(field["seed"]);
  record.lr = field["lr"].real();
  record.gradient_scale = field["gradient_scale"].real();
  record.max_gradient = field["max_gradient"].real();
  record.rounding = static_cast<Rounding>(field["rounding"].choice(rounding_names));
  record.skip = field["skip"].boolean() ? 1 : 0;
  record.skipped_steps = field["skipped_steps"].integer();
  if (field["guard"].exists()) record.guard = field["guard"].boolean() ? 1 : 0;
  if (field["skipped_rows"].exists()) record.skipped_rows = field["skipped_rows"].integer();
  if (field["max_counter"].exists()) record.max_counter = field["max_counter"].real();
  if (field["allow_not_finite"].exists()) record.allow_not_finite = field["allow_not_finite"].boolean();
  return record;
}

/// The key of the first saved member in which two records differ, or nothing.
TBE_DETAIL_COLD inline std::string first_difference(const StepRecord& ours, const StepRecord& theirs) {
  JsonObject other = json_of(theirs);
  for (const auto& [key, value] : json_of(ours))
    if (value.text() != other[key].text()) return key;
  return "";
}

TBE_DETAIL_COLD inline JsonObject json_of(const SavedOptimizer& optimizer) {
  JsonObject json;
  json["name"] = optimizer.tag;
  json["settings"] = optimizer.settings;
  std::vector<JsonObject> state;
  for (const SavedSlot& slot : optimizer.slots) state.push_back({{"name", slot.name}, {"per_weight", slot.per_weight}});
  json["state"] = state;
  return json;
}

TBE_DETAIL_COLD inline SavedOptimizer parse_optimizer(const Field& field) {
  SavedOptimizer optimizer;
  optimizer.tag = field["name"].string();
  for (const Field& setting : field["settings"].members()) {
    if (field["settings"].expect(size_of(optimizer.settings) < most_settings))
      optimizer.settings[setting.key()] = setting.real();
  }
  for (const Field& slot : field["state"].elements()) {
    if (slot.expect(size_of(optimizer.slots) < limits::state_slots))
      optimizer.slots.push_back({slot["name"].string(), slot["per_weight"].boolean()});
  }
  return optimizer;
}

/// Roughly what a copy takes.
inline std::int64_t bytes_of(const SavedOptimizer& optimizer) {
  std::int64_t bytes = size_of(optimizer.tag);
  for (const auto& [name, value] : optimizer.settings) bytes += 64 + size_of(name);
  for (const SavedSlot& slot : optimizer.slots) bytes += size_of(slot.name);
  return bytes;
}

TBE_DETAIL_COLD inline JsonObject json_of(const FeaturePooling& pooling) {
  JsonObject json;
  json["name"] = pooling.name;
  if (pooling.kind() == sequence_kind) json["max_length"] = pooling.max_length;
  if (pooling.kind() == max_kind) json["ignore_weights"] = pooling.ignores_weights;
  return json;
}

TBE_DETAIL_COLD inline FeaturePooling parse_pooling(const Field& field) {
  FeaturePooling pooling{field["name"].string()};
  if (pooling.kind() == sequence_kind) pooling.max_length = field["max_length"].small_integer();
  if (pooling.kind() == max_kind) pooling.ignores_weights = field["ignore_weights"].boolean();
  return pooling;
}

TBE_DETAIL_COLD inline JsonObject json_of(const DecayClock& clock) {
  std::uint64_t origin = 0;
  std::memcpy(&origin, &clock.origin, sizeof origin);
  const DecayRule& rule = clock.rule;
  return {{"slot", rule.slot},
          {"weight_decay", rule.weight_decay},
          {"lower_bound", rule.lower_bound},
          {"start_iter", rule.start_iter},
          {"unit", static_cast<float>(clock.unit)},
          {"pace", static_cast<float>(clock.pace)},
          {"origin", to_hex(origin)}};
}

/// Of a training table whose optimizer has been read. A file without a clock has the steps themselves as its marks.
TBE_DETAIL_COLD inline void parse_decay(const Field& field, const StepRecord& record, SavedTable& table) {
  DecayClock& clock = table.step.decay;
  const std::vector<SavedSlot>& slots = table.optimizer.slots;
  if (field.exists()) {
    clock = {field["unit"].real(),
             field["pace"].real(),
             0,
             {field["slot"].small_integer(), field["weight_decay"].real(), field["lower_bound"].real(),
              field["start_iter"].integer(0, INT64_MAX)}};
    const std::uint64_t origin = parse_hex(field["origin"]);
    std::memcpy(&clock.origin, &origin, sizeof origin);
    const int slot = clock.rule.slot;
    field["slot"].expect(slot >= 0 && slot < size_of(slots) && !Span(slots)[slot].per_weight);
  } else if (table.optimizer.tag == "global_decay_adagrad" && slots.size() == 2 && !slots[1].per_weight) {
    std::map<std::string, float> settings = table.optimizer.settings;
    const auto start = static_cast<std::int64_t>(min(max(settings["start_iter"], 0.0F), 0x1p62F));
    clock.rule = {1, settings["weight_decay"], settings["lower_bound"], start};
    clock = clock_in_force(table.step, record.lr, record.step);
    table.marks_wrap = record.step > step_period;
  }
}

TBE_DETAIL_COLD inline JsonObject json_of(const SavedTable& table, FileKind kind) {
  JsonObject json;
  json["name"] = table.name;
  json["id"] = table.id;
  json["prefix"] = table.prefix;
  json["dim"] = table.dim;
  json["first_row"] = table.first_row;
  json["rows"] = table.rows;
  json["total_rows"] = table.total_rows;
  json["padding_row"] = table.padding_row;
  json["format"] = name_of(table.format);
  std::vector<Json> poolings;
  for (const FeaturePooling& pooling : table.poolings) poolings.emplace_back(json_of(pooling));
  if (!poolings.empty()) json["poolings"] = poolings;
  if (table.is_ahead) json["is_ahead"] = true;
  if (kind == FileKind::quantized) json["remapping_bits"] = table.remapping_bits;
  if (kind == FileKind::training) {
    json["rate_factor"] = table.step.rate_factor;
    json["frozen"] = table.step.frozen;
    if (table.step.decay.rule.exists()) json["decay"] = json_of(table.step.decay);
  }
  if (kind != FileKind::training || table.keys) json["stored_rows"] = table.stored_rows;
  if (table.keys) json["keys"] = json_of(*table.keys, table.index);
  return json;
}

TBE_DETAIL_COLD inline SavedTable parse_table(const Field& field, FileKind kind) {
  SavedTable table;
  table.name = field["name"].string();
  table.id = field["id"].integer(0, INT64_MAX);
  table.prefix = field["prefix"].string();
  table.dim = static_cast<int>(field["dim"].integer(1, limits::dim));
  table.first_row = field["first_row"].integer();
  table.rows = field["rows"].integer(0, limits::rows);
  table.total_rows = field["total_rows"].integer(table.range().end);
  table.padding_row = field["padding_row"].integer(no_row, table.rows - 1);
  table.format = static_cast<RowFormat>(field["format"].choice(format_names));
  table.stored_rows = table.rows;
  table.is_ahead = kind != FileKind::delta && field["is_ahead"].exists() && field["is_ahead"].boolean();
  if (field["poolings"].exists()) {
    for (const Field& pooling : field["poolings"].elements()) table.poolings.push_back(parse_pooling(pooling));
  }
  if (kind == FileKind::quantized) {
    table.remapping_bits = field["remapping_bits"].small_integer();
    field["remapping_bits"].expect(!table.is_pruned() || table.remapping_bits == 32 || table.remapping_bits == 64);
  }
  if (kind == FileKind::training) {
    field["format"].expect(table.format <= RowFormat::bf16);
    table.step = {field["rate_factor"].real(), field["frozen"].boolean()};
  }
  if (field["keys"].exists() && field["keys"].expect(!table.is_pruned())) parse_keys(field["keys"], table);
  if (kind != FileKind::training || table.keys) {
    const bool may_be_fewer = kind == FileKind::delta || table.is_pruned() || table.keys;
    table.stored_rows = field["stored_rows"].integer(may_be_fewer ? 0 : table.rows, table.rows);
  }
  return table;
}

TBE_DETAIL_COLD inline Metadata metadata_of(const Manifest& manifest) {
  JsonObject json;
  json["kind"] = Span(kind_names)[static_cast<int>(manifest.kind)];
  json["version"] = to_hex(manifest.version);
  json["history"] = to_hex(manifest.identity);
  if (manifest.kind != FileKind::training) json["trainer_step"] = manifest.trainer_step;
  if (manifest.trainer_writes != 0) json["trainer_writes"] = manifest.trainer_writes;
  if (manifest.unsent_until != 0) json["unsent_until"] = manifest.unsent_until;
  if (manifest.has_one_pooling) json["one_pooling"] = true;
  json["features"] = manifest.features;
  if (!manifest.feature_names.empty()) json["feature_names"] = manifest.feature_names;
  std::vector<Json> tables;
  for (const SavedTable& table : manifest.tables) {
    JsonObject entry = json_of(table, manifest.kind);
    if (manifest.kind == FileKind::training && !(table.optimizer == manifest.optimizer))
      entry["optimizer"] = json_of(table.optimizer);
    tables.emplace_back(entry);
  }
  json["tables"] = tables;
  if (manifest.kind == FileKind::training) {
    json["optimizer"] = json_of(manifest.optimizer);
    json["step_record"] = json_of(manifest.record);
    json["tracks_changes"] = manifest.tracks_changes;
    if (manifest.lists_lag) json["lists_lag"] = true;
    if (manifest.has_own_score) json["own_eviction_score"] = true;
  } else {
    json["fp8"] =
        JsonObject{{"exponent_bits", manifest.fp8.exponent_bits}, {"exponent_bias", manifest.fp8.exponent_bias}};
  }
  if (manifest.kind == FileKind::quantized) json["row_alignment"] = manifest.row_alignment;
  if (manifest.kind == FileKind::delta) json["from_version"] = to_hex(manifest.from_version);
  return {{manifest_key, Json(json).text()}};
}

TBE_DETAIL_COLD inline Manifest parse_manifest(const Field& field) {
  Manifest manifest;
  manifest.kind = static_cast<FileKind>(field["kind"].choice(kind_names));
  manifest.version = parse_hex(field["version"]);
  if (field["history"].exists()) manifest.identity = parse_hex(field["history"]);
  if (field["trainer_step"].exists()) manifest.trainer_step = field["trainer_step"].integer(-1, std::int64_t{1} << 62);
  if (field["trainer_writes"].exists())
    manifest.trainer_writes = field["trainer_writes"].integer(0, std::int64_t{1} << 60);
  if (field["unsent_until"].exists()) manifest.unsent_until = field["unsent_until"].integer(0, INT64_MAX);
  manifest.has_one_pooling = field["one_pooling"].exists() && field["one_pooling"].boolean();
  for (const Field& feature : field["features"].elements()) manifest.features.push_back(feature.small_integer());
  if (field["feature_names"].exists())
    for (const Field& name : field["feature_names"].elements()) manifest.feature_names.push_back(name.string());
  if (manifest.kind == FileKind::training) {
    manifest.optimizer = parse_optimizer(field["optimizer"]);
    manifest.record = parse_record(field["step_record"]);
  }
  const std::int64_t most_tables = most_optimizer_bytes / max<std::int64_t>(bytes_of(manifest.optimizer), 1);
  for (const Field& table : field["tables"].elements()) {
    table.expect(size_of(manifest.tables) < most_tables);
    manifest.tables.push_back(parse_table(table, manifest.kind));
    const bool has_own = manifest.kind == FileKind::training && table["optimizer"].exists();
    manifest.tables.back().optimizer = has_own ? parse_optimizer(table["optimizer"]) : manifest.optimizer;
    if (manifest.kind == FileKind::training) parse_decay(table["decay"], manifest.record, manifest.tables.back());
  }
  if (manifest.kind == FileKind::training) {
    manifest.tracks_changes = field["tracks_changes"].boolean();
    manifest.lists_lag = field["lists_lag"].exists() && field["lists_lag"].boolean();
    manifest.has_own_score = field["own_eviction_score"].exists() && field["own_eviction_score"].boolean();
  } else {
    manifest.fp8 = {field["fp8"]["exponent_bits"].small_integer(), field["fp8"]["exponent_bias"].small_integer()};
  }
  if (manifest.kind == FileKind::quantized) manifest.row_alignment = field["row_alignment"].small_integer();
  if (manifest.kind == FileKind::delta) manifest.from_version = parse_hex(field["from_version"]);
  return manifest;
}

/// Returns "" or, to follow "its metadata", why it is refused.
TBE_DETAIL_COLD inline std::string read_manifest(const std::string& source, Manifest& manifest) {
  JsonDocument document;
  if (std::string cause = document.parse(source); !cause.empty()) return cause;
  std::string bad_key;
  manifest = parse_manifest(Field(document, bad_key));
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
