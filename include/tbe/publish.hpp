// Brings a server in the same process up to date with its trainer.
#pragma once

#include "embedding_bags.hpp"
#include "quantized_bags.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Refuses a server that could not give the trainer's lookups.
template <class Trainer, class Server>
Status check_follows(const Trainer& trainer, const Server& server) {
  const Layout& from = trainer.layout();
  const Layout& to = server.layout();
  if (to.table_count() != from.table_count())
    return invalid("the trainer has {} tables, but the server has {}", from.table_count(), to.table_count());
  for (int table = 0; table < from.table_count(); ++table) {
    const Table& trained = from.table(table);
    const Table& served = to.table(table);
    if (served.dim != trained.dim || served.keys.has_value() != trained.keys.has_value() ||
        served.padding_row != trained.padding_row || (!trained.keys && served.rows != trained.rows))
      return invalid("the server's table differs from the trainer's in its rows, its dim, its padding row or its keys")
          .in_table(table);
    KeyCounts counts;
    if (trained.keys) TBE_DETAIL_TRY(trainer.try_key_counts(table, counts));
    if (counts.held > served.rows)
      return invalid("the server has a capacity of {} keys, but the trainer holds {}", served.rows, counts.held)
          .in_table(table);
  }
  const PoolingList& trained = Access::model(trainer).poolings();
  const PoolingList& served = Access::model(server).poolings();
  if (!trained.pools || !served.pools || from.feature_count() != to.feature_count()) return {};
  const std::vector<Feature> ours = features_under(to, served);
  const std::vector<Feature> theirs = features_under(from, trained);
  for (std::size_t feature = 0; feature < ours.size(); ++feature) {
    if (ours[feature].pooling.name != theirs[feature].pooling.name ||
        ours[feature].pooling.max_length != theirs[feature].pooling.max_length)
      return invalid("the server and the trainer pool feature {} in different ways", feature);
  }
  return {};
}

/// Lists every row and key of the trainer, and the keys that only the server has.
template <class Trainer, class Server>
Status list_everything(const Trainer& trainer, const Server& server, RowList& list, typename Trainer::On on) {
  list.clear();
  for (int table = 0; table < trainer.layout().table_count(); ++table) {
    std::vector<std::int64_t> ids;
    if (trainer.layout().table(table).keys) {
      std::vector<std::int64_t> served;
      TBE_DETAIL_TRY(trainer.try_keys(table, ids, on));
      TBE_DETAIL_TRY(server.try_keys(table, served, on));
      for (auto* keys : {&ids, &served}) {
        keys->erase(std::remove(keys->begin(), keys->end(), no_row), keys->end());
        std::sort(keys->begin(), keys->end());
      }
      std::set_difference(served.begin(), served.end(), ids.begin(), ids.end(), std::back_inserter(list.erased_keys));
    } else {
      ids.resize(static_cast<std::size_t>(trainer.layout().table(table).rows));
      std::iota(ids.begin(), ids.end(), std::int64_t{0});
    }
    list.rows.insert(list.rows.end(), ids.begin(), ids.end());
    list.tables.resize(list.rows.size(), table);
    list.erased_tables.resize(list.erased_keys.size(), table);
  }
  return list.upload(Access::model(trainer).source(), on.or_else(trainer.device()));
}

template <class Trainer, class Server>
Status copy_rows(const Trainer& trainer, Server& server, const RowList& list, typename Trainer::On on) {
  Buffer staging;
  if (!list.erased_keys.empty()) TBE_DETAIL_TRY(server.try_erase(list.erased, on));
  const Status copied =
      in_parts({0, size_of(list.rows)}, 4 * max(trainer.layout().max_dim(), 1), [&](Range part) -> Status {
        std::size_t floats = 0;
        for (const std::int32_t table : Span(list.tables.data() + part.begin, part.size()))
          floats += static_cast<std::size_t>(trainer.layout().table(table).dim);
        TBE_DETAIL_TRY(
            staging.reserve(floats * sizeof(float), Access::model(trainer).source(), "the rows of a publication"));
        const Span values(reinterpret_cast<float*>(staging.bytes().data()), floats);
        const RowIds<std::int64_t> ids{{&list.ids.tables[part.begin], part.size()},
                                       {&list.ids.rows[part.begin], part.size()}};
        TBE_DETAIL_TRY(trainer.try_gather_rows(ids, values, on));
        return server.try_update_rows(ids, values, on);
      });
  return copied.ok() ? server.try_synchronize(on) : copied;
}

}  // namespace detail

template <class Trainer, class Server>
TBE_DETAIL_ERROR_ABI Status try_publish(Trainer& trainer, Server& server, typename Server::On on = {}) {
  static_assert(std::is_same_v<typename Trainer::device_type, typename Server::device_type>,
                "tbe: publish needs a trainer and a server on one kind of device");
  const auto& device = on.or_else(trainer.device());
  return detail::without_throwing([&]() -> Status {
    ChangedRows changed;
    detail::RowList& list = detail::Access::contents(changed);
    TBE_DETAIL_TRY(server.try_synchronize(device));
    TBE_DETAIL_TRY(trainer.try_changed_rows(changed, device));
    TBE_DETAIL_TRY(detail::check_follows(trainer, server));
    auto& source = detail::Access::model(trainer);
    auto& target = detail::Access::model(server);
    if (target.followed_mark == 0 || target.followed_mark != source.own_mark)
      TBE_DETAIL_TRY(detail::list_everything(trainer, server, list, device));
    TBE_DETAIL_TRY(detail::copy_rows(trainer, server, list, device));
    TBE_DETAIL_TRY(trainer.try_mark_published(device));
    target.followed_mark = source.own_mark = ++detail::mark_count;
    return {};
  });
}

/// Gives a server in this process the trainer's rows and keys, and returns when it is done. It sends only what has
/// changed if the trainer last published to this server and nothing else has changed that since. Otherwise it sends
/// everything. No other call may run on either owner meanwhile.
/// @param trainer An EmbeddingBags that was made with TrainingOptions::track_changes.
/// @param server An owner of the same tables on the same kind of device. It may be pruned.
/// @throws Error If the tables or their poolings differ, the server has no room for the keys, or one of its formats
///   cannot hold a row. Nothing is then marked as published, so a later call finishes the work.
template <class Trainer, class Server>
TBE_DETAIL_ERROR_ABI void publish(Trainer& trainer, Server& server, typename Server::On on = {}) {
  check(try_publish(trainer, server, on));
}

TBE_NAMESPACE_END
