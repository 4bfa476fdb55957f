#include <array>

#include "runtime/io/file.h"
#include "runtime/io/safetensors.h"
#include "runtime/io/zip_archive.h"
#include "test/runtime/io/make_zip.h"
#include "test/support/paths.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

// test/outside/make_pytorch_case.py wrote these.
std::filesystem::path fixture(const std::string& name) {
  return source_path("test/cases/pytorch/" + name);
}

std::vector<float> read_block(const WeightReader& reader, const std::string& name,
                              const Block& block) {
  std::vector<float> values(block.rows * block.columns);
  EXPECT_EQ(reader.read(name, block, values.data(), block.columns), absl::OkStatus());
  return values;
}

// Pieces of pickles.
std::string text(const std::string& value) {
  return "X" + bytes_of_number(value.size(), 4) + value;
}
std::string integer(int64_t value) { return "\x8a\x08" + bytes_of_number(value, 8); }
std::string dict_of(const std::string& value) { return "\x80\x02}" + text("w") + value + "s."; }

std::string sizes(const std::vector<int64_t>& values) {
  std::string tuple = "(";
  for (const int64_t value : values) {
    tuple += integer(value);
  }
  return tuple + "t";
}

std::string tensor(int64_t offset, const std::vector<int64_t>& shape,
                   const std::vector<int64_t>& strides, const std::string& key = "0") {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + "ctorch\nFloatStorage\n" +
         text(key) + text("cpu") + integer(6) + "tQ" + integer(offset) + sizes(shape) +
         sizes(strides) + "\x89}tR";
}

// With one storage, of the floats 0 to 5.
ZipEntries entries_of(const std::string& pickle) {
  const std::array<float, 6> values = {0, 1, 2, 3, 4, 5};
  return {{"any/data.pkl", pickle},
          {"any/data/0", {reinterpret_cast<const char*>(values.data()), sizeof(values)}}};
}

class PyTorchFileTest : public ::testing::Test {
 protected:
  absl::StatusOr<WeightReader> open(const std::string& contents) {
    folder_.write("pytorch_model.bin", contents);
    return WeightReader::open(folder_.path());
  }

  std::string refusal_of(const std::string& pickle) {
    return refusal_message(open(make_zip(entries_of(pickle))));
  }

  ScratchFolder folder_;
};

TEST_F(PyTorchFileTest, ReadsWhatPyTorchWroteLikeItsTwin) {
  ASSERT_OK_AND_ASSIGN(const WeightReader twin, WeightReader::open(fixture("twin")));
  const std::map<std::string, Block> blocks = {
      {"weight", {0, 3, 0, 5}},     {"bias", {0, 1, 0, 3}},      {"tied", {1, 2, 1, 3}},
      {"first_rows", {0, 2, 0, 4}}, {"last_rows", {1, 3, 2, 2}}, {"parameter", {0, 6, 0, 4}},
      {"column", {0, 3, 0, 1}},     {"scalar", {0, 1, 0, 1}}};
  for (const char* folder : {"whole", "sharded"}) {
    ASSERT_OK_AND_ASSIGN(const WeightReader reader, WeightReader::open(fixture(folder)));
    ASSERT_EQ(reader.tensors().size(), twin.tensors().size());
    for (const auto& [name, expected] : twin.tensors()) {
      EXPECT_EQ(reader.tensors().at(name).type, expected.type) << name;
      EXPECT_EQ(reader.tensors().at(name).shape, expected.shape) << name;
    }
    for (const auto& [name, block] : blocks) {
      EXPECT_EQ(read_block(reader, name, block), read_block(twin, name, block)) << name;
    }
  }
}

TEST_F(PyTorchFileTest, GivesWayToSafetensors) {
  folder_.write("model.safetensors", *read_file(fixture("twin/model.safetensors")));
  ASSERT_OK(open("damaged"));
}

TEST_F(PyTorchFileTest, ReadsZip64AndPlainDirectories) {
  for (const bool is_zip64 : {false, true}) {
    const std::string zip = make_zip(entries_of(dict_of(tensor(2, {2, 2}, {2, 1}))), {is_zip64});
    ASSERT_OK_AND_ASSIGN(const WeightReader reader, open(zip));
    EXPECT_THAT(read_block(reader, "w", {0, 2, 0, 2}), ElementsAre(2, 3, 4, 5));
  }
}

