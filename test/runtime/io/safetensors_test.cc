#include "runtime/io/safetensors.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <thread>

#include "runtime/io/file.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

template <typename Element>
std::string bytes_of(const std::vector<Element>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Element)};
}

std::string framed(const std::string& header, const std::string& data) {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

std::string vector_file(const std::string& name, const std::string& type, size_t count,
                        const std::string& data) {
  return framed(absl::StrCat("{\"", name, R"(":{"dtype":")", type, R"(","shape":[)", count,
                             R"(],"data_offsets":[0,)", data.size(), "]}}"),
                data);
}

class SafetensorsTest : public ::testing::Test {
 protected:
  std::vector<float> read_vector(const std::string& name, int64_t count) {
    std::vector<float> values(count);
    const auto reader = WeightReader::open(folder_.path());
    EXPECT_EQ(reader.ok() ? reader->read(name, {.rows = 1, .columns = count}, values.data(), count)
                          : reader.status(),
              absl::OkStatus());
    return values;
  }

  std::string open_refusal() { return refusal_message(WeightReader::open(folder_.path())); }

  std::string file_refusal(const std::string& bytes) {
    folder_.write("model.safetensors", bytes);
    return open_refusal();
  }

  void write_index(const std::string& map) {
    folder_.write("model.safetensors.index.json", "{\"weight_map\":" + map + "}");
  }

  ScratchFolder folder_;
  std::filesystem::path file_ = folder_ / "model.safetensors";
};

TEST_F(SafetensorsTest, WritesTheFormatByteForByte) {
  ASSERT_OK_AND_ASSIGN(const auto writer, WeightWriter::create(file_, {{"w", {2}}}));
  const std::vector<float> values = {1, 2};
  ASSERT_OK(writer->write("w", {.rows = 1, .columns = 2}, values.data(), 2));
  EXPECT_FALSE(is_file(file_));
  ASSERT_OK(writer->commit());
  EXPECT_EQ(*read_file(file_), framed(R"({"__metadata__":{"format":"pt"},)"
                                      R"("w":{"data_offsets":[0,8],"dtype":"F32","shape":[2]}}   )",
                                      bytes_of(values)));
}

TEST_F(SafetensorsTest, ThreadsWriteBlocksThatReadBackAsOtherBlocks) {
  ASSERT_OK_AND_ASSIGN(const auto writer,
                       WeightWriter::create(file_, {{"a", {}}, {"w", {2, 2, 4}}}));
  std::vector<float> values(16);
  std::iota(values.begin(), values.end(), 0.0F);
  const auto write_half = [&](int64_t column) {
    ASSERT_OK(writer->write("w", {0, 4, column, 2}, values.data() + column, 4));
  };
  std::thread other(write_half, 2);
  write_half(0);
  other.join();
  ASSERT_OK(writer->commit());
  ASSERT_OK_AND_ASSIGN(const WeightReader reader, WeightReader::open(folder_.path()));
  EXPECT_THAT(reader.tensors().at("w").shape, ElementsAre(2, 2, 4));
  std::vector<float> block(6, -1);
  ASSERT_OK(reader.read("w", {1, 2, 1, 2}, block.data(), 3));
  EXPECT_THAT(block, ElementsAre(5, 6, -1, 9, 10, -1));
  std::vector<float> whole(16);
  ASSERT_OK(reader.read("w", {0, 4, 0, 4}, whole.data(), 4));
  EXPECT_EQ(whole, values);
}

TEST_F(SafetensorsTest, AnUnfinishedFileDisappears) {
  ASSERT_OK(WeightWriter::create(file_, {{"w", {2}}}));
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(SafetensorsTest, WidensSixteenBitTypesExactly) {
  const std::string halves = bytes_of<uint16_t>({0x3c00, 0xc100, 0x0001, 0x7bff, 0xfc00, 0x7e00});
  folder_.write("model.safetensors", vector_file("w", "F16", 6, halves));
  EXPECT_THAT(read_vector("w", 6),
              ElementsAre(1, -2.5, 0x1p-24, 65504, -std::numeric_limits<float>::infinity(),
                          ::testing::IsNan()));
  std::vector<uint16_t> many(100'000, 0x3f80);
  many.back() = 0xc020;
  folder_.write("model.safetensors", vector_file("w", "BF16", many.size(), bytes_of(many)));
  const std::vector<float> values = read_vector("w", std::ssize(many));
  EXPECT_EQ(std::ranges::count(values, 1.0F), 99'999);
  EXPECT_EQ(values.back(), -2.5);
}

TEST_F(SafetensorsTest, ListsButDoesNotReadOtherTypes) {
  folder_.write("model.safetensors", vector_file("w", "I8", 1, "x"));
  ASSERT_OK_AND_ASSIGN(const WeightReader reader, WeightReader::open(folder_.path()));
  float value = 0;
  EXPECT_THAT(refusal_message(reader.read("w", {0, 1, 0, 1}, &value, 1)), has_all("\"w\"", "I8"));
}

TEST_F(SafetensorsTest, RefusesAFileOfAnyOtherSize) {
  const std::string whole = vector_file("w", "F32", 2, "12345678");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(file_refusal(whole.substr(0, size)),
                has_all("model.safetensors", "cut short", absl::StrCat("has ", size), "again"));
  }
  EXPECT_THAT(file_refusal(whole + "x"), has_all(absl::StrCat("describes ", whole.size())));
}

TEST_F(SafetensorsTest, RefusesDamagedHeaders) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"w":7})", "dtype null"},
      {R"({"w":{"dtype":"F31","shape":[1],"data_offsets":[0,4]}})", "F31"},
      {R"({"w":{"dtype":"F32","shape":[-1],"data_offsets":[0,4]}})", "shape [-1]"},
      {R"({"w":{"dtype":"F32","shape":[1.0],"data_offsets":[0,4]}})", "shape [1.0]"},
      {R"({"w":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", "shape"},
      {R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "need 8 bytes"},
      {R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[4,0]}})", "data_offsets [4,0]"},
      {R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[4]}})", "data_offsets [4]"},
      {R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}})", "starts at byte"},
      {R"({"v":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},)"
       R"("w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})",
       "starts at byte"},
      {R"({"__metadata__":3})", "__metadata__"},
      {R"({"w":1,"w":2})", "once"},
      {R"({"w")", "damaged"},
      {"[]", "damaged"},
  };
  for (const auto& [header, expected] : cases) {
    EXPECT_THAT(file_refusal(framed(header, "1234")), has_all("model.safetensors", expected));
  }
  EXPECT_THAT(file_refusal("<html>Not found</html>"), has_all("not a safetensors file"));
  EXPECT_THAT(file_refusal("version https://git-lfs.github.com/spec/v1\n"), has_all("lfs pull"));
}

