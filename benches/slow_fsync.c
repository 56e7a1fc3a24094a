/* Preload this to make every sync take SLOW_FSYNC_MICROS longer, as it would on a slower disk. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_slowly(long call, int fd) {
  const char *micros = getenv("SLOW_FSYNC_MICROS");
  if (micros != nullptr) usleep((useconds_t)atol(micros));
  return (int)syscall(call, fd);
}

int fsync(int fd) { return sync_slowly(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_slowly(SYS_fdatasync, fd); }
