// The options and the report of a click model with keyed tables.
#pragma once

#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <string>
#include <tbe/core/layout.hpp>

#include "common/command_line.hpp"
#include "common/random.hpp"
#include "criteo/click_model.hpp"

namespace example {

inline void add_key_options(Command& command, KeySettings& keys) {
  command.options.push_back(flag_option("keys", "look categories up as they are, in keyed tables", keys.used));
  for (Option option :
       {number_option("capacity", "keys of each column; implies --keys", keys.capacity, {1, 1 << 30}),
        number_option("admit-after", "steps that a key must occur in; implies --keys", keys.admit_after, {1, 100})}) {
    option.set = [&keys, set = option.set](const std::string& text) {
      set(text);
      keys.used = true;
    };
    command.options.push_back(option);
  }
}

/// Over all keyed tables. A column has two, so each of its values counts twice.
struct KeyTotals {
  std::int64_t held = 0;
  std::int64_t evicted = 0;
  std::int64_t refused = 0;
  std::int64_t bytes = 0;

  void print() const {
    std::printf("keys: %lld held, %lld evicted, %lld refused for want of room; the tables take %.1f MiB\n",
                static_cast<long long>(held), static_cast<long long>(evicted), static_cast<long long>(refused),
                static_cast<double>(bytes) / (1 << 20));
  }
};

template <class Tables>
KeyTotals key_totals_of(const Tables& tables) {
  tables.synchronize();
  KeyTotals totals;
  totals.bytes = static_cast<std::int64_t>(tables.table_bytes());
  for (int table = 0; table < tables.layout().table_count(); ++table) {
    if (!tables.layout().table(table).keys) continue;
    const tbe::KeyCounts counts = tables.key_counts(table);
    totals.held += counts.held;
    totals.evicted += counts.evicted;
    totals.refused += counts.refused;
  }
  return totals;
}

/// What tells whether two runs admitted the same keys.
struct Admissions {
  std::int64_t admitted = 0;
  /// Of the keys that each table holds, whatever their rows.
  std::uint64_t hash = 0;

  void print() const { std::printf("admitted: %" PRId64 " keys; those held hash to %016" PRIx64 "\n", admitted, hash); }
};

template <class Tables>
Admissions admissions_of(const Tables& tables) {
  Admissions admissions;
  for (int table = 0; table < tables.layout().table_count(); ++table) {
    if (!tables.layout().table(table).keys) continue;
    const std::uint64_t salt = Random(static_cast<std::uint64_t>(table)).next();
    for (const std::int64_t key : tables.keys(table)) {
      if (key != tbe::no_row) admissions.hash += Random(salt ^ static_cast<std::uint64_t>(key)).next();
    }
    admissions.admitted += tables.key_counts(table).admitted;
  }
  return admissions;
}

}  // namespace example
