// Saving and resuming tables on any device, in a build that has nlohmann/json.
#pragma once

#include <string>
#include <tbe/tbe.hpp>

#ifdef EXAMPLE_WITH_CHECKPOINTS
#include <tbe/io/checkpoint.hpp>
#endif

#include "criteo/embeddings.hpp"

namespace example {

/// From a checkpoint, or else from random values.
template <class Tables>
void start_tables(Tables& tables, const EmbeddingSettings& settings) {
  if (!settings.resume) return tables.initialize(initial_values);
  require_checkpoints();
#ifdef EXAMPLE_WITH_CHECKPOINTS
  tbe::load(tables, *settings.resume);
#endif
  if (settings.lr) tables.set_learning_rate(*settings.lr);
}

template <class Tables>
void save_tables([[maybe_unused]] const Tables& tables, [[maybe_unused]] const std::string& path,
                 [[maybe_unused]] const Notes& notes) {
  require_checkpoints();
#ifdef EXAMPLE_WITH_CHECKPOINTS
  tbe::SaveOptions options;
  options.strings = notes;
  tbe::save(tables, path, options);
#endif
}

}  // namespace example
