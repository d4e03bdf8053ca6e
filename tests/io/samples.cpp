// The C++ side of python_safetensors.py, built without exceptions. Its `write` made the files in version_*/.
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <string>
#include <tbe/io/delta.hpp>
#include <tbe/tbe.hpp>
#include <vector>

namespace {

using Trainer = tbe::EmbeddingBags<std::int32_t, tbe::Half, tbe::PartialRowwiseAdam>;
using Server = tbe::QuantizedBags<std::int32_t>;

std::vector<float> counting(std::size_t count, float first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

void write_samples(const std::string& folder) {
  tbe::Table items{"item", 10, 4};
  items.id = 5;
  items.first_row = 20;
  items.padding_row = 0;
  const tbe::Layout layout({{"user", 3, 3}, items}, {0, 1, 1});
  const std::vector<std::int64_t> total_rows{3, 100};
  const std::vector formats{tbe::RowFormat::fp32, tbe::RowFormat::int2};

  tbe::PartialRowwiseAdam adam;
  adam.lr = 0.25F;
  adam.beta1 = 0.5F;
  Trainer trainer(layout, adam, {tbe::Bounds::fail, 0xfedcba9876543210, {}, true});
  trainer.write_rows(0, 0, counting(9, 1));
  trainer.write_rows(1, 0, counting(40, 10));
  for (const int table : {0, 1}) {
    const auto& state = trainer.memory(table).state;
    std::iota(state[0].begin(), state[0].end(), 100.0F);
    std::iota(state[1].begin(), state[1].end(), 200.0F);
  }
  trainer.set_step(7);
  trainer.set_rate_factor(0, 2);
  trainer.set_frozen(1, true);
  trainer.set_version(3);
  trainer.mark_published();

  const std::vector<std::int32_t> remapping{-1, 1, -1, -1, -1, -1, -1, -1, -1, 0};
  Server server(layout, formats, {tbe::Bounds::fail, {}, 4, {}, {{}, remapping}});
  tbe::save(trainer, folder + "/training.safetensors");
  tbe::load(server, folder + "/training.safetensors");
  tbe::save(server, folder + "/quantized.safetensors", {total_rows});

  trainer.write_rows(0, 2, counting(3, -3));
  trainer.write_rows(1, 8, counting(8, -8));
  tbe::save(trainer, folder + "/training.safetensors", {total_rows});
  tbe::save_delta(trainer, folder + "/delta.safetensors", {formats, {}, total_rows});
}

/// Saves again what it has loaded from the samples in a folder, with the delta applied.
void load_samples(const std::string& folder, tbe::Checksums checksums) {
  const tbe::FileInfo file = tbe::inspect(folder + "/quantized.safetensors", checksums);
  tbe::LoadOptions options;
  options.checksums = checksums;
  Server server(file.layout, file.formats, file.options);
  tbe::load(server, folder + "/training.safetensors", options);
  tbe::load(server, folder + "/quantized.safetensors", options);
  tbe::load_delta(server, folder + "/delta.safetensors", checksums);
  tbe::save(server, folder + "/loaded.safetensors");
}

/// As raw floats, on the standard output.
void print_tensor(const std::string& path, const std::string& name) {
  const tbe::Shape shape = tbe::tensor_shape(path, name);
  Server server(tbe::Layout({{name, shape.rows, shape.cols}}), {tbe::RowFormat::fp32});
  tbe::load_tensor(server, 0, path, name);
  std::vector<float> values(shape.size());
  server.read_rows(0, 0, values);
  std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "write") {
    write_samples(words[1]);
  } else if (words.size() == 3 && words[0] == "load") {
    load_samples(words[1], words[2] == "ignore" ? tbe::Checksums::ignore : tbe::Checksums::verify);
  } else if (words.size() == 3 && words[0] == "print") {
    print_tensor(words[1], words[2]);
  } else {
    std::fputs("usage: tbe_io_samples write FOLDER | load FOLDER verify|ignore | print FILE TENSOR\n", stderr);
    return 1;
  }
}
