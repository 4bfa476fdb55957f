// The input is a tokenizer.json, and after a zero byte its tokenizer_config.json.
#include "runtime/text/chat_template.h"
#include "test/fuzz/fuzzing.h"
#include "test/support/scratch_folder.h"

namespace lockstep::testing {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFolder kFolder;
  const std::string input = as_text(data, size);
  const size_t end = input.find('\0');
  kFolder.write("tokenizer.json", input.substr(0, end));
  kFolder.write("tokenizer_config.json", end == std::string::npos ? "{}" : input.substr(end + 1));
  const auto tokenizer = Tokenizer::load(kFolder.path());
  if (!is_accepted(tokenizer.status())) {
    return 0;
  }
  const Conversation conversation = {{"user", "ab a  b's 123\n\n\t你好 é e\u0301 😀"},
                                     {"assistant", " <s>a </s> b<|endoftext|>"},
                                     {"user", "▁"}};
  for (const ChatTemplate format : {ChatTemplate::kNone, ChatTemplate::kLlama3}) {
    is_accepted(encode_conversation(conversation, format, **tokenizer).status());
  }
  return 0;
}

}  // namespace lockstep::testing
