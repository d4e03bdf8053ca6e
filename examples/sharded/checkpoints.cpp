#include "sharded/checkpoints.hpp"

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <system_error>
#include <tbe/io/checkpoint.hpp>
#include <vector>

namespace example {

namespace fs = std::filesystem;

void save_shards(const ShardTables& shard, const tbe::Layout& model, const std::string& folder, const World& world) {
  // Saves alternate between two subfolders.
  const fs::path root = folder;
  std::error_code none_yet;
  const bool in_first = fs::read_symlink(root / "latest", none_yet) == "shards-0";
  const fs::path fresh = in_first ? "shards-1" : "shards-0";
  const fs::path stale = in_first ? "shards-0" : "shards-1";
  world.together([&] {
    if (world.rank() != 0) return;
    fs::create_directories(root);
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
    fs::rename(root / "latest.partial", root / "latest");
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
