#include "sharded/checkpoints.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <system_error>
#include <tbe/io/checkpoint.hpp>
#include <vector>

namespace example {

namespace fs = std::filesystem;

namespace {

/// Without this, a power cut may keep a later change to the folder and lose an earlier one.
void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY);
  const int error = descriptor != -1 && fsync(descriptor) == 0 ? 0 : errno;
  if (descriptor != -1) close(descriptor);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot sync " + folder.string());
}

}  // namespace

void save_shards(const ShardTables& shard, const tbe::Layout& model, const std::string& folder, const World& world) {
  // Saves alternate between two subfolders.
  const fs::path root = folder;
  std::error_code none_yet;
  const bool in_first = fs::read_symlink(root / "latest", none_yet) == "shards-0";
  const fs::path fresh = in_first ? "shards-1" : "shards-0";
  const fs::path stale = in_first ? "shards-0" : "shards-1";
  world.together([&] {
    if (world.rank() != 0) return;
    if (fs::create_directories(root)) sync_folder(root / "..");
    sync_folder(root);  // A save that was cut short may have moved `latest` away from what is removed next.
    fs::remove_all(root / fresh);
    fs::create_directory(root / fresh);
  });
  world.together([&] {
    tbe::SaveOptions options;
    for (const tbe::Table& part : shard.layout().tables())
      options.total_rows.push_back(model.table(static_cast<int>(part.id)).rows);
    tbe::save(shard, root / fresh / ("rank-" + std::to_string(world.rank()) + ".safetensors"), options);
  });
  world.together([&] {
    if (world.rank() != 0) return;
    fs::remove(root / "latest.partial");
    fs::create_directory_symlink(fresh, root / "latest.partial");
    sync_folder(root);
    fs::rename(root / "latest.partial", root / "latest");
    sync_folder(root);
    fs::remove_all(root / stale);
  });
}

void load_shards(ShardTables& shard, const std::string& folder, const World& world) {
  world.together([&] {
    const fs::path latest = fs::path(folder) / "latest";
    if (!fs::is_directory(latest)) throw std::runtime_error(folder + " holds no finished save");
    std::vector<std::string> paths;
    for (const fs::path& file : fs::directory_iterator(latest)) {
      if (file.extension() == ".safetensors") paths.push_back(file);
    }
    std::sort(paths.begin(), paths.end());
    tbe::load(shard, paths);
  });
}

}  // namespace example
