// Checkpoints and deltas.
#pragma once

#include <cstdint>
#include <string>
#include <tbe/io/checkpoint.hpp>
#include <tbe/io/delta.hpp>
#include <vector>

#include "tables.hpp"

namespace tbe_torch {

/// `Self` is a Trainer or a Server.
template <class Self>
struct Files {
  static void save(Self* self, FileCall& call) {
    tbe::SaveOptions options;
    options.total_rows = total_rows(call);
    with_records(*self, call, [&] { tbe::save(self->bags, paths(call)[0], options, device_of(call.on)); });
  }

  static void load(Self* self, FileCall& call) {
    tbe::LoadOptions options;
    options.weights_only = call.weights_only != 0;
    options.allow_other_settings = call.allow_other_settings != 0;
    options.partial = call.partial != 0;
    if (call.ignore_checksums != 0) options.checksums = tbe::Checksums::ignore;
    tbe::LoadReport report;
    with_records(*self, call, [&] { report = tbe::load(self->bags, paths(call), options, device_of(call.on)); });
    for (const auto* list : {&report.left_alone, &report.unused}) {
      for (const tbe::TableRows& rows : *list) call.left_out(rows.name.c_str(), rows.table, rows.first_row, rows.rows);
    }
  }

  static void save_delta(Self* self, FileCall& call) {
    tbe::DeltaOptions options;
    options.total_rows = total_rows(call);
    for (const int format : call.formats.span<const int>())
      options.formats.push_back(static_cast<tbe::RowFormat>(format));
    with_records(*self, call, [&] { tbe::save_delta(self->bags, paths(call)[0], options, device_of(call.on)); });
  }

  static void load_delta(Self* self, FileCall& call) {
    with_records(*self, call, [&] { tbe::load_delta(self->bags, paths(call)[0], device_of(call.on)); });
  }

 private:
  static std::vector<std::string> paths(const FileCall& call) {
    const tbe::Span<const char*> given = call.paths.span<const char*>();
    return {given.begin(), given.end()};
  }

  static std::vector<std::int64_t> total_rows(const FileCall& call) {
    const tbe::Span<std::int64_t> given = call.total_rows.span<std::int64_t>();
    return {given.begin(), given.end()};
  }

  /// The step record and the history belong to the module, which outlives its owners.
  template <class Body>
  static void with_records(Self& self, const FileCall& call, Body body) {
    self.take(call.on);
    const auto word = [&](int index) { return static_cast<std::uint64_t>(call.history[index]); };
    self.bags.set_history({word(0), word(1), call.history[2]});
    body();
    const tbe::History history = self.bags.history();
    call.history[0] = static_cast<std::int64_t>(history.version);
    call.history[1] = static_cast<std::int64_t>(history.identity);
    call.history[2] = history.step;
    self.give(call.on);
  }
};

}  // namespace tbe_torch
