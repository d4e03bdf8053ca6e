// Serving tables straight from a file, with no copy of them in the process.
#pragma once

#include "delta.hpp"
#include "detail/opened_file.hpp"

TBE_NAMESPACE_BEGIN

/// How `open` reads a file, and what else it takes from it.
struct OpenOptions {
  /// Checksums::verify reads the whole file first. Checksums::ignore reads only its header.
  Checksums checksums = Checksums::verify;
  Bounds bounds = Bounds::fail;  ///< What the server does about an id outside its table.
  /// If there are any, the file may be any safetensors file. Each names a matrix of F32, F16 or BF16 in it, and becomes
  /// a table of that name.
  std::vector<std::string> matrices{};
  std::map<std::string, TensorView> tensors{};    ///< As in LoadOptions.
  std::map<std::string, std::string*> strings{};  ///< As in LoadOptions.
};

namespace detail::io {

/// Opens a file, and gives it the manifest of the tables to serve.
TBE_DETAIL_COLD inline FileStatus open_to_serve(SavedFile& file, const std::string& path, const OpenOptions& options) {
  if (options.matrices.empty()) {
    TBE_DETAIL_TRY(file.open(path, {options.checksums}));
    if (file.manifest.kind == FileKind::delta) return bad_file(path, "it is a delta, which load_delta applies");
    if (file.manifest.kind == FileKind::training)
      return bad_file(path, "it is a training checkpoint; load it into a QuantizedBags, and save that");
    return file.verify_all();
  }
  TBE_DETAIL_TRY(file.TensorReader::open(path, {options.checksums}));
  for (const std::string& name : options.matrices) {
    TBE_DETAIL_TRY(describe_matrix(file, name, file.manifest.tables.emplace_back()));
    TBE_DETAIL_TRY(file.verify(name, {0, file.find(name)->bytes.size()}));
  }
  const Status status = file.manifest.layout().status();
  return status.ok() ? FileStatus() : bad_file(path, status.message());
}

}  // namespace detail::io

/// The `try_` form of `open`. It puts the new server in `result`, which a failure leaves as it was.
template <class index_t, class Pooling, class Device>
TBE_DETAIL_OUT_OF_LINE FileStatus try_open(std::optional<QuantizedBags<index_t, Pooling, Device>>& result,
                                           const std::string& path, const OpenOptions& options = {},
                                           const Device& device = {}) {
  static_assert(Device::on_host && Device::has_data, "tbe: only the CPU serves from a file; load it instead");
  namespace io = detail::io;
  return detail::without_throwing([&]() -> FileStatus {
    io::SavedFile file;
    TBE_DETAIL_TRY(io::open_to_serve(file, path, options));
    auto opened = std::make_unique<io::OpenedFile<Device>>();
    TBE_DETAIL_TRY(opened->open(file, file.manifest, sizeof(index_t) == 4 ? INT32_MAX : limits::rows));
    std::vector<TableMemory<Quantized>> memory;
    for (const io::OpenedTable& table : opened->tables()) memory.push_back(table.memory);

    auto server = detail::Access::make<QuantizedBags<index_t, Pooling, Device>>(QuantizedOptions{options.bounds},
                                                                                file.manifest.layout(), device);
    auto& model = detail::Access::model(server);
    model.tables().is_opened = true;
    if (const Status status = detail::Access::create_over(server, memory, QuantizedOptions{}); !status.ok())
      return status.code() == Code::out_of_memory ? FileStatus(status) : io::bad_file(path, status.message());
    io::OwnerView view = io::view_of(server, device);
    for (std::size_t table = 0; table < view.tables.size(); ++table)
      TBE_DETAIL_TRY(io::match_poolings(view, view.tables[table], {&file, &file.manifest.tables[table], {}}, {}));
    io::describe_poolings(server, device, view);
    io::Transfers transfers(view.copy);
    TBE_DETAIL_TRY(
        io::ExtrasLoader({&file, 1}, transfers).add({false, false, false, {}, options.tensors, options.strings}));
    TBE_DETAIL_TRY(io::add_adopted_poolings(view, transfers));
    TBE_DETAIL_TRY(transfers.run());

    model.set_history(file.manifest.history());
    for (int table = 0; table < server.layout().table_count(); ++table)
      model.view_ahead(table, opened->tables()[table].ahead);
    opened->bind(model.tables(), model.source());
    model.set_overlay(std::move(opened));
    result = std::move(server);
    return {};
  });
}

/// Makes a server whose tables stay in a quantized checkpoint, with the outputs that `load` would give. Processes that
/// open one file share its memory, and it may be larger than that memory. Deltas and updates never change the file.
/// @tparam Server A QuantizedBags on the CPU.
/// @param path The file. A later `save` may replace it, but nothing may write into it while it is open.
/// @param options Whether to verify the file, and what else to take from it.
/// @throws Error If the file cannot be read, is damaged, or is no quantized checkpoint of the server's poolings.
template <class Server>
TBE_DETAIL_ERROR_ABI Server open(const std::string& path, const OpenOptions& options = {},
                                 const typename Server::device_type& device = {}) {
  std::optional<Server> server;
  check(try_open(server, path, options, device));
  return std::move(*server);  // NOLINT(bugprone-unchecked-optional-access): a failure has thrown
}

TBE_NAMESPACE_END
