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
  for (std::size_t feature = 0; feature < ours.size(); ++feature)
    if (ours[feature].pooling.name != theirs[feature].pooling.name ||
        ours[feature].pooling.max_length != theirs[feature].pooling.max_length)
      return invalid("the server and the trainer pool feature {} in different ways", feature);
  return {};
}

template <class Trainer, class Server>
Status copy_rows(const Trainer& trainer, Server& server, const RowList& list,
                 const typename Server::device_type& device) {
  Buffer staging;
  if (!list.erased_keys.empty()) TBE_DETAIL_TRY(server.try_erase(list.erased, device));
  const Status copied =
      in_parts({0, size_of(list.rows)}, 4 * trainer.layout().max_dim() + 128, [&](Range part) -> Status {
        std::size_t floats = 0;
        for (const std::int32_t table : Span(list.tables.data() + part.begin, part.size()))
          floats += static_cast<std::size_t>(trainer.layout().table(table).dim);
        TBE_DETAIL_TRY(
            staging.reserve(floats * sizeof(float), Access::model(trainer).source(), "the rows of a publication"));
        const Span values(reinterpret_cast<float*>(staging.bytes().data()), floats);
        TBE_DETAIL_TRY(Access::gather(trainer, part_of(list.ids, part), values, device));
        return server.try_update_rows(part_of(list.ids, part), values, device);
      });
  return copied.ok() ? server.try_synchronize(device) : copied;
}

/// Copies every row and key of a table, and erases the keys that only the server has.
template <class Trainer, class Server>
Status copy_table(const Trainer& trainer, Server& server, int table, const typename Server::device_type& device) {
  const Table& described = trainer.layout().table(table);
  RowList list;
  const auto send = [&]() -> Status {
    list.close_table(table, described.dim);
    TBE_DETAIL_TRY(list.upload(Access::model(trainer).source(), device));
    return copy_rows(trainer, server, list, device);
  };
  std::vector<std::int64_t> keys;
  if (described.keys) {
    TBE_DETAIL_TRY(trainer.try_keys(table, keys, device));
    TBE_DETAIL_TRY(server.try_keys(table, list.erased_keys, device));
    keys.erase(std::remove(keys.begin(), keys.end(), no_row), keys.end());
    std::sort(keys.begin(), keys.end());
    const auto stays = [&](auto key) { return key == no_row || std::binary_search(keys.begin(), keys.end(), key); };
    std::vector<std::int64_t>& erased = list.erased_keys;
    erased.erase(std::remove_if(erased.begin(), erased.end(), stays), erased.end());
    TBE_DETAIL_TRY(send());
  }
  return in_parts({0, described.keys ? size_of(keys) : described.rows}, 12, [&](Range part) {
    list.clear();
    for (std::int64_t at = part.begin; at < part.end; ++at) list.rows.push_back(described.keys ? Span(keys)[at] : at);
    return send();
  });
}

}  // namespace detail

template <class Trainer, class Server>
TBE_DETAIL_ERROR_ABI Status try_publish(Trainer& trainer, Server& server, typename Server::On on = {}) {
  static_assert(std::is_same_v<typename Trainer::device_type, typename Server::device_type>,
                "tbe: publish needs a trainer and a server on one kind of device");
  const auto& device = on.or_else(trainer.device());
  return detail::Access::attempt(trainer, device, [&](auto& lease) -> Status {
    TBE_DETAIL_TRY(lease.pause());
    TBE_DETAIL_TRY(device.copy(nullptr, nullptr, 0));
    TBE_DETAIL_TRY(server.try_synchronize(device));
    TBE_DETAIL_TRY(detail::check_follows(trainer, server));
    auto& source = detail::Access::model(trainer);
    auto& target = detail::Access::model(server);
    if (source.source().home().number != target.source().home().number)
      return detail::invalid("the trainer and the server are on different GPUs, so send a delta instead");
    const bool follows = target.follows && source.is_followed_by(target.own_backlog);
    detail::RowList changed;
    if (follows) TBE_DETAIL_TRY(source.list_unsent(*target.own_backlog, changed, lease));
    if (follows) TBE_DETAIL_TRY(detail::copy_rows(trainer, server, changed, device));
    for (int table = 0; table < trainer.layout().table_count(); ++table)
      if (!follows || Span(*target.own_backlog)[table].lost_departed)
        TBE_DETAIL_TRY(detail::copy_table(trainer, server, table, device));
    if (!trainer.tracks_changes()) return {};
    target.follows = false;
    if (!follows) target.own_backlog = source.add_follower();
    detail::Backlog* const sent = target.own_backlog.get();
    TBE_DETAIL_TRY(source.mark_sent({&sent, 1}, lease));
    target.follows = true;
    return {};
  });
}

/// Gives a server in this process the trainer's rows and keys, and returns when it is done. A trainer that was made
/// with TrainingOptions::track_changes sends only what has changed since it last published to this server, unless
/// something else has changed the server. Its other servers and its deltas miss nothing. Only the trainer's `prefetch`
/// and lookups may run meanwhile.
/// @param trainer An EmbeddingBags.
/// @param server An owner of the same tables on the same kind of device. It may be pruned.
/// @throws Error If the tables or their poolings differ, the server has no room for the keys, or one of its formats
///   cannot hold a row. Nothing is then marked as published, so a later call finishes the work.
template <class Trainer, class Server>
TBE_DETAIL_ERROR_ABI void publish(Trainer& trainer, Server& server, typename Server::On on = {}) {
  check(try_publish(trainer, server, on));
}

TBE_NAMESPACE_END