TEST_F(PyTorchFileTest, FindsWhereEntriesLie) {
  std::string zip = make_zip({{"a", "first"}, {"b", ""}, {"c", "last"}, {"d", "lost"}}, {true});
  const size_t lost = zip.rfind("PK\3\4");
  zip[lost] = 'X';
  ASSERT_OK_AND_ASSIGN(const InputFile file, InputFile::open(folder_.write("any.zip", zip)));
  ASSERT_OK_AND_ASSIGN(const ZipArchive archive, ZipArchive::open(file, "any.zip"));
  EXPECT_EQ(archive.entries().at("d").header_offset, lost);
  EXPECT_EQ(archive.locate("c").value().offset, zip.find("last"));
  EXPECT_EQ(archive.read("a", 9).value(), "first");
  EXPECT_EQ(archive.read("b", 9).value(), "");
  EXPECT_THAT(refusal_message(archive.locate("d")), has_all("not where its directory says"));
}

TEST_F(PyTorchFileTest, RefusesOtherGlobalsByName) {
  EXPECT_THAT(refusal_of(dict_of("cbuiltins\nprint\n)R")),
              has_all("pytorch_model.bin", "builtins.print", "runs no code"));
  EXPECT_THAT(refusal_of(dict_of(text("argparse") + text("Namespace") + "\x93")),
              has_all("argparse.Namespace"));
  EXPECT_THAT(refusal_of("(iargparse\nNamespace\n."), has_all("opcode 0x69", "state_dict()"));
}

TEST_F(PyTorchFileTest, RefusesWhatIsNoStateDict) {
  EXPECT_THAT(refusal_of("]."), has_all("no dict"));
  EXPECT_THAT(refusal_of("}NNs."), has_all("not a name"));
  for (const std::string& value :
       {std::string("}"), integer(3), tensor(-1, {2}, {1}), tensor(0, {2}, {})}) {
    EXPECT_THAT(refusal_of(dict_of(value)), has_all("\"w\" is not a plain tensor"));
  }
}

TEST_F(PyTorchFileTest, RefusesViewsThatCannotBeReadInPlace) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  EXPECT_THAT(refusal_of(dict_of(tensor(0, {3, 2}, {1, 3}))), has_all("[1, 3]", "contiguous()"));
  for (const std::string& value :
       {tensor(0, {7}, {1}), tensor(1, {6}, {1}), tensor(kHuge, {1}, {1}),
        tensor(0, {kHuge, kHuge}, {kHuge, 1})}) {
    EXPECT_THAT(refusal_of(dict_of(value)), has_all("does not fit its storage of 24 bytes"));
  }
  EXPECT_THAT(refusal_of(dict_of(tensor(0, {1}, {1}, "7"))), has_all("lacks", "any/data/7"));
}

TEST_F(PyTorchFileTest, RefusesDamagedPickles) {
  const std::string pickle = dict_of(tensor(0, {6}, {1}));
  for (size_t size = 0; size < pickle.size(); ++size) {
    EXPECT_THAT(refusal_of(pickle.substr(0, size)), has_all("cut short"));
  }
  for (const char* damaged : {".", "t.", "N(\x85.", "h\x01.", "NNR.", "NNa.", "}(Nu."}) {
    EXPECT_THAT(refusal_of(damaged), has_all("is damaged"));
  }
}

TEST_F(PyTorchFileTest, NestingNeedsNoStack) {
  EXPECT_THAT(refusal_of("N" + std::string(300'000, '\x85') + "."), has_all("no dict"));
  EXPECT_THAT(refusal_of(std::string(4'000'001, '(')), has_all("more than 4000000 opcodes"));
}

TEST_F(PyTorchFileTest, ExplainsOtherKindsOfFile) {
  ZipEntries entries = entries_of(dict_of(tensor(0, {6}, {1})));
  EXPECT_THAT(refusal_message(open(make_zip(entries, {.method = 8}))), has_all("compressed"));
  entries["any/byteorder"] = "big";
  EXPECT_THAT(refusal_message(open(make_zip(entries))), has_all("byte order \"big\""));
  EXPECT_THAT(refusal_message(open(make_zip({{"notes.txt", ""}}))), has_all("data.pkl"));
  EXPECT_THAT(refusal_message(open("\x80\x02\x8a\x0a")), has_all("before version 1.6"));
  EXPECT_THAT(refusal_message(open("version https://git-lfs.github")), has_all("git lfs pull"));
  EXPECT_THAT(refusal_message(open("")), has_all("not a PyTorch checkpoint"));
  const std::string whole = *read_file(fixture("whole/pytorch_model.bin"));
  for (size_t size = 2; size < whole.size(); size += 97) {
    EXPECT_THAT(refusal_message(open(whole.substr(0, size))), has_all("cut short", "again"));
  }
}

}  // namespace
}  // namespace lockstep::testing
