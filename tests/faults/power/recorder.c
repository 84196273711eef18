// Records all that a process does to one folder, and can make one of those system calls go wrong.
//
// It is loaded with LD_PRELOAD. Wrapping libc's functions would miss the calls that rustix makes by
// itself, so a seccomp filter turns each watched call into a signal, whose handler makes the call.
//
//   RECORDER_FOLDER  The folder, on a file system where the process writes to nothing else but:
//   RECORDER_LOG     The file that events are appended to. `Event` in record.rs describes them.
//   RECORDER_FAULT   `Error`, `Outage` or `Kill`, a space, and the number of a call, counted from 0.

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#if defined(__x86_64__)
#define ARGUMENTS(cpu) \
    {cpu.gregs[REG_RDI], cpu.gregs[REG_RSI], cpu.gregs[REG_RDX], cpu.gregs[REG_R10], cpu.gregs[REG_R8]}
#define RESULT(cpu) cpu.gregs[REG_RAX]
#else
#define ARGUMENTS(cpu) {cpu.regs[0], cpu.regs[1], cpu.regs[2], cpu.regs[3], cpu.regs[4]}
#define RESULT(cpu) cpu.regs[0]
#endif

// No watched call has a sixth argument. The filter lets one through that has this there.
#define OWN_CALL 0x1ea5e01dL

enum kind { WRITE, RESIZE, SYNC, NAME };
static const char *const KINDS[] = {"Write", "Resize", "Sync", "Name"};

static const struct {
    int number;
    enum kind kind;
} WATCHED[] = {
    {SYS_write, WRITE},   {SYS_pwrite64, WRITE}, {SYS_ftruncate, RESIZE}, {SYS_fsync, SYNC},
    {SYS_fdatasync, SYNC}, {SYS_renameat, NAME},  {SYS_renameat2, NAME},   {SYS_linkat, NAME},
    {SYS_unlinkat, NAME}, {SYS_mkdirat, NAME},
#ifdef SYS_rename
    {SYS_rename, NAME},   {SYS_link, NAME},      {SYS_unlink, NAME},      {SYS_mkdir, NAME},
    {SYS_rmdir, NAME},
#endif
};
#define WATCHED_COUNT (sizeof WATCHED / sizeof *WATCHED)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int folder, log_file;
static struct stat log_status;
static char fault[16];
static long calls, faulty_call = -1;
static bool is_outage;
static char *last_names;

// Makes a call, and gives its result as the kernel does.
static long call(long number, const long args[5]) {
    long result = syscall(number, args[0], args[1], args[2], args[3], args[4], OWN_CALL);
    return result < 0 ? -errno : result;
}

static void log_bytes(const void *bytes, long length) {
    if (call(SYS_write, (long[5]){log_file, (long)bytes, length}) != length) abort();
}

__attribute__((format(printf, 1, 2))) static void log_line(const char *format, ...) {
    char line[128];
    va_list values;
    va_start(values, format);
    log_bytes(line, vsnprintf(line, sizeof line, format, values));
    va_end(values);
}

static void list(FILE *out, int parent, const char *name) {
    struct stat own, child;
    DIR *entries = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY));
    if (!entries || fstat(dirfd(entries), &own)) abort();
    for (struct dirent *entry; (entry = readdir(entries));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        if (fstatat(dirfd(entries), entry->d_name, &child, AT_SYMLINK_NOFOLLOW)) abort();
        fprintf(out, "%s[%lu,\"%s\",%lu,%s]", ftell(out) ? "," : "", own.st_ino, entry->d_name,
                child.st_ino, S_ISDIR(child.st_mode) ? "true" : "false");
        if (S_ISDIR(child.st_mode)) list(out, dirfd(entries), entry->d_name);
    }
    closedir(entries);
}

// Logs every name below the folder, if any has changed.
static void log_names(void) {
    char *names, *line;
    size_t length;
    FILE *out = open_memstream(&names, &length);
    list(out, folder, ".");
    fclose(out);
    if (!last_names || strcmp(names, last_names)) {
        int line_length = asprintf(&line, "{\"Names\":[%s]}\n", names);
        log_bytes(line, line_length);
        free(line);
    }
    free(last_names);
    last_names = names;
}

// The error that the next call is to fail with, or 0.
static long next_error(enum kind kind) {
    if (calls++ == faulty_call) {
        log_line("\"Fault\"\n");
        if (!strcmp(fault, "Kill")) raise(SIGKILL);
        is_outage = !strcmp(fault, "Outage");
        if (!is_outage) return EIO;
    }
    return !is_outage ? 0 : kind == WRITE ? ENOSPC : EIO;
}

static long record(long number, enum kind kind, const long args[5], ino_t inode) {
    // Creating a file is not watched, so it shows here.
    log_names();
    log_line("{\"Call\":\"%s\"}\n", KINDS[kind]);
    long error = next_error(kind), result = error ? -error : call(number, args);
    if (kind == SYNC) {
        log_line("{\"%s\":%lu}\n", result ? "SyncFailed" : "Synced", inode);
    } else if (kind == NAME) {
        log_names();
    } else if (kind == RESIZE && result == 0) {
        log_line("{\"Resized\":[%lu,%ld]}\n", inode, args[1]);
    } else if (kind == WRITE && result > 0) {
        long offset = number == SYS_write ? lseek(args[0], 0, SEEK_CUR) - result : args[3];
        log_line("{\"Wrote\":[%lu,%ld,%ld]}\n", inode, offset, result);
        log_bytes((void *)args[1], result);
    }
    return result;
}

static long handle(long number, const long args[5]) {
    size_t at = 0;
    while (WATCHED[at].number != number) at++;
    struct stat file = {0};
    if (WATCHED[at].kind != NAME && (fstat(args[0], &file) || file.st_dev != log_status.st_dev)) {
        return call(number, args);
    }
    pthread_mutex_lock(&lock);
    bool is_own_note = file.st_ino == log_status.st_ino;
    // An outage lasts until the process notes that its call has returned.
    is_outage &= !is_own_note;
    long result = is_own_note ? call(number, args) : record(number, WATCHED[at].kind, args, file.st_ino);
    pthread_mutex_unlock(&lock);
    return result;
}

static void on_signal(int signal, siginfo_t *info, void *context) {
    (void)signal;
    int saved_errno = errno;
    ucontext_t *thread = context;
    RESULT(thread->uc_mcontext) = handle(info->si_syscall, (long[5])ARGUMENTS(thread->uc_mcontext));
    errno = saved_errno;
}

__attribute__((constructor)) static void start(void) {
    folder = open(getenv("RECORDER_FOLDER"), O_RDONLY | O_DIRECTORY);
    log_file = open(getenv("RECORDER_LOG"), O_WRONLY | O_APPEND);
    if (getenv("RECORDER_FAULT")) sscanf(getenv("RECORDER_FAULT"), "%15s %ld", fault, &faulty_call);

    struct sock_filter filter[WATCHED_COUNT + 5] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_CALL, WATCHED_COUNT + 1, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [WATCHED_COUNT + 3] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
    };
    for (size_t at = 0; at < WATCHED_COUNT; at++) {
        filter[3 + at] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WATCHED[at].number,
                                                      WATCHED_COUNT - at, 0);
    }
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    if (folder < 0 || fstat(log_file, &log_status) || sigaction(SIGSYS, &action, NULL) ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
        perror("the recorder cannot start");
        abort();
    }
}
