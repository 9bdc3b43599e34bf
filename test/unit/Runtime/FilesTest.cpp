//===- FilesTest.cpp - Files appear whole or not at all -------------------===//

#include "lib/Support/Files.h"
#include "test/unit/Runtime/TestSupport.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace suffuse;
using namespace suffuse::runtime;
namespace fs = std::filesystem;

TEST(Files, FailedTransactionChangesNothing) {
  TempFolder folder;
  folder.write("old", {1});
  Bytes bytes = {2, 3};
  {
    FileTransaction files;
    files.add(folder / "old", bytes);
    files.add(folder / "new", bytes);
    EXPECT_FAILS(files.add(folder / "none/file", bytes), "No such file");
  }
  checkWritable(folder / "probe");
  EXPECT_EQ(folder.list(), std::vector<std::string>{"old"});
  EXPECT_EQ(folder.read("old"), Bytes{1});
}

TEST(Files, KeepsLinksAndPermissions) {
  TempFolder folder;
  fs::permissions(folder.write("real", {1}), fs::perms::owner_all);
  fs::create_symlink("real", folder / "link");
  folder.write("link", {2});
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(folder.read("real"), Bytes{2});
  EXPECT_EQ(fs::status(folder / "real").permissions(), fs::perms::owner_all);
}

TEST(Files, WritesIntoAPipe) {
  TempFolder folder;
  std::string path = folder / "pipe";
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  FileDescriptor reader(open(path.c_str(), O_RDONLY | O_NONBLOCK));
  folder.write("pipe", {7});
  uint8_t byte = 0;
  EXPECT_EQ(read(reader.get(), &byte, 1), 1);
  EXPECT_EQ(byte, 7);
  EXPECT_TRUE(fs::is_fifo(path));
}

// As /dev/stdout is when the shell redirects it to a file.
TEST(Files, WritesThroughAnOpenDescriptor) {
  TempFolder folder;
  FileDescriptor log(open(folder.write("log", {1}).c_str(), O_WRONLY));
  folder.write(fmt::format("/proc/self/fd/{}", log.get()), {2});
  EXPECT_EQ(folder.read("log"), (Bytes{1, 2}));
}

TEST(Files, NamesWhatGoesWrong) {
  TempFolder folder;
  EXPECT_FAILS(folder.read("none"), "none': No such file");
  EXPECT_FAILS(folder.read("."), "Is a directory");
  EXPECT_FAILS(checkWritable(folder / "."), "Is a directory");
  EXPECT_FAILS(checkWritable(""), "cannot write ''");
}
