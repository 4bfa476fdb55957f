#include "runtime/io/file.h"

#include <zlib.h>

#include "runtime/io/records.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using namespace std::string_literals;

class FileTest : public ::testing::Test {
 protected:
  std::string gzip(const std::string& text) {
    gzFile file = gzopen((folder_ / "packed").c_str(), "wb");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
    return *read_file(folder_ / "packed");
  }

  absl::StatusOr<std::string> decode(const std::string& bytes) {
    return read_text_file(folder_.write("text", bytes));
  }

  ScratchFolder folder_;
};

TEST_F(FileTest, ReplacesAFileAndLeavesNothingElse) {
  ASSERT_OK(write_file(folder_ / "file", "old and long"));
  ASSERT_OK(write_file(folder_ / "file", "n\0w"s));
  EXPECT_EQ(*read_file(folder_ / "file"), "n\0w"s);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(FileTest, NamesWhatItCannotReadOrWrite) {
  EXPECT_THAT(refusal_message(read_file(folder_ / "absent")), has_all("absent", "No such file"));
  EXPECT_THAT(refusal_message(read_file(folder_.path())), has_all("is a folder"));
  EXPECT_THAT(write_file(folder_ / "no/file", "").ToString(), has_all("no/file", "be written"));
}

TEST_F(FileTest, DecodesEveryWayOfSavingText) {
  const std::string little = "{\0\xe9\0\x3d\xd8\0\xde"s;
  const std::string big = "\0{\0\xe9\xd8\x3d\xde\0"s;
  for (const std::string& bytes :
       {"{é😀"s, "\xef\xbb\xbf{é😀"s, "\xff\xfe" + little, "\xfe\xff" + big, little, big,
        gzip("{é😀"), gzip("\xff\xfe" + little), gzip("{é") + gzip("😀") + "\0\0"s}) {
    ASSERT_OK_AND_ASSIGN(const std::string text, decode(bytes));
    EXPECT_EQ(text, "{é😀");
  }
}

TEST_F(FileTest, DecodesUnusualStarts) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", ""},
      {"a", "a"},
      {"\xff\xfe", ""},
      {"\xff\xfe\xff\xfe\x60\x4f", "你"},
      {"\xef\xbb\xbf\xef\xbb\xbf{", "{"},
      {"\r\0\n\0\t\0{\0"s, "\r\n\t{"},
      {"\0#\x4f\x60\x59\x7d\0\n"s, "#你好\n"},
      {gzip("{\0"s) + gzip("") + gzip("}\0"s), "{}"}};
  for (const auto& [bytes, expected] : cases) {
    ASSERT_OK_AND_ASSIGN(const std::string text, decode(bytes));
    EXPECT_EQ(text, expected);
  }
}

TEST_F(FileTest, LosesNoMemberOfAGzipFile) {
  EXPECT_EQ(decode(gzip("one") + std::string(512, '\0') + gzip("two")).value_or(""), "onetwo");
  EXPECT_THAT(refusal_message(decode(gzip("one") + "x" + gzip("two").substr(1))),
              has_all("damaged"));
}

TEST_F(FileTest, UnpacksMoreThanOneBuffer) {
  std::string text;
  for (int number = 0; number < 200'000; ++number) {
    absl::StrAppend(&text, number, "\n");
  }
  ASSERT_OK_AND_ASSIGN(const std::string unpacked, decode(gzip(text)));
  EXPECT_TRUE(unpacked == text);
}

TEST_F(FileTest, CharactersMayStraddleBuffers) {
  std::string text;
  std::string utf16;
  for (int count = 0; count < 70'000; ++count) {
    text += "a😀";
    utf16 += "a\0\x3d\xd8\0\xde"s;
  }
  for (const std::string& bytes : {text, utf16, gzip(text), gzip(utf16)}) {
    ASSERT_OK_AND_ASSIGN(const std::string decoded, decode(bytes));
    EXPECT_TRUE(decoded == text);
  }
  EXPECT_THAT(refusal_message(decode(std::string(100'000, '\n') + "\xe9")), has_all("text:100001"));
}

TEST_F(FileTest, StopsEarlyInGigabytesOfGzippedBlankLines) {
  const std::string megabyte = gzip(std::string(1 << 20, '\n'));
  std::string packed;
  for (int count = 0; count < 4096; ++count) {
    packed += megabyte;
  }
  const absl::Status status = for_each_record(folder_.write("rows.jsonl.gz", packed),
                                              [](const Record&) { return absl::OkStatus(); });
  EXPECT_THAT(refusal_message(status), has_all("rows.jsonl.gz:167", "16 MiB", "blank lines"));
  EXPECT_THAT(refusal_message(decode(packed)), has_all("unpacks to more than 128 MiB"));
}

TEST_F(FileTest, RefusesDamagedGzip) {
  std::string packed = gzip("some text");
  EXPECT_THAT(refusal_message(decode(packed.substr(0, packed.size() - 3))), has_all("cut short"));
  packed[packed.size() - 6] ^= 1;
  EXPECT_THAT(refusal_message(decode(packed)), has_all("damaged"));
}

TEST_F(FileTest, RefusesOtherEncodingsWithTheLine) {
  EXPECT_THAT(refusal_message(decode("one\ncaf\xe9\n")), has_all("text:2", "0xe9", "UTF-8"));
  EXPECT_THAT(refusal_message(decode("one\0"s)), has_all("text:1", "0x00"));
  EXPECT_THAT(refusal_message(decode("\xff\xfe{\0\x3d\xd8"s)), has_all("damaged UTF-16"));
  EXPECT_THAT(refusal_message(decode("a\0\n\0\0\xde\n\0"s)), has_all("text:2", "UTF-16 at byte 4"));
  EXPECT_THAT(refusal_message(decode("one\n\xe4\xbd")), has_all("text:2", "0xe4"));
}

}  // namespace
}  // namespace lockstep::testing
