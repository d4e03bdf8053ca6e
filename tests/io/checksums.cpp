// Damage is seen before any table changes, and costs a shard only the blocks that it reads.
#include <cstring>
#include <random>

#include "fuzz/every_reader.hpp"
#include "support.hpp"

namespace test::checksums {

constexpr const char* advice = "Checksums::ignore";

/// A bit at a time, as the definition has it.
std::uint32_t plain_crc(const std::string& bytes) {
  std::uint32_t remainder = 0xffffffff;
  for (const char byte : bytes) {
    remainder ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) remainder = (remainder & 1) != 0 ? remainder >> 1 ^ 0x82f63b78 : remainder >> 1;
  }
  return ~remainder;
}

std::size_t data_start(const std::string& file) {
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  return 8 + length;
}

std::size_t start_of(const std::string& file, const std::string& tensor) {
  const std::string key = "\"" + tensor + R"(":{"data_offsets":[)";
  REQUIRE(file.find(key) != std::string::npos);
  return data_start(file) + std::stoul(file.substr(file.find(key) + key.size(), 20));
}

void write_flipped(std::string file, std::size_t byte, std::size_t bit = 0) {
  file[byte] = static_cast<char>(file[byte] ^ 1 << bit);
  write_file("bad", file);
}

tbe::LoadOptions ignoring() {
  tbe::LoadOptions options;
  options.checksums = tbe::Checksums::ignore;
  return options;
}

TEST_CASE("both forms of CRC-32C follow the definition, at any length and alignment") {
  CHECK(plain_crc("123456789") == 0xe3069283);
  std::mt19937 random(1);
  std::string bytes(70'000, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  for (std::size_t size = 0; size < 69'000; size += size < 150 ? 1 : 2003) {
    const std::size_t first = random() % 16;
    const auto* data = reinterpret_cast<const std::byte*>(bytes.data() + first);
    const auto all = static_cast<std::int64_t>(size);
    const auto some = static_cast<std::int64_t>(random() % (size + 1));
    using tbe::detail::io::crc32c;
    CHECK(crc32c(crc32c(0, data, some), data + some, all - some) == plain_crc(bytes.substr(first, size)));
    CHECK(tbe::detail::io::crc32c_by_table(0, data, all) == plain_crc(bytes.substr(first, size)));
  }
}

TEST_CASE_METHOD(ScratchFolder, "a flipped bit anywhere in a file is refused, and changes nothing") {
  const tbe::Layout layout({{"t", 9, 2}});
  Trainer trainer = trained(2, layout);
  Server server = pruned_server(layout, {RowFormat::int8}, keep_every(2, 9));
  const auto every_byte = [](const std::string& path, auto& bags, const std::function<tbe::FileStatus()>& load) {
    const std::string file = read_file(path);
    const Snapshot before(bags);
    for (std::size_t place = 0; place < 8 * file.size(); place += TBE_FULL_TESTS ? 1 : 9) {
      write_flipped(file, place / 8, place % 8);
      INFO(path << ", bit " << place);
      CHECK(load().code() == tbe::Code::bad_file);
    }
    CHECK(Snapshot(bags) == before);
    write_file("bad", file);
    CHECK(load().ok());
  };
  tbe::save(trainer, "training");
  Trainer other = trained(1, layout);
  every_byte("training", other, [&] { return tbe::try_load(other, "bad"); });

  Server source = pruned_server(layout, {RowFormat::int8}, keep_every(2, 9));
  tbe::load(source, "training");
  tbe::save(source, "quantized");
  every_byte("quantized", server, [&] { return tbe::try_load(server, "bad"); });
  tbe::save_delta(trainer, "delta", {{RowFormat::int8}});
  every_byte("delta", server, [&] { return tbe::try_load_delta(server, "bad"); });
}

TEST_CASE_METHOD(ScratchFolder, "damage in the last table is found before the first one changes") {
  tbe::save(trained(2), "model");
  const std::string file = read_file("model");
  write_flipped(file, start_of(file, "item.weights") + 698);
  const std::string cause = "bytes 0 to 699 of tensor \"item.weights\" do not match their checksum";
  check_load_refused(trained(1), {"bad"}, cause);
  check_load_refused(Server(two_tables(), served_formats()), {"bad"}, cause);
  check_refused(tbe::try_verify_checksums("bad"), cause);
  tbe::verify_checksums("model");

  Trainer bags = trained(1);
  tbe::LoadOptions options;
  options.weights_only = true;
  check_refused(tbe::try_load(bags, "bad", options), cause);
  check_refused(tbe::try_load_tensor(bags, 1, "bad", "item.weights"), cause);
  CHECK(Snapshot(bags) == Snapshot(trained(1)));
}

TEST_CASE_METHOD(ScratchFolder, "a shard verifies only its own blocks") {
  // Rows of 6 bytes, so blocks end inside rows. There are 65 blocks, one more than are checked at a time.
  constexpr std::int64_t rows = 700'000;
  const auto server = [](std::int64_t first, std::int64_t count) {
    return Server(tbe::Layout({shard({"t", count, 3}, 0, first)}), {RowFormat::fp16});
  };
  Server whole = server(0, rows);
  std::byte* bytes = whole.memory(0).rows.data;
  for (std::int64_t place = 0; place < 6 * rows; ++place) bytes[place] = static_cast<std::byte>(place % 59);
  tbe::save(whole, "model");
  const std::string file = read_file("model");
  for (const std::int64_t block : {0, 3, 64}) {
    const std::int64_t first = block << 16;
    const std::int64_t last = std::min(first + 65535, 6 * rows - 1);
    write_flipped(file, start_of(file, "t.weights") + static_cast<std::size_t>(first + 100));
    for (const std::int64_t row : {first / 6 - 1, first / 6, last / 6, last / 6 + 1}) {
      if (row < 0 || row >= rows) continue;
      Server one = server(row, 1);
      const bool touches = row >= first / 6 && row <= last / 6;
      CHECK(tbe::try_load(one, "bad").ok() == !touches);
      if (!touches) CHECK(rows_of(one, 0) == rows_of(whole, 0, row, 1));
    }
    check_refused(tbe::try_load(whole, "bad"), "bytes " + std::to_string(first) + " to " + std::to_string(last));
  }
}

TEST_CASE_METHOD(ScratchFolder, "the option that a refusal names loads an edited file") {
  Trainer trainer = trained(2);
  tbe::save(trainer, "model");
  std::string file = read_file("model");
  file.replace(file.find(R"(\"step\":2)"), 10, R"(\"step\":5)");
  file.replace(start_of(file, "user.weights"), 2, "\x00\x42", 2);  // 3 in fp16.
  write_file("edited", file);

  Trainer bags = trained(1);
  tbe::FileInfo info;
  tbe::Shape shape;
  check_load_refused(bags, {"edited"}, "its header does not match its checksum");
  check_load_refused(bags, {"edited"}, advice);
  check_refused(tbe::try_inspect("edited", info), advice);
  check_refused(tbe::try_tensor_shape("edited", "user.weights", shape), advice);
  check_refused(tbe::try_load_tensor(bags, 0, "edited", "user.weights"), advice);
  CHECK(tbe::inspect("edited", tbe::Checksums::ignore).step_record.step == 5);
  CHECK(tbe::tensor_shape("edited", "user.weights", tbe::Checksums::ignore) == tbe::Shape{100, 4});
  tbe::load_tensor(bags, 0, "edited", "user.weights", tbe::Checksums::ignore);
  CHECK(rows_of(bags, 0)[0] == 3);
  tbe::load(bags, "edited", ignoring());
  CHECK(bags.step_record().step == 5);
  write_file("short", file.substr(0, file.size() - 1));
  check_refused(tbe::try_load(bags, "short", ignoring()), "it is truncated");

  tbe::save_delta(trainer, "delta");
  file = read_file("delta");
  write_file("edited", file.replace(start_of(file, "user.weights"), 2, "\x00\x42", 2));
  Server server(two_tables(), {RowFormat::fp16, RowFormat::fp16});
  check_delta_refused(server, "edited", advice);
  tbe::load_delta(server, "edited", tbe::Checksums::ignore);
  CHECK(rows_of(server, 0)[0] == 3);
}

TEST_CASE_METHOD(ScratchFolder, "one file's tensors do not pass under another's header") {
  tbe::save(trained(1), "first");
  tbe::save(trained(2), "second");
  const std::string first = read_file("first");
  const std::string second = read_file("second");
  write_file("bad", first.substr(0, data_start(first)) + second.substr(data_start(second)));
  check_load_refused(trained(0), {"bad"}, "do not match their checksum");
}

TEST_CASE_METHOD(ScratchFolder, "the fuzzer's corpus breaks no promise") {
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(TBE_TEST_IO "/fuzz/corpus")) {
    INFO(entry.path());
    write_file("input", read_file(entry.path()));
    // Those that the fuzzer found to fail keep the names that it gave them.
    const bool is_good = entry.path().extension() == ".safetensors";
    const int loads = fuzz::EveryReader("input", is_good ? tbe::Checksums::verify : tbe::Checksums::ignore).run();
    CHECK((loads > 0 || !is_good));
    ++files;
  }
  CHECK(files > 0);
}

}  // namespace test::checksums
