#include "file/draft.h"

#include "base/heap.h"
#include "file/system.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40, NAME_ROOM = 64 };

/* With its last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* Points `*joined` at the path of `name` as seen from the folder of `neighbour`. */
static rk_status path_beside(char **joined, const char *neighbour, const char *name) {
    const int length = name[0] == '/' ? 0 : folder_length(neighbour);
    const size_t size = (size_t)length + strlen(name) + 1;
    char *made = NULL;
    RK_TRY(RK_NEW(&made, (int64_t)size));
    snprintf(made, size, "%.*s%s", length, neighbour, name);
    free(*joined);
    *joined = made;
    return RK_OK;
}

/* Not realpath, since the last link may point at a file that is still to be made. */
static rk_status follow_links(char **target, const char *path) {
    RK_TRY(path_beside(target, "", path));
    for (int links = 0; links < MAX_LINKS; links++) {
        char next[PATH_MAX];
        const ssize_t length = readlink(*target, next, sizeof next - 1);
        if (length < 0) return RK_OK;
        next[length] = '\0';
        RK_TRY(path_beside(target, *target, next));
    }
    errno = ELOOP;
    return rk_fail_with_errno("");
}

/* Links the nameless file `*descriptor` under a fresh name, or creates one if that is -1. */
static rk_status give_name(rk_draft *draft, int *descriptor) {
    static unsigned drafts;
    char name[NAME_ROOM], self[NAME_ROOM];
    snprintf(self, sizeof self, "/proc/self/fd/%d", *descriptor);
    do {
        snprintf(name, sizeof name, ".draft-%d-%u", getpid(),
                 __atomic_add_fetch(&drafts, 1, __ATOMIC_RELAXED));
        RK_TRY(path_beside(&draft->path, draft->target, name));
        if (*descriptor >= 0) {
            if (linkat(AT_FDCWD, self, AT_FDCWD, draft->path, AT_SYMLINK_FOLLOW) == 0) return RK_OK;
        } else {
            *descriptor = open(draft->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
            if (*descriptor >= 0) return RK_OK;
        }
    } while (errno == EEXIST);
    const rk_status status = rk_fail_with_errno("cannot create a file in its folder: ");
    free(draft->path);
    draft->path = NULL;
    return status;
}

bool rk_draft_suits(const char *target) {
    struct stat facts;
    return stat(target, &facts) != 0 || (S_ISREG(facts.st_mode) && facts.st_nlink > 0);
}

/* Lets the draft reuse the memory that caches the old file, rather than evict something else. */
static void drop_cache(const char *path) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return;
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    close(descriptor);
}

rk_status rk_draft_begin(rk_draft *draft, const char *target, int *descriptor) {
    RK_TRY(follow_links(&draft->target, target));
    struct stat old;
    const bool exists = stat(draft->target, &old) == 0;
    if (exists ? access(draft->target, W_OK) != 0 : errno != ENOENT) return rk_fail_with_errno("");
    if (exists && old.st_size > RK_DRAFT_PIECE) drop_cache(draft->target);

    RK_AUTO_FREE char *folder = NULL;
    RK_TRY(path_beside(&folder, draft->target, "."));
    /* Some file systems have no nameless files, and only /proc can name one. */
    const bool can_name = access("/proc/self/fd", X_OK) == 0;
    *descriptor = can_name ? open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666) : -1;
    if (*descriptor < 0) RK_TRY(give_name(draft, descriptor));
    if (exists) {
        /* Only root may give a file away, and some file systems have no permissions. */
        if (fchown(*descriptor, old.st_uid, old.st_gid) != 0)
            (void)!fchown(*descriptor, (uid_t)-1, old.st_gid);
        fchmod(*descriptor, old.st_mode & ACCESSPERMS);
    }
    return RK_OK;
}

void rk_draft_grew(rk_draft *draft, int descriptor, int64_t bytes) {
    draft->unsent += bytes;
    if (draft->unsent < RK_DRAFT_PIECE) return;
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    draft->unsent = 0;
}

/* Some file systems cannot sync, and say so with EINVAL. */
static bool reaches_disk(int descriptor) {
    return fsync(descriptor) == 0 || errno == EINVAL;
}

rk_status rk_sync_folder_of(const char *path) {
    RK_AUTO_FREE char *folder = NULL;
    RK_TRY(path_beside(&folder, path, "."));
    const int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) return RK_OK; /* a folder that may be written but not read */
    const rk_status status = reaches_disk(descriptor) ? RK_OK : rk_fail_with_errno("write error: ");
    close(descriptor);
    return status;
}

/* A network file system reports its delayed errors at each close. */
static bool survives_closing(int descriptor) {
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    return copy >= 0 && close(copy) == 0;
}

rk_status rk_draft_publish(rk_draft *draft, int descriptor) {
    /* After a power cut, the new name must not turn out to have reached the disk before the data.
     */
    if (!reaches_disk(descriptor) || !survives_closing(descriptor))
        return rk_fail_with_errno("write error: ");
    if (!draft->path) RK_TRY(give_name(draft, &descriptor));
    if (rename(draft->path, draft->target) != 0) return rk_fail_with_errno("");
    free(draft->path);
    draft->path = NULL;
    return rk_sync_folder_of(draft->target);
}

void rk_draft_end(rk_draft *draft) {
    if (draft->path) unlink(draft->path);
    free(draft->path);
    free(draft->target);
    *draft = (rk_draft){0};
}