TEST_F(SafetensorsTest, ReadsShardsAndRefusesAnIncompleteSet) {
  folder_.write("1.safetensors", vector_file("a", "F32", 1, bytes_of<float>({1})));
  EXPECT_THAT(open_refusal(), has_all("1.safetensors", "no model.safetensors.index.json"));
  write_index(R"({"a":"1.safetensors","b":"2.safetensors"})");
  EXPECT_THAT(open_refusal(), has_all("2.safetensors", "missing"));
  folder_.write("2.safetensors", vector_file("c", "F32", 1, bytes_of<float>({2})));
  EXPECT_THAT(open_refusal(), has_all("\"b\"", "does not hold it"));
  folder_.write("2.safetensors", vector_file("b", "F32", 1, bytes_of<float>({2})));
  EXPECT_THAT(read_vector("a", 1), ElementsAre(1));
  EXPECT_THAT(read_vector("b", 1), ElementsAre(2));
}

TEST_F(SafetensorsTest, ShardsMayNotLieOutsideTheFolder) {
  const std::string absolute = folder_.write("1", vector_file("a", "F32", 1, "1234"));
  for (const std::string& shard : std::vector<std::string>{"../1", "x/../../1", absolute, ""}) {
    write_index(R"({"a":")" + shard + "\"}");
    EXPECT_THAT(open_refusal(), has_all(shard, "inside the model's folder"));
  }
  write_index("[]");
  EXPECT_THAT(open_refusal(), has_all("weight_map is []"));
}

TEST_F(SafetensorsTest, ExplainsAFolderWithoutWeights) {
  EXPECT_THAT(refusal_message(WeightReader::open(folder_ / "absent")), has_all("No such file"));
  EXPECT_THAT(open_refusal(), has_all("neither", "continue_training"));
  folder_.write("consolidated.00.pth", "");
  EXPECT_THAT(open_refusal(), has_all("consolidated.00.pth", "save_pretrained"));
  folder_.write("pytorch_model-00001-of-00002.bin", "");
  EXPECT_THAT(open_refusal(), has_all("no pytorch_model.bin.index.json"));
}

}  // namespace
}  // namespace lockstep::testing
